"""Whether one queue instance could ever start a job, and how many slots the job would need there."""

import math
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from accelctl.backends.gridengine.placement.cell import Cell, Complex, Instance, memory_resources, whole
from accelctl.backends.gridengine.placement.gpus import Gpus
from accelctl.hardware.fit import GpuFilter, explain, might_fit
from accelctl.model.job import Job
from accelctl.model.units import format_duration, format_size
from accelctl.settings.targets import Target

MIB = 2**20


class JobInCell(NamedTuple):
    """A job, with all that is known of it and of the site."""

    job: Job
    target: Target
    site: Cell
    gpus: Gpus
    wish: GpuFilter | None
    #: The hard requests among the user's own options, by the resource's full name.
    resources: Mapping[str, str] = {}
    #: Named in the user's own options, so it need not keep the job on one host.
    parallel_env: str | None = None
    #: The driver's names for cards that would not do, by which the runner checks the site's word.
    unfit_gpus: tuple[str, ...] = ()
    #: The user's own options that say whose job it is, which every helper job needs too.
    owner_options: tuple[str, ...] = ()
    #: Whether a card that might fit will do. The runner checks it.
    is_lenient: bool = False

    @property
    def defaults(self) -> dict[str, str]:
        """The site's default requests that neither the user nor the job's GPUs replace."""
        replaced = {*self.resources, *(each.name for each in (self.gpus.counter, self.gpus.switch) if each)}
        if self.job.gpu:
            replaced.update(self.gpus.model_flags, [self.gpus.model.name] if self.gpus.model else [])
        return {name: value for name, value in self.site.default_requests.items() if name not in replaced}

    @property
    def gpu_slots(self) -> int:
        """The slots that the job needs for its GPUs, where a slot stands for one."""
        return self.job.gpu.number if self.job.gpu and not self.gpus.counter else 0

    @property
    def named_parallel_env(self) -> str | None:
        return self.parallel_env or (self.gpus.parallel_env if self.gpu_slots else None) or self.target.parallel_env

    @property
    def project(self) -> str | None:
        return (self.job.account if self.site.projects else None) or self.site.default_project


def slots_needed(instance: Instance, demand: JobInCell) -> int:
    """A queue's memory limit is for each slot, so a job that needs more memory takes more slots."""
    job, most = demand.job, min(instance.limits.values(), default=None)
    for_memory = math.ceil(job.memory_mb * MIB / most) if job.memory_mb and most else 1
    return max(job.cpus or 1, for_memory, demand.gpu_slots)


def parallel_envs(instance: Instance, demand: JobInCell, slots: int) -> list[str]:
    named = demand.named_parallel_env
    # Slots on other hosts would take a share of the job's GPUs with them.
    counter = demand.gpus.counter
    may_spread = named and not (demand.job.gpu and (counter is None or counter.consumable == "YES"))
    return [
        each.name
        for each in demand.site.parallel_envs
        if each.name in instance.parallel_envs
        and each.is_allowed
        and each.slots >= slots
        and fnmatchcase(each.name, named or "*")
        and (may_spread or slots == 1 or each.allocation_rule in ("$pe_slots", str(slots)))
    ]


def is_parallel(demand: JobInCell, slots: int) -> bool:
    return slots > 1 or demand.parallel_env is not None or bool(demand.gpu_slots and demand.gpus.parallel_env)


def memory_booked(resource: Complex, demand: JobInCell, slots: int) -> float:
    """In bytes, for the whole job."""
    each = demand.site.default_amounts.get(resource.name, resource.default)
    usual = each * (slots if resource.consumable == "YES" else 1)
    return demand.job.memory_mb * MIB if demand.job.memory_mb else usual * (resource.name not in demand.resources)


def _closed(instance: Instance, demand: JobInCell) -> str | None:
    job, project = demand.job, demand.project
    if not instance.is_allowed:
        return "its access lists leave you out"
    if only := next((names for names in instance.projects if project not in names), None):
        return f"is only for the project {' or '.join(only)} (--account)"
    if project in instance.barred_projects:
        return f"is not for the project {project}"
    if job.time_limit and instance.time_limit and job.time_limit > instance.time_limit:
        return f"allows {format_duration(instance.time_limit)}, and the job asks for {format_duration(job.time_limit)}"
    return None


def _lacks_gpus(instance: Instance, demand: JobInCell) -> str | None:
    wish, total = demand.wish, demand.gpus.number_in(instance)
    if wish is None:
        return None
    if not total:
        return "no GPUs"
    card = demand.gpus.offers[instance.host].card
    # A queue may hold several models, so it is hosts that the user is told to name.
    if (fault := explain(card, wish, card.label or "NODES")) and not (demand.is_lenient and might_fit(card, wish)):
        return f"{card.name} {fault}"
    if total < wish.need.number:
        return f"only {total} x {card.name} on a node, and the job asks for {wish.need.number}"
    return None


def _too_small(instance: Instance, demand: JobInCell) -> str | None:
    job, slots, has = demand.job, slots_needed(instance, demand), whole(instance.capacity.get("slots", 0))
    for_memory = f" for its memory, at {format_size(min(instance.limits.values(), default=0) / MIB)} a slot"
    if slots > has:
        return f"only {has} slot(s), and the job needs {slots}" + for_memory * (
            slots > max(job.cpus or 1, demand.gpu_slots)
        )
    if is_parallel(demand, slots):
        if not parallel_envs(instance, demand, slots):
            named = demand.named_parallel_env or "that keeps a job on one host"
            return f"no parallel environment {named} that gives you {slots} slots"
    elif "BATCH" not in instance.kinds and not (job.interactive and instance.kinds):
        return "takes only interactive jobs" if instance.kinds else "takes only parallel jobs"
    for resource in memory_resources(demand.site, demand.target, [instance]):
        there = instance.capacity.get(resource.name, instance.capacity.get("mem_total", math.inf))
        if (booked := memory_booked(resource, demand, slots)) > there:
            return f"only {format_size(there / MIB)} of memory, and the job asks for {format_size(booked / MIB)}"
    return None


def _unwanted(instance: Instance, demand: JobInCell) -> str | None:
    """By the user's own requests, as far as they are simple, and by those that the site insists on."""
    for name, wanted in {**demand.defaults, **demand.resources}.items():
        if name in instance.texts and not re.search(r"[&!(]", wanted):
            values = {instance.texts[name].lower(), instance.texts[name].lower().partition(".")[0]}
            if not any(fnmatchcase(value, each) for value in values for each in wanted.lower().split("|")):
                return f"its {name} is not {wanted}"
    job, gpus = demand.job, demand.gpus
    asked = {"slots", "h_rt", *demand.resources, *demand.defaults}
    if job.gpu:
        asked.update(gpus.model_flags, (each.name for each in (gpus.counter, gpus.model, gpus.switch) if each))
    asked.update(each.name for each in memory_resources(demand.site, demand.target, [instance]) if job.memory_mb)
    forced = [name for name in instance.stated - asked if demand.site.complexes[name].requestable == "FORCED"]
    return f"takes only jobs that ask for {min(forced)}" if forced else None


def why_unfit(instance: Instance, demand: JobInCell) -> str | None:
    checks = (_lacks_gpus, _closed, _too_small, _unwanted)
    return next(filter(None, (check(instance, demand) for check in checks)), None)


def has_room(instance: Instance, demand: JobInCell, slots: int) -> bool:
    needs: dict[str, float] = {"slots": slots}
    if demand.job.gpu and demand.gpus.counter:
        needs[demand.gpus.counter.name] = demand.job.gpu.number - 0.01
    for resource in memory_resources(demand.site, demand.target, [instance]):
        needs[resource.name] = memory_booked(resource, demand, slots)
    is_open = instance.in_service and not set(instance.state).intersection("aA")
    return is_open and all(instance.free.get(name, math.inf) >= amount for name, amount in needs.items())
