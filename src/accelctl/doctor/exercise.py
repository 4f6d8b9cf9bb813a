"""The program that `stack verify` runs in the environment's own Python, which may be as old as 3.5.

It only computes and reports; the client judges. Its arguments are the framework, and either `cpu` to leave
accelerators out or the precision in which to time GPUs.
"""

import importlib
import json
import os
import sys
import time
from typing import Any, Callable, Tuple  # noqa: UP035

MARK = "accelctl-stack:"
A = [[1, 2, 3], [4, 5, 6]]
B = [[1, 2], [3, 4], [5, 6]]
#: Small whole numbers are exact in TF32 and bfloat16 too.
IMAGE = [[(3 * row + column) % 4 for column in range(6)] for row in range(6)]
KERNEL = [[1, 0, 2], [0, 1, 0], [1, 1, 0]]
_TIMED_SECONDS = 0.25

Placed = Tuple[Any, str]  # noqa: UP006


def _shaped(image: Any, channels_last: bool) -> Any:
    return [[[[value] for value in row] for row in image]] if channels_last else [[image]]


class Torch:
    def __init__(self) -> None:
        self.library = importlib.import_module("torch")

    def devices(self, cpu_only: bool) -> Any:
        torch = self.library
        found = [(torch.device("cpu"), "cpu", "CPU")]
        if not cpu_only and torch.cuda.is_available():
            for at in range(torch.cuda.device_count()):
                found.append((torch.device("cuda", at), "cuda:" + str(at), torch.cuda.get_device_name(at)))
        elif not cpu_only and importlib.import_module("importlib.util").find_spec("torch_xla"):
            xla = importlib.import_module("torch_xla.core.xla_model")
            found += [
                (torch.device(name), name, "TPU")
                for name in xla.get_xla_supported_devices()
                if xla.xla_device_hw(name) == "TPU"
            ]
        return found

    def _tensor(self, values: Any, device: Any) -> Any:
        return self.library.tensor(values, dtype=self.library.float32).to(device)

    def product(self, device: Any) -> Placed:
        result = self._tensor(A, device).matmul(self._tensor(B, device))
        return result.cpu().tolist(), str(result.device)

    def gradient(self, device: Any) -> Placed:
        image = self._tensor(_shaped(IMAGE, False), device).requires_grad_()
        kernel = self._tensor(_shaped(KERNEL, False), device).requires_grad_()
        (self.library.nn.functional.conv2d(image, kernel).pow(2).sum() / 2).backward()
        return [kernel.grad.cpu().tolist(), image.grad.cpu().tolist()], str(kernel.grad.device)

    def multiplier(self, device: Any, size: int, precision: str) -> Callable[[], Any]:
        square = self.library.ones(size, size, dtype=getattr(self.library, precision), device=device)
        return lambda: float(square.matmul(square)[0, 0])


class Jax:
    def __init__(self) -> None:
        self.library = importlib.import_module("jax")
        self._numpy = importlib.import_module("jax.numpy")

    @staticmethod
    def _name(device: Any) -> str:
        return "cpu" if device.platform == "cpu" else str(device.platform) + ":" + str(device.id)

    def devices(self, cpu_only: bool) -> Any:
        others = [] if cpu_only else [each for each in self.library.local_devices() if each.platform != "cpu"]
        cpu = self.library.local_devices(backend="cpu")[0]
        return [(cpu, "cpu", "CPU")] + [(each, self._name(each), each.device_kind) for each in others]

    def _array(self, values: Any, device: Any) -> Any:
        return self.library.device_put(importlib.import_module("numpy").array(values, "float32"), device)

    def product(self, device: Any) -> Placed:
        result = self._numpy.matmul(self._array(A, device), self._array(B, device))
        return result.tolist(), self._name(next(iter(result.devices())))

    def gradient(self, device: Any) -> Placed:
        def loss(kernel: Any, image: Any) -> Any:
            return (self.library.lax.conv(image, kernel, (1, 1), "VALID") ** 2).sum() / 2

        inputs = [self._array(_shaped(each, False), device) for each in (KERNEL, IMAGE)]
        results = self.library.jit(self.library.grad(loss, (0, 1)))(*inputs)
        return [each.tolist() for each in results], self._name(next(iter(results[0].devices())))

    def multiplier(self, device: Any, size: int, precision: str) -> Callable[[], Any]:
        square = self.library.device_put(self._numpy.ones((size, size), precision), device)
        return lambda: self._numpy.matmul(square, square).block_until_ready()


class TensorFlow:
    """Before 2.0 it builds graphs, and a session without soft placement fails rather than move an operation."""

    def __init__(self) -> None:
        self.library = importlib.import_module("tensorflow")
        self._is_eager = not self.library.__version__.startswith("1.")
        if self._is_eager:
            self.library.config.set_soft_device_placement(False)

    @staticmethod
    def _name(device: str) -> str:
        kind, number = device.lower().replace("/", ":").split(":")[-2:]
        return "cpu" if kind == "cpu" else kind + ":" + number

    def devices(self, cpu_only: bool) -> Any:
        if self._is_eager and not cpu_only and self.library.config.list_physical_devices("TPU"):
            resolver = self.library.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
            self.library.tpu.experimental.initialize_tpu_system(resolver)
        listed = importlib.import_module("tensorflow.python.client.device_lib").list_local_devices()
        others = [each for each in listed if each.device_type in ("GPU", "TPU") and not cpu_only]
        models = [each.physical_device_desc.partition("name: ")[2].partition(",")[0] for each in others]
        named = [(each.name, self._name(each.name), models[at] or each.device_type) for at, each in enumerate(others)]
        return [("/cpu:0", "cpu", "CPU"), *named]

    def _evaluator(self, tensors: Any) -> Callable[[], Any]:
        if self._is_eager:
            return lambda: [each.numpy() for each in tensors]
        # Left on, constant folding would compute everything on the CPU.
        config = self.library.ConfigProto(allow_soft_placement=False)
        config.graph_options.optimizer_options.opt_level = -1
        if hasattr(config.graph_options, "rewrite_options"):
            config.graph_options.rewrite_options.constant_folding = 2
        session = self.library.Session(config=config)
        return lambda: session.run(tensors)

    def product(self, device: Any) -> Placed:
        tf = self.library
        with tf.device(device):
            result = tf.matmul(tf.constant(A, tf.float32), tf.constant(B, tf.float32))
        return self._evaluator([result])()[0].tolist(), self._name(result.device)

    def gradient(self, device: Any) -> Placed:
        tf = self.library

        def gradients(kernel: Any, image: Any) -> Any:
            return tf.gradients(tf.nn.l2_loss(tf.nn.conv2d(image, kernel, [1, 1, 1, 1], "VALID")), [kernel, image])

        with tf.device(device):
            inputs = (
                tf.reshape(tf.constant(KERNEL, tf.float32), [3, 3, 1, 1]),
                tf.constant(_shaped(IMAGE, True), tf.float32),
            )
            results = (tf.function(gradients) if self._is_eager else gradients)(*inputs)
            if self._is_eager and tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 5):
                # XLA needs ptxas and libdevice, which nothing above does.
                tf.function(lambda x: tf.math.tanh(tf.math.pow(x, x)), jit_compile=True)(inputs[0]).numpy()
        return [each.tolist() for each in self._evaluator(results)()], self._name(results[0].device)

    def multiplier(self, device: Any, size: int, precision: str) -> Callable[[], Any]:
        tf = self.library
        with tf.device(device):
            square = tf.ones([size, size], getattr(tf, precision))
            if not self._is_eager:
                return self._evaluator([tf.matmul(square, square)[0, 0]])

        def multiply() -> Any:
            with tf.device(device):
                return tf.matmul(square, square)[0, 0].numpy()

        return multiply


def tell(**message: Any) -> None:
    sys.stdout.write("\n" + MARK + json.dumps(message) + "\n")
    sys.stdout.flush()


def rate(multiply: Callable[[], Any], size: int) -> float:
    """In TFLOP/s, from the fastest product after the first."""
    multiply()
    fastest, begun, rounds = float("inf"), time.perf_counter(), 0
    while rounds < 2 or time.perf_counter() - begun < _TIMED_SECONDS:
        start = time.perf_counter()
        multiply()
        fastest, rounds = min(fastest, time.perf_counter() - start), rounds + 1
    return 2 * size**3 / fastest / 1e12


def main(name: str, mode: str) -> None:
    cpu_only = mode == "cpu"
    # Taking most of a card's memory at once would fail beside someone else's work.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if cpu_only:
        os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    elif os.environ.get("JAX_PLATFORMS") and "cpu" not in os.environ["JAX_PLATFORMS"]:
        os.environ["JAX_PLATFORMS"] += ",cpu"
    tell(doing="importing " + name)
    framework = {"torch": Torch, "jax": Jax, "tensorflow": TensorFlow}[name]()  # type: Any
    tell(doing="listing the devices", version=framework.library.__version__)
    for device, label, model in framework.devices(cpu_only):
        tell(doing="multiplying on " + label)
        product, product_on = framework.product(device)
        tell(doing="convolving on " + label)
        gradient, gradient_on = framework.gradient(device)
        tell(doing="timing " + label)
        size = 1024 if label == "cpu" else 8192
        precision = "float32" if label == "cpu" else "bfloat16" if "TPU" in model else mode
        tflops = rate(framework.multiplier(device, size, precision), size)
        places = [product_on, gradient_on]
        tell(
            device=label,
            model=model,
            product=product,
            gradient=gradient,
            places=places,
            precision=precision,
            tflops=tflops,
        )
    tell(done=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
