"""Lists the pairs of a partition and a QOS by which a job could run, and what speaks against each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelctl.model.errors import UnknownName
from accelctl.model.job import Job
from accelctl.model.plan import Rejection
from accelctl.model.units import format_size
from accelctl.placement import slurm_partitions
from accelctl.placement.drawbacks import Drawback, Rank
from accelctl.placement.slurm_allocation import allocated
from accelctl.placement.slurm_drawbacks import drawbacks
from accelctl.placement.slurm_limits import Obstacle
from accelctl.placement.slurm_nodes import Candidate, holds_memory
from accelctl.placement.slurm_site import Site
from accelctl.slurm_syntax.site import Partition

_MOST_OTHER_QOS = 4


class Route(NamedTuple):
    partition: Partition
    #: A QOS to name in place of the user's default.
    qos: str | None
    #: Its nodes that fit the job.
    nodes: Sequence[Candidate]
    obstacle: Obstacle | None
    drawbacks: tuple[Drawback, ...]
    rank: Rank


def _requested(job: Job, site: Site) -> list[Partition]:
    if not job.queue:
        reserved = site.reservation and site.reservation[1]
        return [each for each in site.partitions if each.name == reserved] or list(site.partitions)
    by_name = {partition.name: partition for partition in site.partitions}
    names = job.queue.split(",")
    for name in names:
        if name not in by_name:
            raise UnknownName("partition", name, by_name)
    return [by_name[name] for name in names]


def _sole_type(nodes: Sequence[Candidate]) -> str:
    """The GRES type of all the fitting cards, or nothing if they differ."""
    types = {offer.card.label for each in nodes for offer in each.fit}
    return types.pop() if len(types) == 1 else ""


def _routes_in(partition: Partition, nodes: Sequence[Candidate], job: Job, site: Site) -> Iterator[Route]:
    gpu_type, plain_nodes = _sole_type(nodes), [each.node for each in nodes]

    def route(qos: str | None) -> Route:
        asking = job._replace(qos=qos or job.qos)
        found = tuple(drawbacks(partition, plain_nodes, asking, site))
        rank = max((each.rank for each in found), default=Rank.NONE)
        held = allocated(asking, partition, plain_nodes, site)
        return Route(partition, qos, nodes, slurm_partitions.obstacle(partition, held, site, gpu_type), found, rank)

    usual = route(None)
    yield usual
    others = [each for each in map(route, slurm_partitions.other_qos(partition, job, site)) if not each.obstacle]
    # Another QOS is a way in, never a way to do better than the user's default does.
    least = Rank.NONE if usual.obstacle or usual.rank == Rank.UNSEEN_QOS else usual.rank
    for each in sorted(others, key=lambda each: each.rank)[:_MOST_OTHER_QOS]:
        yield each._replace(rank=max(each.rank, least))


def route_taken(name: str, job: Job, site: Site) -> Route | None:
    """Judges a partition to which the site itself has sent a job. None if it cannot be seen."""
    partition = next((each for each in site.partitions if each.name == name), None)
    nodes = [Candidate(node) for node in site.nodes if name in node.partitions and (node.gpus or not job.gpu)]
    return partition and next(_routes_in(partition, nodes, job, site))


def _why_no_route(partition: Partition, fitting: int, holding: int, job: Job, site: Site) -> str | None:
    if not fitting:
        return "has no node that fits"
    if not holding:
        return f"allows only {format_size(partition.max_memory_per_cpu_mb or 0)} of memory for each CPU"
    if not job.queue and (reason := slurm_partitions.only_when_named(partition, site)):
        return f"{reason}, so it is used only with --queue {partition.name}"
    if holding < job.nodes:
        return f"has only {holding} node(s) that fit, and the job asks for {job.nodes}"
    return None


def find_routes(job: Job, site: Site, candidates: Sequence[Candidate]) -> tuple[list[Route], list[Rejection]]:
    """Also says why the partitions that have no route are out of the question."""
    members: dict[str, list[Candidate]] = {}
    for each in candidates:
        for name in () if each.rejection else each.node.partitions:
            members.setdefault(name, []).append(each)
    routes: list[Route] = []
    rejected = []
    for partition in _requested(job, site):
        fitting = members.get(partition.name, [])
        holding = [each for each in fitting if holds_memory(each.node, partition, job)]
        reason = _why_no_route(partition, len(fitting), len(holding), job, site)
        if not reason:
            routes += _routes_in(partition, holding, job, site)
        elif fitting or job.queue:
            rejected.append(Rejection(f"partition {partition.name}", reason))
    return routes, rejected
