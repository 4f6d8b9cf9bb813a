"""The little that is left to decide when a site's fsl_sub.yml has chosen the partitions.

Slurm's GRES takes one type, so a choice of several becomes an untyped request that is kept off the other nodes.
"""

from collections.abc import Sequence

from accelctl.backends.slurm.placement.choice import Placement
from accelctl.backends.slurm.placement.gres_types import TypeChoice, type_choices
from accelctl.backends.slurm.placement.slurm_nodes import Candidate
from accelctl.backends.slurm.syntax.site import Node
from accelctl.model.gpu import GpuRequest, Offer
from accelctl.model.job import Job
from accelctl.model.plan import Rejection, refusal

ANY = GpuRequest().names


def _candidate(node: Node, offers: tuple[Offer, ...], need: GpuRequest) -> Candidate:
    """A name is a GRES type or, where a node has one kind of card, a feature."""
    names = {name.lower() for name in need.names}
    by_feature = len(offers) == 1 and names.intersection(map(str.lower, node.features))
    fit = tuple(each for each in offers if need.names == ANY or by_feature or each.card.label.lower() in names)
    return Candidate(node, fit, tuple(each for each in offers if each not in fit))


def place(target: str, job: Job, nodes: tuple[Node, ...], offers: dict[str, tuple[Offer, ...]]) -> Placement:
    """For a job that takes any GPU, or none, the nodes may be left out."""
    partitions, need = tuple(job.queue.split(",")) if job.queue else (), job.gpu
    where = " or ".join(partitions) or "the default partition"
    gres = need and f"gpu:{need.number}"
    placed = Placement(partitions, gres, (), f"in {where}, as fsl_sub.yml says", queues=partitions)
    if not (need and nodes):
        return placed
    members = [
        node for node in nodes if node.gpus and (not partitions or set(partitions).intersection(node.partitions))
    ]
    if ANY[0] in need.names and not any(_candidate(node, offers[node.name], need).fit for node in members):
        # The names were only to keep it off other cards, and the nodes go by none of them.
        need = need._replace(names=ANY)
    candidates = [_candidate(node, offers[node.name], need) for node in members]
    fitting: Sequence[Candidate] = [
        each for each in candidates if sum(offer.total for offer in each.fit) >= need.number
    ]
    untyped = TypeChoice("", fitting if need.names == ANY else [])
    choices = [] if need.names == ANY else type_choices(fitting, job, need)
    kind, fitting, warnings = choices[0] if choices else untyped
    if not fitting:
        there = ", ".join(sorted({each.type or "untyped" for node in members for each in node.gpus})) or "none"
        named = [name for name in need.names if name not in ANY] or ANY
        reason = f"no node has {need.number} x {' or '.join(named)} (its GPUs: {there})"
        raise refusal(target, [Rejection(where, reason)])
    chosen = {each.node.name for each in fitting}
    return placed._replace(
        gres=f"gpu:{kind}:{need.number}" if kind else gres,
        excluded=tuple(
            each.node.name for each in candidates if not kind and each.unfit and each.node.name not in chosen
        ),
        warnings=warnings,
        cards=tuple(dict.fromkeys(offer.card for each in fitting for offer in each.fit)),
    )
