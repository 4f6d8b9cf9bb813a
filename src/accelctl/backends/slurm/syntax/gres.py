"""GRES strings: `gpu:a100:4(S:0-1),mps:200`."""

import re
from functools import lru_cache
from typing import NamedTuple

#: These hand out parts of a GPU.
SHARED = ("mps", "shard")

_COUNT = re.compile(r"\+?([0-9]{1,19})(?:([kmgtp])(b|ib)?)?", re.IGNORECASE)


class Entry(NamedTuple):
    """One of the entries of a node's Gres."""

    name: str
    type: str = ""
    number: int = 1
    no_consume: bool = False
    #: As it was written.
    text: str = ""
    #: Why Slurm cannot read it as it was meant.
    fault: str | None = None


def parse_count(text: str) -> int | None:
    """K and KiB are powers of 1024, and KB of 1000."""
    found = _COUNT.fullmatch(text)
    if not found:
        return None
    power = "kmgtp".index(found[2].lower()) + 1 if found[2] else 0
    number: int = int(found[1]) * (1000 if (found[3] or "").lower() == "b" else 1024) ** power
    return number if number < 2**63 - 1 else None


def _entry(text: str) -> Entry:
    name, *fields = re.sub(r"\([^()]*\)$", "", text).split(":")
    number, fault = 1, None
    if fields and re.match(r"[0-9]", fields[-1]):
        counted = parse_count(last := fields.pop())
        number = counted or 0
        if counted is None:
            fault = f"{last} starts with a digit, so it is read as the count, and it is not one"
    types = [field for field in fields if field.lower() != "no_consume"]
    if not re.fullmatch(r"[^=/\s]+", name) or len(list(filter(None, types))) > 1:
        fault = "it is not name[:type][:no_consume]:count"
    elif fields and re.fullmatch(r"-[0-9]+|", fields[-1]) and not re.search(r":[0-9][^:]*$", text):
        fault = "its count is missing or negative"
    return Entry(name, next(filter(None, types), ""), number, len(types) < len(fields), text, fault)


@lru_cache(maxsize=1024)  # a large cluster has thousands of nodes, of a few kinds
def parse_entries(text: str) -> tuple[Entry, ...]:
    """From slurm.conf's Gres=, or a node's Gres or GresUsed as scontrol shows it."""
    return tuple(_entry(each) for each in re.findall(r"(?:\([^()]*\)|[^,])+", text) if each != "(null)")


def gpu_counts(text: str) -> dict[str, int]:
    """GPUs by type, from a node's Gres or GresUsed. Untyped ones are under the empty name."""
    counts: dict[str, int] = {}
    for entry in parse_entries(text):
        if entry.name == "gpu" and entry.number:
            kind = entry.type.removeprefix("(null)")
            counts[kind] = counts.get(kind, 0) + entry.number
    return counts
