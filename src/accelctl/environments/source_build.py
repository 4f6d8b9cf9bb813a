"""Writes the script that builds TensorFlow for particular cards, with no question asked."""

import shlex
from collections.abc import Sequence

from accelctl.environments.planning import HERMETIC_TENSORFLOW, StackPlan
from accelctl.hardware.cuda import Gpu
from accelctl.hardware.versions import dotted, numbers

REPOSITORY = "https://github.com/tensorflow/tensorflow.git"
#: What the build imports, or runs, in the Python that it is given.
BUILD_REQUIREMENTS = ("pip", "setuptools", "wheel", "packaging", "requests", "six", "mock", "keras-preprocessing")
_PACKAGE = "//tensorflow/tools/pip_package"
#: Releases name these in different ways, and ignore what they do not know.
_DECLINED = "ROCM TENSORRT OPENCL OPENCL_SYCL MPI GCP HDFS S3 AWS KAFKA IGNITE GDR VERBS NGRAPH"
#: The first toolkit that can compile for Blackwell, with a cuDNN to match.
_FOR_BLACKWELL = {"HERMETIC_CUDA_VERSION": "12.8.1", "HERMETIC_CUDNN_VERSION": "9.8.0"}


def _answers(plan: StackPlan, gpus: Sequence[Gpu], toolkit: str | None, cudnn: str | None) -> dict[str, str]:
    answers = {f"TF_NEED_{name}": "0" for name in _DECLINED.split()}
    answers.update(USE_DEFAULT_PYTHON_LIB_PATH="1", TF_SET_ANDROID_WORKSPACE="0", TF_DOWNLOAD_CLANG="0")
    answers.update(CC_OPT_FLAGS="-Wno-sign-compare", TF_NEED_CUDA=str(int(bool(gpus))), TF_PYTHON_VERSION=plan.python)
    capabilities = ",".join(dotted(gpu.capability) for gpu in gpus)
    if gpus and numbers(plan.version) >= HERMETIC_TENSORFLOW:
        answers.update(HERMETIC_CUDA_COMPUTE_CAPABILITIES=capabilities)
        answers.update(_FOR_BLACKWELL if any(gpu.capability >= (10,) for gpu in gpus) else {})
    elif gpus and toolkit:
        answers.update(TF_CUDA_COMPUTE_CAPABILITIES=capabilities, TF_CUDA_CLANG="0", CUDA_TOOLKIT_PATH=toolkit)
        answers.update(TF_CUDA_VERSION=plan.cuda or "", TF_CUDNN_VERSION=dotted(numbers(plan.cudnn)[:1]))
        answers.update(
            CUDNN_INSTALL_PATH=cudnn or toolkit, TF_CUDA_PATHS=",".join(filter(None, (toolkit, cudnn, "/usr")))
        )
        # Up to 1.12 the default is an NCCL 2 that must be installed; 1.3 is fetched by the build.
        answers.update({"TF_NCCL_VERSION": "1.3"} if numbers(plan.version) < (1, 13) else {})
    return answers


def script(plan: StackPlan, gpus: Sequence[Gpu], toolkit: str | None, cudnn: str | None, repository: str) -> str:
    """It is run in a folder of its own with the Python to build for, and leaves the wheel in ./wheels."""
    version = numbers(plan.version)
    configs = "--config=opt" + (" --config=cuda" if gpus else "")
    if version >= (2, 17):
        configs += " --config=cuda_wheel" if bool(gpus) and version >= HERMETIC_TENSORFLOW else ""
        configs += " --repo_env=USE_PYWRAP_RULES=1" if version >= (2, 20) else ""
        build = [
            f"bazel build {configs} --repo_env=WHEEL_NAME=tensorflow --repo_env=ML_WHEEL_TYPE=release {_PACKAGE}:wheel",
            "cp -f bazel-bin/tensorflow/tools/pip_package/wheel_house/*.whl ../wheels/",
        ]
    else:
        build = [
            f"bazel build {configs} {_PACKAGE}:build_pip_package",
            'bazel-bin/tensorflow/tools/pip_package/build_pip_package "$PWD/../wheels"',
        ]
    lines = [
        "#!/bin/sh",
        f"# Builds TensorFlow {plan.version}. Run again, it goes on where it stopped.",
        "set -eu",
        'export PYTHON_BIN_PATH="$1" PATH="${1%/*}:$PATH"',
        *(f"export {name}={shlex.quote(value)}" for name, value in _answers(plan, gpus, toolkit, cudnn).items()),
        "for tool in git bazel; do",
        '    command -v $tool >/dev/null || { echo "$tool is not on PATH (for bazel, install Bazelisk)"; exit 127; }',
        "done",
        "if [ ! -d tensorflow ]; then",
        "    rm -rf tensorflow.part",
        f"    git clone --depth 1 --branch v{plan.version} -- {shlex.quote(repository)} tensorflow.part",
        "    mv tensorflow.part tensorflow",
        "fi",
        "mkdir -p wheels",
        "cd tensorflow",
        "# Any other question gets its default. The answers run out, so a wrong one cannot loop for ever.",
        "yes '' | head -n 100 | ./configure",
        *build,
    ]
    return "\n".join([*lines, ""])
