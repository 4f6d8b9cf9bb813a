"""Holds `--after` to its meaning, from the parents' own run directories."""

import os
import time
from typing import List, Optional

from ..system import files
from ..system.files import Json
from . import ranges, rundir


def succeeded(parent: Json, patience: float = 0) -> bool:
    """For a parent that has ended. A network file system may need `patience` to show a result."""
    deadline = time.monotonic() + patience
    run_dir = parent["run_dir"]
    for task in ranges.expand(parent["tasks"] if parent["task"] is None else str(parent["task"])):
        while True:
            state = (rundir.read_task(run_dir, task) or {}).get("state")
            if state is not None or rundir.read_stop(run_dir) or time.monotonic() >= deadline:
                break
            time.sleep(1)
        if state != "succeeded":
            return False
    return True


def first_failed(run_dir: str, parents: List[Json], patience: float) -> Optional[str]:
    """Checks behind a scheduler, which forgets tasks. One task of an array does it for all."""
    needed = [parent for parent in parents if parent["needs_success"]]
    if not needed or os.path.exists(run_dir + "/parents-succeeded"):
        return None
    for parent in needed:
        if not succeeded(parent, patience):
            return str(parent["id"])
    files.write_bytes(run_dir + "/parents-succeeded", b"", durable=False)
    return None
