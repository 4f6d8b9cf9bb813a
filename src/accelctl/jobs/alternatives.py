"""Smaller or looser requests, for a job that cannot start now. Pure."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

from accelctl.model.gpu import Offer
from accelctl.model.job import Job

_HOUR = 3600
_USUAL_TIME_LIMITS = tuple(round(hours * _HOUR) for hours in (168, 72, 48, 24, 12, 8, 4, 2, 1, 0.5, 0.25))
_MOST_CHANGES = 3


def _halves(amount: int | None) -> list[int]:
    return [amount // share for share in (2, 4, 8) if amount and amount // share]


def _changes(job: Job, offers: Sequence[Offer]) -> list[list[tuple[str, Any]]]:
    """For each thing that could give way, its other values. What costs the user least comes first."""
    free = dict.fromkeys(offer.card.name for offer in offers if offer.free and offer.card.name != "unnamed")
    names = [name for name in free if job.gpu and (name,) != job.gpu.names]
    choices: dict[str, list[Any]] = {
        "queue": [None] if job.queue else [],
        "names": [(name,) for name in names],
        "time_limit": [limit for limit in _USUAL_TIME_LIMITS if limit < (job.time_limit or 0)],
        "spot": [] if job.spot else [True],
        "number": list(range(job.gpu.number - 1, 0, -1))[:8] if job.gpu else [],
        "nodes": _halves(job.nodes),
        "cpus": _halves(job.cpus),
        "memory_mb": _halves(job.memory_mb),
    }
    return [[(field, value) for value in values] for field, values in choices.items() if values]


def variants(job: Job, offers: Sequence[Offer]) -> Iterator[Job]:
    """Those with the fewest changes first."""
    changes = _changes(job, offers)
    for count in range(1, _MOST_CHANGES + 1):
        for chosen in combinations(changes, count):
            for values in map(dict, product(*chosen)):
                of_gpu = {field: values.pop(field) for field in ("names", "number") if field in values}
                yield job._replace(gpu=job.gpu and job.gpu._replace(**of_gpu), **values)
