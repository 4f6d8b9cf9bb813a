"""Removes the environments that nothing uses any more. Their pins stay, so each can be had again."""

import os
import shlex
import time
from contextlib import suppress
from typing import List, Optional

from ..store import rundir
from ..system import files
from ..system.files import Json
from . import store

_RECENT = "it was used too lately for --older-than"


def _live_scripts(root: str) -> List[Json]:
    """The set-up of each job that has not ended, which names the stack that it runs in."""
    found = []
    for name in files.names_in(root + "/runs"):
        run_dir = f"{root}/runs/{name}"
        script = files.read_bytes(os.path.join(run_dir, rundir.PREPARE))
        if script:
            job, has_ended = name, False
            with suppress(OSError, ValueError, KeyError):
                spec = rundir.read_spec(run_dir)
                job, has_ended = spec["id"], rundir.has_ended(run_dir, spec["tasks"])
            found += [] if has_ended else [{"job": job, "script": os.fsdecode(script)}]
    return found


def _is_recent(prefix: str, seconds: float) -> bool:
    used = os.path.join(prefix, store.USED)
    return time.time() - os.stat(used if os.path.exists(used) else prefix).st_mtime < seconds


def _remove(prefix: str, seconds: float) -> bool:
    """Without its record no job is given it, and one that was given it a moment ago has left its mark."""
    record = os.path.join(prefix, store.RECORD)
    if os.path.exists(record):
        os.rename(record, record + ".leaving")
        if _is_recent(prefix, seconds):
            os.rename(record + ".leaving", record)
            return False
    files.remove_tree(prefix)
    return True


def _why_kept(prefix: str, live: List[Json], seconds: float) -> Optional[str]:
    request = os.path.basename(os.path.dirname(prefix))
    for link in store.links_to(prefix):
        return f"{shlex.quote(link)} is a link to it"
    for each in live:
        if request in each["script"]:
            return "{job} has not ended, and may run in it".format(**each)
    return _RECENT if _is_recent(prefix, seconds) else None


def clean(root: str, seconds: float, dry_run: bool) -> Json:
    """Of those unused for that long. Gives the paths that are `removed`, and those `kept`, each with the reason."""
    builds, live = root + "/stacks/builds", _live_scripts(root)
    done: Json = {"removed": [], "kept": {}}
    for request in sorted(files.names_in(builds)):
        folder = os.path.join(builds, request)
        prefixes = [os.path.join(folder, name) for name in sorted(files.names_in(folder)) if name.startswith("env-")]
        lock = files.try_lock(folder + "/lock", os.O_RDWR | os.O_CREAT) if prefixes else None
        for prefix in prefixes:
            reason = "a build is under way there" if lock is None else _why_kept(prefix, live, seconds)
            if reason or not (dry_run or _remove(prefix, seconds)):
                done["kept"][prefix] = reason or _RECENT
            else:
                done["removed"].append(prefix)
        if lock is not None:
            os.close(lock)
    return done
