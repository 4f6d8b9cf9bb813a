"""Decides which waiting job starts next, and on which GPUs. Pure."""

from itertools import combinations, islice
from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence, Set, Tuple

from ..spec import WaitCause
from ..system.files import Json

_MOST_COMBINATIONS = 20000
_POOLED = (("cpus", "a CPU slot"), ("memory_mb", "memory"))


class Start(NamedTuple):
    token: str
    gpus: List[str]


class Wait(NamedTuple):
    """Why a job waits."""

    reason: str
    cause: WaitCause = "waiting-for-resources"
    #: Those of `gpus`, `cpus` and `memory_mb` that it waits for.
    lacks: Sequence[str] = ()


def choose_gpus(wanted: Json, free: Set[str]) -> Optional[List[str]]:
    """NVLink partners first, then cards of one model, then the least cards, then those that split no free pair.

    `wanted["ranks"]` lists the admissible GPUs, each with its model's place in the order of preference.
    """
    ranks: Dict[str, int] = dict(wanted["ranks"])
    usable = [uuid for uuid, _ in wanted["ranks"] if uuid in free]
    if len(usable) < wanted["count"]:
        return None
    partners = {uuid: set(wanted["partners"].get(uuid, ())) for uuid in usable}

    def cost(group: Tuple[str, ...]) -> Tuple[int, int, int, int]:
        members = set(group)
        links = sum(len(partners[uuid] & members) for uuid in group)
        split = sum(len(partners[uuid] & free - members) for uuid in group)
        return -links, len({ranks[uuid] for uuid in group}), sum(ranks[uuid] for uuid in group), split

    best = min(islice(combinations(usable, wanted["count"]), _MOST_COMBINATIONS), key=cost)
    return list(best)


def next_start(
    ready: Iterable[Json], leases: Sequence[Json], free_gpus: Set[str]
) -> Tuple[Optional[Start], Dict[str, Wait]]:
    """The first of the jobs, taken in order, that can start; and why those before it cannot.

    A job that waits keeps what it waits for from later jobs, so a large job is never starved, and later jobs that
    need something else still run.
    """
    free = free_gpus - {uuid for lease in leases for uuid in lease["gpus"]}
    used = {key: sum(lease["reserved"][key] for lease in leases) for key, _ in _POOLED}
    kept: Set[str] = set()
    reasons = {}
    for job in ready:
        token, wanted = job["token"], job["gpus"]
        if job["limit"] and sum(lease["token"] == token for lease in leases) >= job["limit"]:
            reasons[token] = Wait("waiting for its other tasks", "waiting-for-tasks")
            continue
        chosen = choose_gpus(wanted, free) if wanted else []
        if chosen is None:
            how_many = "a GPU" if wanted["count"] == 1 else "{} GPUs".format(wanted["count"])
            reasons[token] = Wait("waiting for " + how_many, lacks=["gpus"])
            free -= {uuid for uuid, _ in wanted["ranks"]}
            continue
        short = {
            key: words
            for key, words in _POOLED
            if job["reserved"][key] and (key in kept or used[key] + job["reserved"][key] > job["capacity"][key])
        }
        if not short:
            return Start(token, chosen), reasons
        reasons[token] = Wait("waiting for " + " and ".join(short.values()), lacks=list(short))
        kept.update(short)
        free -= set(chosen)
    return None, reasons
