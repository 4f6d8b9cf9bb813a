"""Runs other programs and collects what they print."""

import os
import subprocess
import time
from typing import Any, Dict, List, Optional

from .files import Json

NOT_FOUND = 127


def environment(changes: Optional[Dict[str, Optional[str]]]) -> Dict[str, str]:
    """This process's environment with the changes made; None removes a variable."""
    merged = dict(os.environ, **(changes or {}))
    return {name: value for name, value in merged.items() if value is not None}


def run_all(calls: List[List[str]], timeout: float, changes: Optional[Dict[str, Optional[str]]] = None) -> List[Json]:
    """Runs the calls side by side. Each gives `code` (None if it timed out), `out` and `err`."""
    env = environment(changes)
    deadline = time.monotonic() + timeout
    started: List[Any] = []
    try:
        for call in calls:
            try:
                pipe = subprocess.PIPE
                started.append(subprocess.Popen(call, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env))
            except OSError as error:
                started.append({"code": NOT_FOUND, "out": "", "err": f"{call[0]}: {error.strerror}"})
        return [each if isinstance(each, dict) else _collect(each, deadline) for each in started]
    finally:
        for each in started:
            if not isinstance(each, dict) and each.poll() is None:
                each.kill()
                each.wait()


def _collect(process: Any, deadline: float) -> Json:
    try:
        out, err = process.communicate(timeout=max(deadline - time.monotonic(), 0.1))
    except subprocess.TimeoutExpired:
        return {"code": None, "out": "", "err": f"{process.args[0]} gave no answer in time"}
    return {"code": process.returncode, "out": out.decode("utf-8", "replace"), "err": err.decode("utf-8", "replace")}
