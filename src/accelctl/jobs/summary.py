"""Turns what is known of a job's tasks into one status. Pure."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from accelctl.jobs.store import Record
from accelctl.model.status import FINAL_STATES, Observation, Sighting, State, Status
from accelctl.runner import ranges

Json = Mapping[str, Any]
#: The first of these that any task is in is the array's state.
_PRECEDENCE: tuple[State, ...] = ("running", "unknown", "pending", "failed", "timeout", "cancelled", "succeeded")


class Evidence(NamedTuple):
    #: The records of the tasks that a runner has claimed.
    tasks: Mapping[int, Json]
    stop: Json | None = None
    observation: Observation = Observation()


def sightings_by_task(observation: Observation) -> dict[int | None, Sighting]:
    """Under None is what holds for the tasks that are not listed. A sighting of life beats one of an end."""
    ordered = sorted(observation.sightings, key=lambda each: each.state not in FINAL_STATES)
    return {task: each for each in ordered for task in ((None,) if each.tasks is None else each.tasks)}


def _view(claimed: Json | None, stop: Json | None, sighting: Sighting | None) -> Json:
    if claimed is not None and "state" in claimed:
        return claimed
    is_running = claimed is not None and "interrupted" not in claimed
    if stop and not is_running:
        return {**(claimed or {}), **stop}
    if claimed is not None and not is_running and (sighting is None or sighting.state != "unknown"):
        reason = f"{claimed['interrupted']['reason']}, and it waits to start again"
        if sighting and (sighting.reason or "").startswith(
            ("waiting for stock", "waiting for quota", "waiting for a TPU")
        ):
            reason += f" ({sighting.reason})"
        return {**claimed, "state": "pending", "reason": reason}
    # Only the run directory says how a task ended.
    if sighting is None or sighting.state in FINAL_STATES:
        return {**(claimed or {}), "state": "pending" if claimed is None else "running"}
    if claimed is not None and sighting.state == "pending":
        return {**claimed, "state": "running"}
    return {"host": next(iter(sighting.hosts), None), **(claimed or {}), **sighting._asdict()}


def task_views(tasks: list[int], evidence: Evidence) -> dict[int, Json]:
    """Each task's record, with a `state` whether or not it has ended."""
    seen = sightings_by_task(evidence.observation)
    usual = seen.get(None)
    unclaimed = _view(None, evidence.stop, usual)
    return {
        task: _view(evidence.tasks.get(task), evidence.stop, seen.get(task, usual))
        if task in evidence.tasks or task in seen
        else unclaimed
        for task in tasks
    }


def _array_outcome(views: Mapping[int, Json]) -> dict[str, Any]:
    counts = Counter(view["state"] for view in views.values())
    state = next(each for each in _PRECEDENCE if counts[each])
    if state == "pending" and any("started" in view for view in views.values()):
        state = "running"
    failed = tuple(task for task, view in views.items() if view["state"] in ("failed", "timeout"))
    task, first = next(((task, view) for task, view in views.items() if view["state"] == state), (None, {}))
    reason = first.get("reason")
    if state in ("failed", "timeout"):
        reason = f"{len(failed)} of {len(views)} tasks failed; task {task}: {reason}"
    return {
        "state": state,
        "reason": reason,
        "cause": first.get("cause"),
        "exit_code": first.get("exit_code") if state in FINAL_STATES else None,
        "task_counts": {each: counts[each] for each in _PRECEDENCE if counts[each]},
        "failed_tasks": failed,
    }


def summarise(record: Record, evidence: Evidence, task: int | None = None) -> Status:
    handle = record.handle
    views = task_views(ranges.expand(handle.tasks) if task is None else [task], evidence)
    if handle.tasks and task is None:
        outcome = _array_outcome(views)
    else:
        (view,) = views.values()
        outcome = {key: view.get(key) for key in ("state", "reason", "cause", "exit_code")}

    def values(key: str) -> list[Any]:
        return [view[key] for view in views.values() if view.get(key)]

    return Status(
        id=record.id if task is None else f"{record.id}.{task}",
        name=record.name,
        target=handle.target,
        native_id=",".join(handle.native_ids or evidence.observation.native_ids) or None,
        hosts=tuple(dict.fromkeys([*(host for hosts in values("hosts") for host in hosts), *values("host")])),
        attempts=max(values("attempt"), default=0),
        gpus=tuple(dict.fromkeys(uuid for uuids in values("gpus") for uuid in uuids)),
        command=record.command,
        workdir=record.workdir,
        run_dir=handle.run_dir,
        submitted=record.submitted,
        started=min(values("started"), default=None),
        ended=max(values("ended"), default=None) if outcome["state"] in FINAL_STATES else None,
        cost=None if handle.place.get("hourly") is None else round(sum(values("cost")), 4),
        hourly_cost=handle.place.get("hourly"),
        worst_cost=handle.place.get("worst_cost"),
        **outcome,
    )


def can_succeed(status: Status) -> bool:
    states = status.task_counts or [status.state]
    return not FINAL_STATES.intersection(states) - {"succeeded"}
