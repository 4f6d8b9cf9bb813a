"""What AutoDetect finds on a node, and how Slurm pairs that with what is configured."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from accelctl.gres.inventory import Gpu, Hardware, Slice
from accelctl.gres.keys import Version
from accelctl.gres.lines import MOST_DEVICES, Record
from accelctl.gres.site import View


class Slot(NamedTuple):
    """One GPU."""

    #: As slurm.conf declares it, or for a surplus one as gres.conf does; empty if untyped.
    type: str
    record: Record | None = None
    file: str | None = None


class Pairing(NamedTuple):
    #: One for each GPU that slurm.conf declares. Those with no file are left for AutoDetect to fill.
    slots: list[Slot]
    surplus: list[Slot]


def _says_nothing(record: Record) -> bool:
    """As in `NodeName=n1 Name=gpu AutoDetect=nvml`."""
    return all(key in ("nodename", "name", "autodetect", "flags") for key, _ in record.statement.pairs)


def pair(view: View) -> Pairing:
    listed = [
        Slot(record.type or "", record, file)
        for record in view.named("gpu")
        if not (view.detects and _says_nothing(record))
        for file in record.devices or [None] * min(record.number or 0, MOST_DEVICES)
    ]
    slots = []
    for kind, declared in view.line.counts("gpu").items():
        wanted = min(declared, MOST_DEVICES)
        matching = [at for at, slot in enumerate(listed) if not kind or slot.type.lower() == kind.lower()][:wanted]
        slots += [Slot(kind, listed[at].record, listed[at].file) for at in matching]
        slots += [Slot(kind)] * (wanted - len(matching))
        taken = set(matching)
        listed = [slot for at, slot in enumerate(listed) if at not in taken]
    return Pairing(slots, listed)


MIG_SINCE = Version(21, 8)
MIG_PROFILE = re.compile(r"(?<![0-9])[0-9]g\.[0-9]+gb", re.IGNORECASE)
#: The vendor whose cards each kind of AutoDetect finds.
VENDORS = {"nvml": "nvidia", "nvidia": "nvidia", "rsmi": "amd", "oneapi": "intel", "nrt": "aws"}


class Device(NamedTuple):
    """What Slurm hands to a job as one GPU."""

    #: As AutoDetect spells it; None if the source did not tell.
    name: str | None
    gpu: Gpu
    slice: Slice | None = None

    @property
    def file(self) -> str | None:
        """Its files with commas between."""
        if not self.slice:
            return self.gpu.file
        return ",".join((self.gpu.file, *self.slice.files)) if self.gpu.file and self.slice.files else None


def detected_name(name: str) -> str:
    return name.lower().replace(" ", "_")


def type_for(name: str) -> str:
    """The detected name, up to any character that Gres= or a request cannot hold, so it is still a substring."""
    return next((part for each in re.split(r"[^a-z0-9_.+-]", name) if (part := each.strip("_"))), "")


def _slice_name(gpu: Gpu, part: Slice, version: Version) -> str | None:
    if not gpu.name or not part.profile:
        return None
    profile = part.profile
    if version < (23, 2):
        # These releases make the name up from the slice's size.
        profile = re.sub(r"(?<=gb).+", "", profile)
        profile = re.sub(r"[0-9]+gb", f"{math.ceil(part.memory_mb / 1024)}gb", profile) if part.memory_mb else profile
    return f"{detected_name(gpu.name).partition('-')[0]}_{profile}"


def devices(hardware: Hardware, version: Version, detector: str | None = None) -> list[Device]:
    """In PCI order: all of them, or those that one kind of AutoDetect sees."""
    found = []
    for gpu in hardware.gpus:
        if VENDORS.get(detector or "", gpu.vendor) != gpu.vendor:
            continue
        if gpu.slices and detector != "nvidia" and (not detector or version >= MIG_SINCE):
            found += [Device(_slice_name(gpu, part, version), gpu, part) for part in gpu.slices]
        else:
            found.append(Device(gpu.name and detected_name(gpu.name), gpu))
    return found


def assign_types(types: Sequence[str], found: Sequence[Device]) -> list[str | None]:
    """The type that each device takes, of one for each configured GPU. Longer names go first, and each is used once."""
    unused = sorted(types, key=lambda kind: (-len(kind), kind))
    taken: list[str | None] = [None] * len(found)
    for at in sorted(range(len(found)), key=lambda at: -len(found[at].name or "")):
        name = found[at].name
        taken[at] = next((kind for kind in unused if name is None or kind.lower() in name), None)
        if (kind := taken[at]) is not None:
            unused.remove(kind)
    return taken
