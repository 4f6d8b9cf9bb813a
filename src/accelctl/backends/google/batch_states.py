"""What a Batch job's state and events mean. Pure."""

import re
from collections.abc import Sequence

from accelctl.google import batch_requests
from accelctl.google.request import Json
from accelctl.model.finding import Finding
from accelctl.model.status import QueueState
from accelctl.runner.spec import Verdict, WaitCause
from accelctl.runner.task import verdicts

WATCHER_GONE = "its watcher is gone, so nothing will delete its TPU; `accelctl cloud sweep` does"
_EXITS = {
    **dict.fromkeys(batch_requests.LOST, verdicts.failed("node-failed", "its node failed")),
    batch_requests.PREEMPTED: verdicts.failed("preempted", "it was preempted"),
    batch_requests.TIMED_OUT: verdicts.failed("time-limit", "Google ended it at its deadline"),
    verdicts.NEVER_RAN: verdicts.failed(
        "runner-failed",
        "its runner could not start; can its service account use the bucket? `accelctl cloud setup` checks",
    ),
}
_FIXES = {
    "out-of-stock": "wait, allow other regions with --zones, or ask for another GPU",
    "over-quota": "ask for more at https://console.cloud.google.com/iam-admin/quotas, or name other --zones",
}


def _events(holder: Json) -> list[Json]:
    return list(holder.get("status", {}).get("statusEvents", []))


def hindrance(job: Json) -> tuple[WaitCause, str] | None:
    """Returns a cause and Google's words, if stock or quota has held it up since it last ran."""
    for said in (event.get("description", "") for event in reversed(_events(job))):
        if re.search(r"RESOURCE_POOL_EXHAUSTED|does not have enough resources", said):
            return "out-of-stock", said
        if re.search(r"(?i)inadequate quota|quota\b.*exceeded|QUOTA_EXCEEDED", said):
            return "over-quota", said
        if said.rstrip(".").partition(" for job")[0].endswith("to RUNNING"):
            return None
    return None


def why_waiting(job: Json, opening: str = "waiting for") -> QueueState:
    region, found = batch_requests.region_of(job), hindrance(job)
    if found is None:
        return QueueState("pending", f"{opening} a machine in {region}")
    cause, said = found
    if cause == "out-of-stock":
        return QueueState("pending", f"{opening} stock: {region} is out of stock", cause)
    quota = re.search(r"Quota '[^']+' exceeded", said)
    return QueueState(
        "pending", f"{opening} quota: {quota[0] if quota else 'the project has too little'} in {region}", cause
    )


def why_ended(holder: Json) -> Verdict:
    """Says why Batch gave up a job or a task."""
    events = _events(holder)
    said = str(events[-1].get("description", "")) if events else ""
    codes = [event["taskExecution"].get("exitCode") for event in events if "taskExecution" in event]
    named = re.search(r"exit code ([0-9]+)", said)
    code = codes[-1] if codes else int(named[1]) if named else None
    if code is not None:
        return _EXITS.get(code) or verdicts.failed("runner-failed", f"its runner ended with code {code}")
    return verdicts.failed("refused", f"Batch gave it up: {said}" if said else "Batch gave it up")


def of_jobs(jobs: Sequence[Json]) -> QueueState:
    """A job that has been moved has one in each region where it was tried, the latest last."""
    going = [job for job in jobs if batch_requests.state_of(job) in (*batch_requests.WAITING, "RUNNING")]
    if going:
        return why_waiting(going[-1])
    if any(map(batch_requests.is_live, jobs)):
        return QueueState("pending", "waiting for Batch to delete its machines")
    failed = [job for job in jobs if batch_requests.state_of(job) == "FAILED"]
    if failed:
        found = hindrance(failed[-1])
        if found:
            return QueueState("failed", f"Batch gave it up: {found[1]}", "no-capacity")
        return QueueState.of(why_ended(failed[-1]))
    if batch_requests.state_of(jobs[-1]) == "CANCELLED":
        return QueueState.of(verdicts.cancelled("its Batch job was cancelled"))
    return QueueState.of(verdicts.no_result())


def findings(job: Json) -> tuple[Finding, ...]:
    found = hindrance(job)
    if found is None:
        return ()
    message = f"It is {why_waiting(job).reason}."
    return (Finding(found[0], "warning", message, _FIXES[found[0]], evidence=(found[1],)),)
