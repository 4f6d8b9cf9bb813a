"""What every backend does, and the parts that they share."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from accelctl.model.errors import BadInput
from accelctl.model.gpu import Offer
from accelctl.model.job import Job
from accelctl.model.plan import Handle, Inspection, Parent, Plan
from accelctl.model.progress import Warn
from accelctl.model.status import Observation
from accelctl.settings.targets import Target
from accelctl.transport.host import Host

#: The fields of a Job that not every backend can honour, each with what users call it.
OPTIONAL = {
    "queue": "--queue",
    "account": "--account",
    "qos": "--qos",
    "native": "--native",
    "nodes": "--nodes",
    **{field: "--" + field.replace("_", "-") for field in ("tpu", "slices", "zones", "flex_start", "max_cost")},
    "disk_gb": "--disk",
    "service_account": "--service-account",
    "after_native": "a hold on a scheduler's job",
}


class Call(NamedTuple):
    """A command for a backend's host, with changes to the environment there."""

    words: Sequence[str]
    changes: Mapping[str, str | None] = {}


class Backend(Protocol):
    target: Target
    host: Host
    #: Those of `OPTIONAL` that it honours. A job that sets another is refused.
    supports: frozenset[str]
    #: Whether a job gets the submitter's environment without our storing it.
    passes_environment: bool
    #: The first and the longest pause between two calls of `observe`, in seconds.
    query_pauses: tuple[float, float]
    #: How long after its submitter died a job might still reach the queue, in seconds.
    arrival_time: float

    def offers(self) -> list[Offer]: ...

    def with_defaults(self, job: Job) -> Job:
        """Fills in what the job leaves open from the scheduler's own variables and the target's settings."""

    def plan(self, job: Job, parents: Sequence[Parent], token: str) -> Plan:
        """Decides, and changes nothing. The target is read once, in one round trip, however many plans are made."""

    def confirm(self, plan: Plan, always: bool) -> Plan:
        """Asks the scheduler whether it would take the plan: if its visible rules leave a doubt, or `always`."""

    def start(self, plan: Plan, warn: Warn) -> tuple[str, ...]:
        """Queues a job whose run directory exists, and returns its native ids."""

    def attach(self, plan: Plan) -> None:
        """Instead of `start`: runs an interactive job on the user's terminal."""

    def observe(self, handles: Sequence[Handle]) -> Mapping[str, Observation]:
        """By token, in one query. It needs no native id, so it also finds a job whose reply was lost."""

    def cancel(self, jobs: Sequence[tuple[Handle, int | None]]) -> None:
        """Follows the stop file, for whole jobs or single tasks. Idempotent."""

    def join(self, handle: Handle, started: Mapping[str, Any], role: Sequence[str], terminal: bool) -> Call:
        """What starts the runner in a `role` on the first node of a running task, whose record is `started`."""

    def inspect(self, native_id: str, handle: Handle | None = None) -> Inspection | None:
        """None if the scheduler knows no such job. `handle` is given for one of ours."""


class Unscheduled:
    """A part of each backend that has no scheduler to take defaults from, or to ask."""

    def with_defaults(self, job: Job) -> Job:
        return job

    def confirm(self, plan: Plan, always: bool) -> Plan:
        return plan


def run_dir_of(host: Host, token: str) -> str:
    return os.path.join(host.root, "runs", token)


def new_handle(target: Target, host: Host, job: Job, token: str, place: Mapping[str, Any]) -> Handle:
    return Handle(target.name, target.backend, token, run_dir_of(host, token), job.tasks, place, ssh=host.ssh)


def runner_spec(job: Job, parents: Sequence[Parent], grace: float) -> dict[str, Any]:
    """`grace` is how long a job has between SIGTERM and SIGKILL."""
    if job.warning and not job.time_limit:
        raise BadInput("--signal comes before the time limit, so it needs --time.")
    as_they_are = (
        *("command", "lines", "task_file", "shell", "tasks", "workdir", "interactive", "nodes", "memory_mb"),
        *("time_limit", "retries", "retry_on_timeout", "patterned_env", "log_paths"),
    )
    warning = job.warning and job.time_limit and [job.warning.signal, max(job.time_limit - job.warning.lead, 1)]
    return {
        **{field: getattr(job, field) for field in as_they_are},
        "grace": grace,
        "keeps_visible_gpus": job.verbatim or (job.keeps_gpus and not job.gpu),
        "warning": warning,
        "secret_names": [name for name, _ in job.secrets],
        "gpu_count": job.gpu.number if job.gpu else 0,
        "after": [parent.for_runner() for parent in parents],
    }


def enclosing_scheduler_job(facts: Mapping[str, Any]) -> str | None:
    variables = facts["variables"]
    if "SLURM_JOB_ID" in variables:
        return f"slurm-{variables['SLURM_JOB_ID']}"
    if "JOB_ID" in variables and "SGE_TASK_ID" in variables:
        return f"gridengine-{variables['JOB_ID']}.{variables['SGE_TASK_ID']}"
    return None
