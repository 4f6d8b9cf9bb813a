"""What a site's names for GPUs mean, set against the cards themselves."""

import re
from functools import cache, partial
from itertools import combinations

from accelctl.gres.detection import MIG_PROFILE, Device, detected_name
from accelctl.gres.inventory import Gpu, Slice
from accelctl.hardware.catalogue import Catalogue, words_of
from accelctl.hardware.names import device_card, identify


def _is_another(catalogue: Catalogue, label: str, device: Device) -> bool:
    """Whether a type surely names something else. A label such as `big` names nothing, so it fits any card."""
    if not label or not device.name or not device.gpu.name:
        return False
    meant, real = identify(label, catalogue), device_card(device.gpu.name, device.gpu.memory_mb, catalogue)
    if device.slice or meant.mig_profile:
        profiles = re.findall(MIG_PROFILE, f"{device.name} {device.slice.profile}") if device.slice else []
        named = MIG_PROFILE.search(label)
        if named and named[0].lower() not in profiles:
            return True
    if meant.models and real.models:
        same = [model for model in meant.models if model.smi_name in {each.smi_name for each in real.models}]
        sizes = {model.memory_gb for model in real.models}
        return not same or not (device.slice or meant.stated_memory_gb in (None, *sizes))
    # One of them is not in the catalogue, so only the model number can tell.
    if not meant.models and not re.search(r"(?<![a-z])([ahlptvkb]|rtx_?a?|gtx_?|mi)[0-9]{2}", label.lower()):
        return False
    numbers = re.findall(r"(?<![0-9])[0-9]+(?![0-9]*g)", label.lower())[:1]
    return any(number not in re.findall(r"[0-9]+", device.name) for number in numbers)


def _respelt(catalogue: Catalogue, kind: str) -> str | None:
    """The spelling that a known NVIDIA card is detected by, if the type is its words joined in another way."""
    models = [model for model in identify(kind, catalogue, "request").models if model.vendor == "nvidia"]
    if not models or any(kind.lower() in detected_name(model.smi_name) for model in catalogue.models):
        return None
    squashed = "".join(words_of(kind))
    for name in (detected_name(model.smi_name) for model in models):
        for first, last in combinations([0, *(found.end() for found in re.finditer(r"[a-z0-9]+", name))], 2):
            if "".join(words_of(name[first:last])) == squashed:
                return name[first:last].lstrip("_-")
    return None


def _is_undetectable(catalogue: Catalogue, kind: str) -> bool:
    """Whether the type means NVIDIA cards that are known, but is in the detected name of none, as `a100_40gb` is."""
    vendors = {model.vendor for model in identify(kind, catalogue).models}
    return vendors == {"nvidia"} and not any(kind.lower() in detected_name(each.smi_name) for each in catalogue.models)


class Models:
    """Remembers its answers, since thousands of nodes ask the same few questions."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.identify = cache(partial(identify, catalogue=catalogue))
        self.respelt = cache(partial(_respelt, catalogue))
        self.is_undetectable = cache(partial(_is_undetectable, catalogue))
        self._is_another = cache(partial(_is_another, catalogue))

    def is_another(self, label: str, device: Device) -> bool:
        card = Gpu(name=device.gpu.name, memory_mb=device.gpu.memory_mb)
        return self._is_another(label, Device(device.name, card, device.slice and Slice(device.slice.profile)))
