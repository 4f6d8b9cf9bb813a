"""Decides where a cloud job runs, what it can cost and what guards it. Pure."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from accelctl.backends.base import runner_spec
from accelctl.backends.google import job_requests, placement, prices, rentals
from accelctl.backends.google.job_requests import WATCHER_SLACK, Common
from accelctl.backends.google.placement import Rental, Span
from accelctl.backends.google.prices import Prices
from accelctl.backends.google.project import Project
from accelctl.google import batch_requests, tpu_catalogue, tpu_requests
from accelctl.google.config import GcloudConfig
from accelctl.hardware import fit
from accelctl.hardware.catalogue import Catalogue
from accelctl.model.errors import BadInput
from accelctl.model.job import Job
from accelctl.model.plan import Cost, Handle, Parent, Plan, Rejection, refusal
from accelctl.model.units import format_duration, format_money
from accelctl.runner.cloud.bucket import Bucket
from accelctl.runner.spec import CloudSpec
from accelctl.settings.cloud import CloudSettings

#: A preempted machine has 30 seconds, of which the last save needs some.
_GRACE = 15.0
_USUAL_TIME, _USUAL_DISK_GB, _LEAST_DISK_GB, _MOST_DISK_GB = 3600, 100, 40, 65536
#: Batch takes a job of 1 MB, and the watcher's holds a request for each zone.
_MOST_PLACES = 16
#: A job that could cost more dollars than this, with no cap at all, is told of the setting.
_DEAR = 100
#: No region has all of these, and Google says which it lacks.
_ZONE_LETTERS = "bacdf"
_WORDS = {"standard": "on demand", "spot": "Spot", "flex_start": "flex-start"}


class Market(NamedTuple):
    """A target, as far as it can be known without asking Google."""

    target: str
    project: Project
    settings: CloudSettings
    config: GcloudConfig
    catalogue: Catalogue


def _refuse_what_cannot_be_honoured(job: Job) -> None:
    problems = {
        "a job has GPUs or a TPU, not both.": job.tpu and job.gpu,
        "--slices needs --tpu.": job.slices > 1 and not job.tpu,
        "a TPU's type says how many workers it has and how large they are, so it takes no --nodes, --cpus or --mem.": (
            job.tpu and (job.nodes > 1 or job.cpus or job.memory_mb)
        ),
        "on Google Cloud each task of an array has one VM, so an array takes no --tpu or --nodes.": (
            job.array and (job.tpu or job.nodes > 1)
        ),
        "a shell needs a machine that Google itself deletes in time, which a TPU is not. "
        "Use `accelctl tpu create NAME`, and then --on tpu:NAME.": job.interactive and job.tpu,
        "--spot and --flex-start are two ways to rent. Choose one.": job.spot and job.flex_start,
        "Batch starts a task again at most 10 times, so --retries can be no more.": (
            job.retries > batch_requests.MOST_RETRIES and not job.tpu
        ),
        "Batch runs a job on at most 1,000 nodes.": job.nodes > batch_requests.MOST_IN_A_GANG,
        "Google's machines have no module system. Use --stack or --setup.": job.modules or job.toolkit,
        "a cloud job cannot read or write this machine's files as it runs.": job.task_file or job.log_paths,
    }
    for problem, applies in problems.items():
        if applies:
            raise BadInput(problem)


def _time_held(job: Job, span: Span, parents: Sequence[Parent], market: Market, now: float) -> int:
    """The longest that its parents can hold it back: until their deadlines, or for as long as a watcher can last."""
    if not parents:
        return 0
    for parent in parents:
        fix = f"Use `accelctl wait {parent.id}` first."
        if job.interactive:
            raise BadInput(f"a shell starts at once, so it cannot wait for {parent.id}. {fix}")
        if parent.handle.root != market.project.root:
            raise BadInput(f"{parent.id} is in another bucket, which this job's watcher cannot read. {fix}")
    last = max(parent.handle.place["limits"]["deadline"] for parent in parents)
    # A TPU's watcher has the job itself to see through as well.
    room = batch_requests.LONGEST_RUN - WATCHER_SLACK - (market.settings.max_wait + span.billed if job.tpu else 0)
    return max(min(math.ceil(max(last - now, 0)) + market.settings.setup_time, room), 1)


def _disk_gb(job: Job, settings: CloudSettings) -> int:
    size = job.disk_gb or math.ceil((settings.disk or 0) / 1024) or _USUAL_DISK_GB
    least = rentals.TPU_DISK_GB if job.tpu else _LEAST_DISK_GB
    if not least <= size <= _MOST_DISK_GB:
        raise BadInput(f"--disk must be from {least}G, which the system itself needs, to {_MOST_DISK_GB // 1024}T.")
    return size


def _longest_life(job: Job, span: Span, settings: CloudSettings) -> int:
    """Once nothing holds it back. How long an array takes depends on quota, so there Batch's limits stand."""
    longest = tpu_requests.LONGEST_FLEX_START if job.flex_start else batch_requests.LONGEST_RUN
    if job.tpu:
        longest = min(longest, batch_requests.LONGEST_RUN - WATCHER_SLACK - settings.max_wait)
    if span.billed > longest:
        raise BadInput(
            f"with all its attempts this job could go on for {format_duration(span.billed)}, and Google keeps watch "
            f"for {format_duration(max(longest, 0))} at most. Shorten --time."
        )
    return batch_requests.LONGEST_WAIT + longest if job.array else settings.max_wait + span.billed


def _candidates(market: Market, job: Job, disk_gb: int) -> tuple[list[Rental], list[Rejection]]:
    if job.tpu:
        shape = tpu_catalogue.by_type(job.tpu)
        if not shape.generation.api_type:
            raise BadInput(f"queued resources have no {shape.generation.name}, so jobs cannot use it yet.")
        return rentals.of_tpus(job, shape, market.settings, disk_gb), []
    every = list(rentals.machine_types(market.catalogue))
    wish = fit.resolve(job.gpu, market.catalogue, (each.card for each in every if each.card)) if job.gpu else None
    fitting, rejected = placement.fitting_machines(every, job, wish)
    if not fitting:
        raise refusal(market.target, rejected)
    preferred = [each for each in fitting if job.gpu and each.card and fit.is_preferred(each.card, job.gpu)]
    return rentals.of_vms(job, preferred or fitting, market.settings, disk_gb), rejected


def _guards(job: Job, span: Span, settings: CloudSettings) -> tuple[str, ...]:
    """Those that hold with no client."""
    limit, wait = format_duration(span.budget), format_duration(settings.max_wait)
    runner_limit = f"our runner ends the command after {limit}" + (" in all attempts" if job.retries else "")
    if job.interactive:
        return runner_limit, f"Google deletes the VM {format_duration(span.billed)} after it starts"
    if not job.tpu:
        each_try = format_duration(job_requests.longest_try(job, span))
        batch = f"Batch ends a task after {each_try} on a VM, and deletes its VMs"
        return runner_limit, batch, *([f"it does not start after waiting for {wait}"] if not job.array else [])
    google = (
        f"Google takes the TPU back after {format_duration((job.time_limit or 0) + span.overhead)}"
        if job.flex_start
        else "Google puts no deadline on the TPU: if the watcher is lost for good, only `accelctl cloud sweep` ends it"
    )
    watcher = "a watcher, which Batch restarts, deletes the TPU when the job ends, hangs or runs out of time"
    return runner_limit, watcher, f"the request expires after waiting for {wait}", google


def _requests(common: Common, chosen: Sequence[Rental], lifetime: int) -> list[dict[str, Any]]:
    job = common.job
    if job.tpu:
        watcher = job_requests.tpu_watcher(common, tpu_catalogue.by_type(job.tpu), chosen, lifetime)
        return [{"place": common.settings.region, **watcher._asdict()}]
    if not job.interactive:
        return [
            {"place": each.place, **job_requests.batch_job(common, each, at)._asdict()}
            for at, each in enumerate(chosen)
        ]
    return [
        {
            "place": zone,
            "script": common.script("cloud-agent", kind="shell", hourly=each.hourly, awaits_driver=True),
            **job_requests.shell_vm(common, each, zone)._asdict(),
        }
        for each in chosen
        for zone in each.zones or [f"{each.place}-{letter}" for letter in _ZONE_LETTERS]
    ]


def _spec(job: Job, kind: str, settings: CloudSettings, now: float, held: int, lifetime: int) -> CloudSpec:
    workers = tpu_catalogue.by_type(job.tpu).workers * job.slices if job.tpu else job.nodes
    limits = {key: getattr(settings, key) for key in ("setup_time", "save_every", "save_grace", "max_silence")}
    limits.update(
        kind=kind, expires=now + (lifetime if job.array else held + settings.max_wait), deadline=now + lifetime
    )
    usual = cast(CloudSpec, runner_spec(job._replace(nodes=workers), (), _GRACE))
    return {
        **usual,
        "spot": job.spot,
        "name": job.name,
        "outputs": list(job.outputs),
        "submitted": now,
        "cloud": limits,
    }


def plan(market: Market, job: Job, token: str, run: Bucket, now: float, parents: Sequence[Parent] = ()) -> Plan:
    _refuse_what_cannot_be_honoured(job)
    settings = market.settings
    limit = job.time_limit or _USUAL_TIME
    warnings = [] if job.time_limit else ["a cloud job always has a time limit; with no --time it is 1h"]
    job, disk_gb, span = (
        job._replace(time_limit=limit),
        _disk_gb(job, settings),
        placement.span_of(job, limit, settings),
    )
    held = _time_held(job, span, parents, market, now)
    lifetime = held + _longest_life(job, span, settings)
    candidates, rejected = _candidates(market, job, disk_gb)
    rentals.check_grants(market.target, job, settings, candidates)
    watching = Prices(settings.prices).of_watcher(settings.region)
    watched = lifetime if job.tpu else held
    besides = watching * (watched + WATCHER_SLACK) / 3600 if watched else 0
    worst = {each: placement.worst_case(job, span, each, besides) for each in candidates}
    cap = (settings.max_cost, "the setting max_cost") if job.max_cost is None else (job.max_cost, "--max-cost")
    chosen, dearer = placement.cheapest(market.target, candidates, worst, *cap)
    chosen, best = chosen[:_MOST_PLACES], chosen[0]
    if best.hourly is None:
        warnings.append(f"the price of {best.what} is not known; give it under [targets.{market.target}.prices]")
    kind = "tpu" if job.tpu else "shell" if job.interactive else "batch"
    spec = _spec(job, kind, settings, now, held, lifetime)
    common = Common(job, token, market.project, settings, market.config, run, spec, span, disk_gb, parents)
    requests = _requests(common, chosen, lifetime)
    at_once = min((job.array and job.array.limit) or math.inf, placement.machines_of(job))
    hourly = None if best.hourly is None else round(best.hourly * at_once + watching * bool(job.tpu), 4)
    highest = None if best.hourly is None else max(worst[each] or 0 for each in chosen)
    if cap[0] is None and highest and highest > _DEAR:
        warnings.append(
            f"it could cost {format_money(highest)}, and nothing caps it; "
            f"max_cost under [targets.{market.target}] refuses dearer jobs than you mean to run"
        )
    if not job.outputs:
        warnings.append("it names no --output, so every file that it makes is gone with its machine")
    place = {
        "kind": kind,
        "what": best.what,
        "project": market.project.id,
        "places": [each["place"] for each in requests],
        "zones": [each.place for each in chosen] if job.tpu else [],
        "limits": {**spec["cloud"], "grace": _GRACE},
        "watcher_region": settings.region if held and not job.tpu else None,
        "hourly": hourly,
        "worst_cost": highest,
    }
    spec = {**spec, "place": place}
    # The requests stay on this machine: the job can write to the bucket, and we would send them with the user's rights.
    moves = {"moves": requests[1:]} if kind == "batch" else {}
    if place["watcher_region"]:
        first = job_requests.batch_watcher(common, job_requests.request_in(requests[0]), best.place, held)
        requests = [{"place": settings.region, **first._asdict()}]
    handle = Handle(market.target, "google", token, run.url, job.tasks, {**place, **moves})
    where = " or else ".join(dict.fromkeys(each.place for each in chosen))
    terms = _WORDS[best.capacity] + (", under a grant" if best.is_granted else "")
    choice = (f"{job.nodes} nodes of " if job.nodes > 1 else "") + f"{best.what}, {terms}, in {where}"
    holding = [f"a watcher holds it back for the jobs before it, for at most {format_duration(held)}"] if held else []
    return Plan(
        handle,
        choice,
        True,
        spec,
        (*rejected, *dearer),
        tuple(warnings),
        cards=(best.machine.card,) if best.machine and best.machine.card else (),
        requests=tuple(requests),
        can_move=bool(moves.get("moves")),
        cost=Cost(hourly, highest, prices.table()["date"], (*_guards(job, span, settings), *holding)),
    )
