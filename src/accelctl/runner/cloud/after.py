"""Tells a watcher whether the jobs that its own comes after have ended, going by their ledgers."""

import time
from typing import List, Optional, Tuple

from ..spec import Verdict
from ..store import ranges
from ..system.files import Json
from ..task import verdicts
from . import ledger
from .bucket import Bucket
from .ledger import History, Ledger


def standing(parent: Json, history: History, is_stopped: bool, now: float) -> Optional[bool]:
    """Whether one of a parent's tasks lets the job start. None while that is open."""
    if ledger.has_result(history):
        return history[-1]["state"] == "succeeded" or not parent["needs_success"]
    # A task that is stopped before it has a machine, or that loses its last, gets a result only from a client.
    is_given_up = (is_stopped and not ledger.running(history)) or now > parent["deadline"]
    return not parent["needs_success"] if is_given_up else None


class _Parent:
    def __init__(self, anywhere: Bucket, about: Json) -> None:
        self.id, self._about, self._book = about["id"], about, Ledger(anywhere.at(about["run_dir"]))
        self._tasks = [about["task"]] if about["task"] is not None else list(ranges.expand(about["tasks"]))[::-1]

    def look(self) -> Optional[bool]:
        """An array is read only as far as its first open task, so that a large one costs no more to wait for."""
        is_stopped = bool(self._tasks) and self._book.is_stopped()
        while self._tasks:
            found = standing(self._about, self._book.history(self._tasks[-1]), is_stopped, time.time())
            if not found:
                return found
            self._tasks.pop()
        return True


class Parents:
    def __init__(self, anywhere: Bucket, awaited: List[Json]) -> None:
        self._all = [_Parent(anywhere, each) for each in awaited]

    def look(self) -> Tuple[Optional[str], Optional[Verdict]]:
        """Why the job must still wait, or else a verdict if it is never to start."""
        left = []
        for parent in self._all:
            found = parent.look()
            if found is False:
                return None, verdicts.parent_failed(parent.id)
            left += [] if found else [parent.id]
        return "waiting for " + ", ".join(left) if left else None, None
