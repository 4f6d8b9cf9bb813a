"""What a running task holds, told to its descendants so that jobs started inside it stay within it."""

import json
from typing import Any, Mapping, Optional

from ..store import rundir
from ..system import linux, processes
from ..system.files import Json

VARIABLE = "ACCELCTL_ALLOCATION"


def queue_of(run_dir: str, task: int) -> str:
    return rundir.task_file(run_dir, task, "queue")


def describe(run_dir: str, task: int, grant: Mapping[str, Any]) -> str:
    """The variable's value. `gpus` is null where a scheduler's CUDA_VISIBLE_DEVICES says which they are."""
    held = {key: grant.get(key) for key in ("gpus", "cpus", "memory_mb")}
    return json.dumps(dict(held, queue=queue_of(run_dir, task), host=linux.host_id()))


def current() -> Optional[Json]:
    try:
        held: Json = json.loads(processes.inherited_variable(VARIABLE) or "")
        return held if held["host"] == linux.host_id() else None
    except (ValueError, TypeError, KeyError):
        return None


def belongs_to(pid: int, run_dir: str, task: int) -> bool:
    return json.dumps(queue_of(run_dir, task)) in (processes.variable_of(pid, VARIABLE) or "")
