"""The little that is left to decide when a site's fsl_sub.yml has chosen the partitions.

Slurm's GRES takes one type, so a choice of several becomes an untyped request that is kept off the other nodes.
"""

from accelctl.backends.slurm.placement.choice import Placement
from accelctl.backends.slurm.placement.gres_types import TypeChoice, type_choices
from accelctl.backends.slurm.placement.slurm_nodes import Candidate
from accelctl.backends.slurm.syntax.site import Node
from accelctl.model.gpu import GpuRequest, Offer
from accelctl.model.job import Job
from accelctl.model.plan import Form, Rejection, refusal

ANY = GpuRequest().names


def _candidate(node: Node, offers: tuple[Offer, ...], request: GpuRequest) -> Candidate:
    """A name is a GRES type or, where a node has one kind of card, a feature."""
    names = {name.lower() for name in request.names}
    by_feature = len(offers) == 1 and names.intersection(map(str.lower, node.features))
    fit = tuple(each for each in offers if request.names == ANY or by_feature or each.card.label.lower() in names)
    return Candidate(node, fit, tuple(each for each in offers if each not in fit))


def place(target: str, job: Job, nodes: tuple[Node, ...], offers: dict[str, tuple[Offer, ...]]) -> Placement:
    """For a job that takes any GPU, or none, the nodes may be left out."""
    partitions, request = tuple(job.queue.split(",")) if job.queue else (), job.gpu
    where = " or ".join(partitions) or "the default partition"
    gres = request and f"gpu:{request.number}"
    form = Form("", (), f"in {where}, as fsl_sub.yml says", queues=partitions)
    if not (request and nodes):
        return Placement(partitions, gres, (), form)
    members = [
        node for node in nodes if node.gpus and (not partitions or set(partitions).intersection(node.partitions))
    ]
    if ANY[0] in request.names and not any(_candidate(node, offers[node.name], request).fit for node in members):
        # The names were only to keep it off other cards, and the nodes go by none of them.
        request = request._replace(names=ANY)
    candidates = [_candidate(node, offers[node.name], request) for node in members]
    fitting = [each for each in candidates if sum(offer.total for offer in each.fit) >= request.number]
    choices = [TypeChoice("", fitting)] if request.names == ANY else type_choices(fitting, job, request)
    if not choices or not choices[0].nodes:
        there = ", ".join(sorted({each.type or "untyped" for node in members for each in node.gpus})) or "none"
        named = [name for name in request.names if name not in ANY] or ANY
        reason = f"no node has {request.number} x {' or '.join(named)} (its GPUs: {there})"
        raise refusal(target, [Rejection(where, reason)])
    kind, taken, warnings = choices[0]
    cards = tuple(dict.fromkeys(offer.card for each in taken for offer in each.fit))
    form = form._replace(warnings=warnings, cards=cards)
    if kind:
        return Placement(partitions, f"gpu:{kind}:{request.number}", (), form)
    chosen = {each.node.name for each in taken}
    excluded = tuple(each.node.name for each in candidates if each.unfit and each.node.name not in chosen)
    return Placement(partitions, gres, excluded, form)
