"""What a Slurm partition or QOS would cost a job beyond what it asks for."""

from collections.abc import Iterator, Sequence

from accelctl.model.gpu import MOST_GPUS
from accelctl.model.job import Job
from accelctl.placement.drawbacks import Drawback, Rank, is_named_for_gpus, other_purpose
from accelctl.placement.slurm_allocation import gives_whole_nodes
from accelctl.placement.slurm_partitions import may_refuse_default_qos
from accelctl.placement.slurm_site import Site
from accelctl.slurm_syntax.site import Node, Partition

_ADMINS = frozenset({"root", "slurm"})


def _takes_users_jobs(partition: Partition) -> bool:
    lists = filter(None, (partition.groups.allowed, partition.accounts.allowed))
    return partition.state == "UP" and not partition.root_only and not any(map(_ADMINS.issuperset, lists))


def _is_preempted_by_tier(partition: Partition, rivals: Sequence[Partition], site: Site) -> bool:
    if partition.preempt_mode in ("OFF", "GANG"):
        return False
    if site.config.preempts_by_partition and any(each.priority_tier > partition.priority_tier for each in rivals):
        return True
    # We also believe a site that gave it a mode of its own, unless the tiers show that nothing can be above it.
    tiers = {each.priority_tier for each in site.partitions if _takes_users_jobs(each)}
    has_one_tier = len({each.priority_tier for each in site.partitions}) == 1
    may_be_below = has_one_tier or max(tiers, default=0) > partition.priority_tier
    return partition.preempt_mode != site.config.preempt_mode and may_be_below


def _is_preempted_by_qos(names: set[str], rivals: Sequence[Partition], site: Site) -> bool:
    if not site.config.preempts_by_qos:
        return False
    has_own_mode = any(site.qos(name).has_preempt_mode for name in names)
    if all(each.flags is None for each in site.accounting.qos.values()):
        return has_own_mode  # the database did not say which preempts which
    stronger = [name for name, each in site.accounting.qos.items() if names.intersection(each.preempts)]
    is_admitted = any(rival.qos_access.admits(name) for rival in rivals for name in stronger)
    return is_admitted and (has_own_mode or site.config.preempt_mode not in ("OFF", "GANG"))


def is_preemptible(partition: Partition, nodes: Sequence[Node], job: Job, site: Site) -> bool:
    """Whether others can take the job's `nodes`. Sites give a partition's own QOS to its jobs, so that counts too."""
    sharing = {name for group in {node.partitions for node in nodes} for name in group}
    rivals = [each for each in site.partitions if each.name in sharing and _takes_users_jobs(each)]
    names = set(filter(None, (partition.qos, site.qos_name(job, partition))))
    return _is_preempted_by_tier(partition, rivals, site) or _is_preempted_by_qos(names, rivals, site)


def _whole_node(nodes: Sequence[Node], job: Job) -> str | None:
    """What a whole node would give the job, if that is more than it asks for."""
    counts = {sum(gres.total for gres in node.gpus) if job.gpu else node.cpus for node in nodes}
    unit, asked = ("GPUs", job.gpu.number) if job.gpu else ("CPUs", job.cpus or 1)
    if any(node.is_hidden for node in nodes) or (job.gpu and (not counts or max(counts) >= MOST_GPUS)):
        return f"all of its {unit}"
    if max(counts, default=0) <= asked:
        return None
    return f"{' or '.join(map(str, sorted(counts)))} {unit}"


def _of_qos(partition: Partition, job: Job, site: Site) -> Iterator[Drawback]:
    name, usual = site.qos_name(job, partition), site.qos_name(job._replace(qos=None), partition)
    if may_refuse_default_qos(partition, job, site):
        allowed = f": {', '.join(partition.qos_access.allowed)}" if partition.qos_access.allowed else ""
        yield Drawback(Rank.UNSEEN_QOS, f"takes only some QOS (--qos){allowed}")
    if name and name != usual:
        if site.qos(name).usage_factor > max(site.qos(usual).usage_factor, 1):
            yield Drawback(Rank.COSTS_MORE, f"charges {site.qos(name).usage_factor:g} times over with the QOS {name}")
        if purpose := other_purpose(name, job.interactive):
            yield Drawback(Rank.OTHER_PURPOSE, f"has the QOS {name} for {purpose}, by its name")


def drawbacks(partition: Partition, nodes: Sequence[Node], job: Job, site: Site) -> Iterator[Drawback]:
    """Lists what makes the partition a last resort for a job that would run on one of `nodes`."""
    yield from _of_qos(partition, job, site)
    wants_whole_nodes = any(word.startswith("--exclusive") for word in job.native)
    if gives_whole_nodes(partition, site) and not wants_whole_nodes and (given := _whole_node(nodes, job)):
        yield Drawback(Rank.COSTS_MORE, f"gives the job a whole node: {given}")
    has_gpus = is_named_for_gpus(partition.name) or any(node.gpus for node in nodes)
    if not job.gpu and has_gpus and not partition.is_default:
        yield Drawback(Rank.HAS_GPUS, "is kept for jobs that need GPUs")
    if not job.spot and is_preemptible(partition, nodes, job, site):
        yield Drawback(Rank.PREEMPTIBLE, "may preempt its jobs, and only one with --retries is then started again")
    # Many small clusters have just the partition `debug` of Slurm's example.
    purpose = other_purpose(f"{partition.name} {partition.qos or ''}", job.interactive)
    if purpose and len(site.partitions) > 1:
        yield Drawback(Rank.OTHER_PURPOSE, f"is meant for {purpose}, by its name")
    if partition.state != "UP":
        yield Drawback(Rank.DOWN, "is down, so its jobs wait")
