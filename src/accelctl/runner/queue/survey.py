"""What the client asks of a queue."""

import os
import time
from typing import List

from ..probe import gpus
from ..system.files import Json
from . import gpu_locks, leases, spool

_DISPATCHER_START = 10.0


def observe(queue: str, archive: str, may_dispatch: bool) -> Json:
    """The live jobs and why they wait. Also mends the queue after a crash or a restart.

    A queue inside an allocation is dispatched only from within it. If nothing serves one, its allocation is over.
    """
    waiting = spool.entries(queue)
    running = {lease["token"] for lease in leases.living(queue).values()}
    if may_dispatch:
        spool.wake(queue, archive)
    elif waiting and not running and _is_abandoned(queue):
        spool.close(queue)
    return {"live": sorted(waiting | running), "waits": spool.read_waits(queue)}


def _is_abandoned(queue: str) -> bool:
    last_change = max(os.stat(os.path.join(queue, folder)).st_mtime for folder in ("jobs", "leases"))
    return not spool.has_dispatcher(queue) and time.time() - last_change > _DISPATCHER_START


def load(queue: str) -> Json:
    """Returns what running jobs have `reserved`, and what each `waiting` job lacks: None if that is not yet known."""
    held: List[Json] = list(leases.living(queue).values())
    running, waits = {lease["token"] for lease in held}, spool.read_waits(queue)
    waiting = [token for token in spool.entries(queue) if token in waits or token not in running]
    return {
        "reserved": {key: sum(lease["reserved"][key] for lease in held) for key in ("cpus", "memory_mb")},
        "waiting": {token: waits[token].lacks if token in waits else None for token in waiting},
    }


def gpus_with_locks(lock_dir: str) -> Json:
    found = gpus.probe()
    return dict(
        found, devices=[dict(each, held=gpu_locks.is_held(lock_dir, each["uuid"])) for each in found["devices"]]
    )
