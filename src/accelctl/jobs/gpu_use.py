"""How busy a job has kept its GPUs."""

from typing import NamedTuple

from accelctl.jobs.client import Client
from accelctl.jobs.tracking import Tracked
from accelctl.runner.store import ranges

#: A driver reserves up to about this much on an idle card.
_IDLE_MEMORY_MB = 900


class GpuUse(NamedTuple):
    """Read it by attribute: later versions add fields."""

    uuid: str
    name: str
    host: str
    mean_percent: float
    peak_memory_mb: int
    #: Its use over the last attempt, in equal steps of time.
    percent: tuple[int, ...]
    #: Its peak memory in each of those steps.
    memory_mb: tuple[int, ...]
    #: It was held, but no work and no data ever reached it.
    unused: bool


def read(client: Client, job: Tracked, task: int | None) -> list[GpuUse]:
    """Empty for a whole array. The job's tasks must have been read."""
    record = job.claimed.get(ranges.SOLE_TASK if task is None else task, {})
    if not job.record.job.gpu or (task is None and job.record.handle.tasks) or "started" not in record or job.trouble:
        return []
    handle, hosts = job.record.handle, record.get("hosts") or [record["host"]]
    rows = client.backend_of(handle).store.gpu_usage(handle.run_dir, task or ranges.SOLE_TASK, len(hosts))
    return [
        GpuUse(
            *(row["uuid"], row["name"], hosts[row["rank"]], row["mean_percent"], row["peak_memory_mb"]),
            percent=tuple(row["percent"]),
            memory_mb=tuple(row["memory_mb"]),
            unused=not row["peak_percent"] and row["peak_memory_mb"] < _IDLE_MEMORY_MB,
        )
        for row in rows
    ]
