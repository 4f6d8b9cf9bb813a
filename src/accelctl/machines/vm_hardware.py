"""From --gpu, --tpu, --accelerator and --machine-type to a machine type and what is in it."""

from typing import NamedTuple

from accelctl.google import gpu_machines, tpu_catalogue
from accelctl.google.gpu_machines import GPUS, CloudGpu
from accelctl.google.tpu_catalogue import Shape
from accelctl.hardware import catalogue, fit
from accelctl.machines import orders
from accelctl.machines.options import at_most_one, count
from accelctl.machines.orders import Values
from accelctl.model.errors import BadInput
from accelctl.model.gpu import Card, parse_gpu_request
from accelctl.settings import config

#: As in gcloud.
_PLAIN_MACHINE = "n1-standard-1"


class Hardware(NamedTuple):
    machine_type: str
    gpu: CloudGpu | None = None
    cards: int = 0
    tpu: Shape | None = None

    @property
    def attached_gpus(self) -> tuple[str, int] | None:
        return (self.gpu.accelerator, self.cards) if self.gpu and self.gpu.most_cpus else None


def card_of(gpu: CloudGpu) -> Card:
    return Card("", tuple(model for model in catalogue.load(config.load()).models if model.name == gpu.model))


def _admitted(request: str) -> tuple[list[CloudGpu], int]:
    need, known = parse_gpu_request(request), catalogue.load(config.load())
    models = {model.name: model for model in known.models}
    choices = f"Google Cloud has: {', '.join(gpu.name for gpu in GPUS)}."
    try:
        wish = fit.resolve(need, known, ())
    except fit.UnknownGpu as error:
        raise BadInput(f"{error.problem} {choices}") from None
    admitted = [gpu for gpu in GPUS if not fit.why_unfit(Card("", (models[gpu.model],)), wish)]
    if not admitted:
        raise BadInput(f"no GPU on Google Cloud meets --gpu {request}. {choices}")
    return admitted, need.number


def _for_gpu(values: Values) -> Hardware:
    """The cheapest card that meets the request, comes in that number and can be had on these terms."""
    admitted, cards = _admitted(values["gpu"])
    is_on_demand = orders.capacity_of(values) == "standard" and "reservation" not in values
    refusals = []
    for gpu in sorted(admitted, key=lambda each: is_on_demand and cards in each.not_on_demand):
        try:
            return Hardware(gpu_machines.machine_for(gpu, cards, values.get("machine_type")), gpu, cards)
        except BadInput as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _for_tpu(values: Values) -> Hardware:
    at_most_one(values, "tpu", "machine_type")
    shape = tpu_catalogue.by_type(values["tpu"])
    generation = shape.generation
    if not generation.machine_type:
        command = f"accelctl tpu create NAME --accelerator-type={shape.name}"
        raise BadInput(f"Compute Engine has only v5p, v6e and tpu7x. For {generation.name}, use `{command}`.")
    if shape.workers > 1:
        single = ", ".join(each.name for each in tpu_catalogue.shapes_of(generation) if each.workers == 1)
        queued = f"For the slice, use `accelctl queued create NAME --accelerator-type={shape.name}`."
        advice = queued if generation.api_type else "`accelctl queued` makes slices of earlier generations only."
        raise BadInput(f"{shape.name} has {shape.workers} hosts, and a VM is one ({single}). {advice}")
    return Hardware(generation.machine_type.format(shape.chips), tpu=shape)


def choose(values: Values) -> Hardware:
    given = at_most_one(values, "gpu", "tpu", "accelerator")
    if given == "accelerator":
        if len(values["accelerator"]) != 1:
            raise BadInput("a VM takes one kind of GPU, so give --accelerator once.")
        (asked,) = values["accelerator"]
        gpu, cards = gpu_machines.named(asked["type"]), count(asked.get("count", 1))
        return Hardware(gpu_machines.machine_for(gpu, cards, values.get("machine_type")), gpu, cards)
    if given:
        return _for_gpu(values) if given == "gpu" else _for_tpu(values)
    machine_type = values.get("machine_type", _PLAIN_MACHINE)
    return Hardware(machine_type, *(gpu_machines.built_in(machine_type) or (None, 0)))
