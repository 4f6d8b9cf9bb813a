"""Chooses among the queues of fsl_sub.yml, and says how many slots the job takes there. Pure."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from accelctl.fsl.classes import Coprocessor
from accelctl.fsl.config import FslConfig, Table
from accelctl.fsl.options import Options
from accelctl.model.errors import BadInput, Unsatisfiable, did_you_mean

#: More than this is likelier to be megabytes, which FSL 5 took.
PLAUSIBLE_GB = 500


class Choice(NamedTuple):
    #: As the scheduler takes them, each perhaps with `@host`.
    names: tuple[str, ...]
    slots: int
    #: What the configuration says of those that it knows.
    described: tuple[Table, ...]
    warnings: tuple[str, ...] = ()


class _Request(NamedTuple):
    config: FslConfig
    options: Options
    gpus: Coprocessor | None

    @property
    def least_slots(self) -> int:
        return max(self.options.threads or 1, self.gpus.number if self.gpus else 1)

    def slots(self, queue: Table, for_memory: bool) -> int:
        ram, size = self.options.jobram, queue["slot_size"]
        splits = for_memory and not self.options.noramsplit and self.config.rules.get("map_ram", True)
        return max(self.least_slots, math.ceil(ram / size) if ram and size and splits else 1)


def parallel_env(config: FslConfig, options: Options, gpus: Coprocessor | None, slots: int) -> str | None:
    """None where the site has none, or the job needs none."""
    if not config.rules["has_parallel_envs"]:
        return None
    for_gpus = gpus and gpus.rules.get("uses_pe")
    if options.parallel_env or slots == 1:
        return options.parallel_env
    if gpus and not for_gpus and slots == gpus.number and (options.threads or 1) == 1:
        return None
    return for_gpus or config.rules.get("large_job_split_pe") or None


def _lacks_gpus(queue: Table, gpus: Coprocessor) -> str | None:
    offer = queue["copros"][gpus.name]
    if gpus.classes and not gpus.held_by(queue):
        return f"has class {', '.join(offer['classes'])}, and the job asks for {' or '.join(gpus.classes)}"
    if (offer.get("max_quantity") or gpus.number) < gpus.number:
        return f"gives a job {offer['max_quantity']} of {gpus.name}, and this one asks for {gpus.number}"
    return None


def _over_time(queue: Table, options: Options) -> str | None:
    minutes = options.jobtime or 0
    return f"allows {queue['time']:g} minutes, and the job asks for {minutes}" if minutes > queue["time"] else None


def _unequipped(queue: Table, request: _Request) -> str | None:
    config, options, gpus = request
    needed = parallel_env(config, options, gpus, request.slots(queue, not gpus))
    if gpus and (fault := _lacks_gpus(queue, gpus)):
        return fault
    if needed and needed not in queue.get("parallel_envs", ()):
        return f"has no parallel environment {needed}"
    return None


def _unfit(queue: Table, request: _Request) -> str | None:
    options = request.options
    if fault := _unequipped(queue, request):
        return fault
    if (options.jobram or 0) > queue["max_size"]:
        return f"allows {queue['max_size']:g} GB, and the job asks for {options.jobram}"
    if (options.threads or 1) > queue["max_slots"]:
        return f"allows {queue['max_slots']} threads, and the job asks for {options.threads}"
    return _over_time(queue, options)


def _candidates(request: _Request) -> dict[str, Table]:
    def serves(offers: Table) -> bool:
        if request.gpus:
            return request.gpus.name in offers
        return not offers or any(each.get("exclusive") is False for each in offers.values())

    return {name: queue for name, queue in request.config.queues.items() if serves(queue.get("copros", {}))}


def _refusal(faults: Mapping[str, str | None], hint: str) -> Unsatisfiable:
    lines = [f"  {name}: {fault}" for name, fault in faults.items()] or ["  every queue is kept for coprocessors (-c)"]
    return Unsatisfiable("\n".join(["no queue can take this job:", *lines, hint]).strip())


def _chosen(request: _Request) -> tuple[list[str], int]:
    options, candidates = request.options, _candidates(request)
    faults = {name: _unfit(queue, request) for name, queue in candidates.items()}
    able = [name for name, fault in faults.items() if fault is None]
    if not able:
        ram = options.jobram or 0
        in_megabytes = ram > max([PLAUSIBLE_GB, *(queue["max_size"] for queue in candidates.values())])
        raise _refusal(
            faults, (f"-R is in GB. For {ram} MB, write -R {math.ceil(ram / 1024)}." if in_megabytes else "")
        )
    defaults = [name for name, queue in candidates.items() if "default" in queue and not _unequipped(queue, request)]
    fit = able if options.jobtime else [name for name in able if name in defaults] or able
    positions = list(request.config.queues)

    def rank(name: str) -> tuple[float, ...]:
        queue = candidates[name]
        group = positions.index(name) if queue.get("group") is None else queue["group"]
        priority = 1 if queue.get("priority") is None else queue["priority"]
        return request.slots(queue, not request.gpus), queue["time"], group, -priority

    fit.sort(key=rank)
    chosen = [name for name in fit if candidates[name].get("multi_queue")] or fit[:1]
    return chosen, request.slots(candidates[chosen[0]], not request.gpus)


def _described(config: FslConfig, names: tuple[str, ...]) -> dict[str, Table]:
    """A key of the configuration may be a list of queues."""
    by_name = {each.strip().partition("@")[0]: queue for key, queue in config.queues.items() for each in key.split(",")}
    by_name.update(config.queues)
    return {name: queue for name in names if (queue := by_name.get(name) or by_name.get(name.partition("@")[0]))}


def _evened(choice: Choice) -> Choice:
    has_smt = any(queue.get("smt") for queue in choice.described)
    return choice._replace(slots=choice.slots + choice.slots % 2 * has_smt)


def _named(request: _Request, passes_time: bool) -> Choice:
    config, options, gpus = request
    if not all(options.queues):
        raise BadInput(f"-q needs the name of a queue. There are: {', '.join(config.queues)}.")
    known = _described(config, options.queues)
    faults = {
        name: (_lacks_gpus(queue, gpus) if gpus and gpus.name in queue.get("copros", ()) else None)
        or (_over_time(queue, options) if passes_time else None)
        for name, queue in known.items()
    }
    names = tuple(name for name in options.queues if not faults.get(name))
    if not names:
        others = [name for name, queue in _candidates(request).items() if not _unfit(queue, request)]
        raise _refusal(faults, f"It would fit {' or '.join(others)}." if others else "")
    kept = {name: queue for name, queue in known.items() if name in names}
    warnings = []
    if not gpus and config.rules["warn_missing_coprocessor"]:
        warnings += [
            f"{name} has coprocessors, but the job asks for none. To get one, add -c {next(iter(queue['copros']))}"
            for name, queue in kept.items()
            if queue.get("copros")
        ]
    slots = max([request.least_slots, *(request.slots(queue, True) for queue in kept.values())])
    return _evened(Choice(names, slots, tuple(kept.values()), tuple(warnings)))


def forced_by(environ: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(environ.get("FSLSUB_OVERRIDE_QUEUE", "").replace(":", " ").replace(",", " ").split())


def choose(
    config: FslConfig, options: Options, gpus: Coprocessor | None, forced: tuple[str, ...], passes_time: bool
) -> Choice:
    """`forced` queues are taken unchecked. If the site `passes_time`, a job over its queue's limit never starts."""
    request = _Request(config, options, gpus)
    if forced:
        return _evened(Choice(forced, request.least_slots, tuple(_described(config, forced).values())))
    configured = {name for queue in config.queues.values() for name in queue.get("parallel_envs", ())}
    if (asked := parallel_env(config, options, None, 1)) and asked not in configured:
        raise BadInput(f"no queue has a parallel environment {asked!r}.{did_you_mean(asked, configured)}")
    if options.queue:
        return _named(request, passes_time)
    keys, slots = _chosen(request)
    chosen = {name.strip(): config.queues[key] for key in keys for name in key.split(",")}
    return _evened(Choice(tuple(chosen), slots, tuple(chosen.values())))
