"""Says why a job waits, or how it ended."""

import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from accelctl.backends.base import Backend
from accelctl.jobs import alternatives, endings, gpu_use, planning
from accelctl.jobs.client import Client
from accelctl.jobs.stack import checks
from accelctl.jobs.store import asked_by
from accelctl.jobs.tracked import Tracked
from accelctl.jobs.watcher import watch
from accelctl.model.errors import BadInput, Error, Unsatisfiable
from accelctl.model.finding import Finding
from accelctl.model.job import Job, Reference
from accelctl.model.plan import Inspection, Plan
from accelctl.model.status import Status
from accelctl.runner import logs, ranges, rundir
from accelctl.slurm_syntax import reasons
from accelctl.stack.snapshot import Snapshot

_SHOWN_LINES = 10
_MOST_VARIANTS = 200
#: With these, another request could do better.
_HINDRANCES = frozenset(
    {"waiting-for-resources", "waiting-for-turn", "over-time-limit", "nothing-fits", "over-job-limit"}
    | {"nodes-down", "partition-down", "reserved", "starting"}
)


class Answer(NamedTuple):
    status: Status
    findings: list[Finding]
    #: The end of what it printed, for one that did not succeed.
    log_tail: str = ""


def _plan(backend: Backend, job: Job, token: str) -> Plan | None:
    try:
        return planning.draft(backend, planning.with_defaults(backend, job), (), token)
    except (Unsatisfiable, BadInput):
        return None


def _with_suggestion(findings: list[Finding], backend: Backend, asked: Job, token: str = "") -> list[Finding]:
    """With our job's own `token`, it is not counted as being ahead of the request that would replace it."""
    first, plan = findings[0], _plan(backend, asked, token)
    if first.code == "nodes-down" and plan and plan.in_service:
        # Slurm also says this of nodes that are only busy, as for a job with several partitions.
        findings = [reasons.explain("Resources", "")._replace(evidence=first.evidence), *findings[1:]]
    if plan and plan.starts_now:
        return findings  # what looks free is being kept for others, so it would be no freer for another request
    variants = islice(alternatives.variants(asked, backend.offers() if asked.gpu else ()), _MOST_VARIANTS)
    other = next((each for each in variants if (plan := _plan(backend, each, token)) and plan.starts_now), None)
    if other is None:
        return findings
    flags = f"--on {backend.target.name} {alternatives.as_flags(other)}".strip()
    message = f"Going by what is free, this would start now in its place: {flags}"
    return [*findings, Finding("could-start-now", "info", message, f"accelctl submit {flags} -- CMD")]


def _last_lines(text: str) -> list[str]:
    # A progress bar redraws its line after a carriage return.
    lines = [line.rstrip().rpartition("\r")[2][:300] for line in text.split("\n") if line.strip()]
    return lines[-_SHOWN_LINES:]


def _ended(backend: Backend, status: Status, log_paths: list[str], seen: Snapshot | None = None) -> Answer:
    tails = []
    with suppress(Error):  # the cause is worth having without them
        tails = [] if status.state == "succeeded" else backend.host.call(logs.tails, log_paths)
    finding = endings.explain(status, [line for tail in tails for line in _last_lines(tail)])
    log = "\n".join(tails)
    has_failed = status.state in ("failed", "timeout")
    return Answer(status, checks.with_causes([finding], log, seen) if has_failed else [finding], log)


def _under_way(status: Status) -> Finding:
    if status.state == "unknown":
        return Finding("unreachable", "warning", f"Nothing can be learnt of {status.id} now: {status.reason}")
    if status.state == "running":
        where = f" on {', '.join(status.hosts)}" if status.hosts else ""
        return Finding(
            "running", "info", f"{status.id} is running{where}" + (f": {status.reason}." if status.reason else ".")
        )
    reason = status.reason or "about to start"
    code = "waiting-for-parent" if re.match(r"waiting for j[0-9]", reason) else "waiting-for-resources"
    code = "waiting-for-tasks" if "other tasks" in reason else code if status.reason else "starting"
    return Finding(code, "info", f"{status.id} is {reason.removeprefix('it ')}. Waiting will help.")


def _inspect(client: Client, job: Tracked, task: int | None) -> Inspection | None:
    handle = job.record.handle
    backend = client.backend_of(handle)
    native_id = job.claimed.get(ranges.SOLE_TASK if task is None else task, {}).get("allocation")
    with suppress(Error):
        for each in [native_id] if native_id else handle.native_ids:
            found = backend.inspect(each, handle)
            if found and (native_id or found.status.state == "pending"):
                return found
    return None


def _of_live(client: Client, job: Tracked, status: Status, task: int | None) -> Answer:
    if status.state != "pending":
        return Answer(status, [_under_way(status)])
    found = _inspect(client, job, task)
    findings = list(found.findings) if found and found.findings else [_under_way(status)]
    if job.record.after and findings[0].code == "waiting-for-parent":
        ours = ", ".join(str(each.on) for each in job.record.after)
        findings[0] = findings[0]._replace(evidence=(f"It comes after {ours}", *findings[0].evidence))
    if findings[0].code in _HINDRANCES:
        with suppress(Error):  # the target may have left the settings
            handle = job.record.handle
            findings = _with_suggestion(findings, client.open_one(handle.target), asked_by(job.record), handle.token)
    return Answer(status, findings)


def _of_ended(client: Client, job: Tracked, status: Status, task: int | None) -> Answer:
    handle = job.record.handle
    if task is None:
        task = next(iter(status.failed_tasks), job.tasks[0])
    if status.state == "failed" and (found := _inspect(client, job, task)) and "memory" in (found.status.reason or ""):
        status = status._replace(reason=f"{found.status.reason} ({status.reason})")
    paths = [rundir.task_file(handle.run_dir, task, kind) for kind in rundir.LOG_KINDS]
    return _ended(client.backend_of(handle), status, paths, checks.seen_at_start(client, handle))


def _of_ours(client: Client, reference: Reference) -> Answer:
    job = watch(client, [reference], by_task=True).look()[reference.job]
    status = job.status(reference.task)
    answer = (_of_ended if status.finished else _of_live)(client, job, status, reference.task)
    with suppress(Error):
        if unused := [each for each in gpu_use.read(client, job, reference.task) if each.unused]:
            message = f"It held {len(unused)} GPU(s) that it never used."
            if not status.finished:
                message = f"It holds {len(unused)} GPU(s) that it has not used so far."
            evidence = tuple(f"{each.name} {each.uuid} on {each.host}" for each in unused)
            answer.findings.append(
                Finding("gpu-unused", "warning", message, "ask for fewer, or see `accelctl doctor`", evidence=evidence)
            )
    return answer


def _of_foreign(client: Client, target: str, native_id: str) -> Answer:
    backend = client.open_one(target)
    found = backend.inspect(native_id)
    if found is None:
        raise BadInput(
            f"{backend.target.name} knows no job {native_id}. A scheduler forgets jobs some minutes after they end."
        )
    if found.status.finished:
        return _ended(backend, found.status, list(found.log_paths))
    findings = list(found.findings) or [_under_way(found.status)]
    if found.asked and findings[0].code in _HINDRANCES:
        findings = _with_suggestion(findings, backend, found.asked)
    return Answer(found.status, findings)


def why(client: Client, text: str) -> Answer:
    """`text` is one of our ids, or TARGET:NUMBER for any job in that scheduler."""
    target, colon, native_id = text.strip().rpartition(":")
    if not colon:
        return _of_ours(client, client.resolve(text))
    ours = client.store.numbered(native_id) if native_id.isdecimal() else None
    # A runner's own record says more than the scheduler does.
    if ours and client.store.get(ours).handle.target == client.settings.target(target).name:
        return _of_ours(client, Reference(ours))
    return _of_foreign(client, target, native_id)
