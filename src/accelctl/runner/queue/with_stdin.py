"""Queues a job that reads its submitter's stdin."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import Optional

from ..system import files
from ..system.files import Json
from . import leases, spool


def _has_stdin() -> bool:
    with suppress(OSError):
        return not os.path.samestat(os.fstat(0), os.stat(os.devnull))
    return False


def enqueue(queue: str, request: Json, archive: Optional[str] = None) -> None:
    """Only a child can share a descriptor, so the job's worker is started here, as a shell's is."""
    if not _has_stdin():
        spool.enqueue(queue, request, archive)
        return
    run_dir, request = request["run_dir"], dict(request, interactive=True)
    files.write_json(run_dir + "/request.json", request, durable=False)
    lock = files.try_lock(leases.terminal_lock(run_dir), os.O_RDWR | os.O_CREAT)
    assert lock is not None, "the run directory is new"
    try:
        spool.enqueue(queue, request, archive)
        worker = [sys.executable, "-IS", str(archive), "terminal", queue, run_dir]
        silent = subprocess.DEVNULL
        subprocess.Popen(worker, stdout=silent, stderr=silent, pass_fds=[lock], start_new_session=True)
    finally:
        os.close(lock)
