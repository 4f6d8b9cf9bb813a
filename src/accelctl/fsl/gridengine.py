"""Completes a job for a Grid Engine site."""

import math
import shlex
from collections.abc import Callable

from accelctl.backends.gridengine.site import parse_complexes
from accelctl.backends.replies import PATIENCE
from accelctl.fsl import cluster, gridengine_options, queues
from accelctl.fsl.classes import Wanted
from accelctl.fsl.cluster import Order
from accelctl.fsl.gridengine_options import Option
from accelctl.fsl.options import is_true
from accelctl.model.errors import BadInput, Unsatisfiable
from accelctl.model.job import Job, NativeDependency
from accelctl.placement.gridengine import gpu_share
from accelctl.runner import commands

#: A resource map grants names such as `gpu0 v100_1` or UUIDs; any other resource gives its amount, such as `2.000000`.
#: The job's preparation keeps `accelctl_gpus` as its devices.
_SET_VISIBLE = """accelctl_granted=$(printf '%s\\n' "$SGE_HGR_{0}" | tr ' ,' '\\n\\n' | sed -nE -e '/^[0-9]+[.]/d' \\
    -e '/^(GPU|MIG)-.{{8}}/{{p;d;}}' -e 's/^(.*[^0-9])?([0-9]+)$/\\2/p' | paste -sd, -)
if [ -n "$accelctl_granted" ]; then
    accelctl_gpus=$accelctl_granted
    export CUDA_VISIBLE_DEVICES=$accelctl_gpus GPU_DEVICE_ORDINAL=$accelctl_gpus
fi"""


def _gpu_amount(gpus: Wanted, slots: int) -> str:
    """Most sites' consumables count for each slot, so `gpu=2` with two slots would book four cards."""
    listing = commands.run_all([["qconf", "-sc"]], PATIENCE)[0]["out"] if slots > 1 else ""
    counter = next((each for each in parse_complexes(listing).values() if gpus.resource in each[:2]), None)
    share = gpu_share(gpus.number, slots, counter) if counter else str(gpus.number)
    if share is None:
        raise Unsatisfiable(f"the site gives whole GPUs to each slot, so {slots} slots cannot share {gpus.number}.")
    return share


def _requests(order: Order, slots: int) -> list[str]:
    config, options, gpus, _, _ = order
    requests = []
    if gpus:
        if gpus.classes and gpus.rules.get("class_resource"):
            requests.append(f"{gpus.rules['class_resource']}={'|'.join(gpus.class_resources)}")
        elif options.coprocessor_class:
            raise Unsatisfiable(f"fsl_sub.yml gives {gpus.name} no class_resource, so a class cannot be asked for.")
        requests.append(f"{gpus.resource}={_gpu_amount(gpus, slots)}")
    if options.jobram and config.rules["notify_ram_usage"]:
        share = math.ceil(options.jobram / slots) if config.rules["thread_ram_divide"] else options.jobram
        requests += [f"{name}={share}G" for name in config.rules["ram_resources"]]
    return [*requests, *options.resource]


def _time_limit(order: Order) -> int | None:
    config, options, _, choice, environ = order
    if options.jobtime and cluster.passes_time(config, environ):
        return options.jobtime * 60
    if not config.rules["set_hard_time"] or is_true(environ.get("FSLSUB_NOTIMELIMIT")):
        return None
    # With more than the shortest limit, the job could not start in that queue.
    return min((int(queue["time"] * 60) for queue in choice.described), default=None) or None


def _manners(order: Order, slots: int) -> list[Option]:
    """Binding, priority and mail."""
    rules, options, gpus = order.config.rules, order.options, order.gpus
    found: list[Option] = []
    if rules["affinity_type"] and not (gpus and gpus.rules.get("no_binding", True)):
        found.append(("-binding", f"{rules['affinity_type']}:{slots}"))
    if options.priority is not None and rules["job_priorities"]:
        least, most = rules["min_priority"], rules["max_priority"]
        if not (least is None or most is None or least <= options.priority <= most):
            raise BadInput(f"-p must be from {least} to {most}.")
        found.append(("-p", str(options.priority)))
    if events := cluster.mail_events(order):
        found += [("-m", ",".join(events)), ("-M", cluster.mail_address(options))]
    return found


def _site_options(order: Order) -> list[Option]:
    parallel_env = queues.parallel_env(order.config, order.options, order.gpus, order.choice.slots)
    slots = order.choice.slots if parallel_env else 1
    found: list[Option] = [("-pe", parallel_env, str(slots)), ("-R", "y")] if parallel_env else []
    return [*found, *(("-l", each) for each in _requests(order, slots)), *_manners(order, slots)]


def _holds(order: Order, is_verbatim: bool) -> tuple[NativeDependency, ...]:
    """Grid Engine has no hold that needs success, so only a job that accelctl places can have one."""
    ids = cluster.held_ids(order.options.jobhold)
    is_strict = not is_verbatim and is_true(order.environ.get("FSLSUB_STRICTDEPS"))
    if is_strict and not all(map(str.isdecimal, ids)):
        raise BadInput("with FSLSUB_STRICTDEPS, -j takes only ids, since a job's success is looked up by its id.")
    return cluster.holds(order, ids, "ok" if is_strict else "any")


def complete(job: Job, order: Order, warn: Callable[[str], None]) -> Job:
    _, options, gpus, choice, environ = order
    job = job._replace(
        queue=",".join(choice.names) or None,
        cpus=choice.slots,
        memory_mb=options.jobram and options.jobram * 1024,
        time_limit=_time_limit(order),
        account=options.project,
        after_native=_holds(order, job.verbatim),
    )
    if gpus and gpus.rules.get("set_visible") and gpus.resource.isidentifier():
        job = job._replace(setup=(_SET_VISIBLE.format(gpus.resource),))
    ours: list[Option] = _site_options(order) if job.verbatim else [("-l", each) for each in options.resource]
    if options.parallel_env and not job.verbatim:
        ours.append(("-pe", options.parallel_env, str(choice.slots)))
    for extras in map(gridengine_options.parse, cluster.extra_words(options, environ)):
        subjects = set(map(gridengine_options.subject, extras))
        if gpus and f"-l{gpus.rules.get('class_resource')}" in subjects:
            warn("an extra option replaces the request that chooses the coprocessor's class")
        ours = [*(each for each in ours if gridengine_options.subject(each) not in subjects), *extras]
    if any("h_rt=" in each[-1] for each in ours):
        job = job._replace(time_limit=None)
    job = gridengine_options.absorb(job, ours, environ)
    # With no queues in fsl_sub.yml they are read as --native is, which splits them again.
    return job if job.verbatim or not job.native else job._replace(native=(shlex.join(job.native),))
