"""How a job is doing."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from accelctl.runner.rundir import NEVER_RAN

State = Literal["pending", "running", "succeeded", "failed", "cancelled", "timeout", "unknown"]
FINAL_STATES = frozenset({"succeeded", "failed", "cancelled", "timeout"})


class Sighting(NamedTuple):
    """What a queue or scheduler says of some of a job's tasks. The run directory overrules it."""

    #: None for all of them.
    tasks: tuple[int, ...] | None
    state: State
    reason: str | None = None
    hosts: tuple[str, ...] = ()


class Observation(NamedTuple):
    """A backend's answer about one job. A task in none of the sightings has left the backend."""

    sightings: tuple[Sighting, ...] = ()
    native_ids: tuple[str, ...] = ()
    #: False if its submission was cut off halfway.
    whole: bool = True


class Status(NamedTuple):
    """Read it by attribute: later versions add fields. Times are in seconds since 1970."""

    id: str
    name: str
    target: str
    state: State
    native_id: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    hosts: tuple[str, ...] = ()
    #: UUIDs, where accelctl chose the GPUs.
    gpus: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    workdir: str | None = None
    run_dir: str | None = None
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None
    #: For an array: how many tasks are in each state, and which failed or ran out of time.
    task_counts: Mapping[str, int] | None = None
    failed_tasks: tuple[int, ...] = ()
    #: How many times it has been started; for an array, the most of any task.
    attempts: int = 0
    #: For a cloud job, in US dollars at list prices: so far, for each hour that it runs, and at worst.
    cost: float | None = None
    hourly_cost: float | None = None
    worst_cost: float | None = None
    #: A code for the reason, where there is one.
    cause: str | None = None

    @property
    def finished(self) -> bool:
        return self.state in FINAL_STATES


def exit_code_of(status: Status) -> int:
    """What `run`, `shell` and `wait` exit with: zero only for success."""
    if status.state == "succeeded":
        return 0
    return status.exit_code or (NEVER_RAN if status.started is None else 1)


def status_from_json(stored: Mapping[str, Any]) -> Status:
    known: dict[str, Any] = {key: value for key, value in stored.items() if key in Status._fields}
    known.update({key: tuple(value) for key, value in known.items() if isinstance(value, list)})
    return Status(**known)
