"""Changes that take a while. Each goes on in the background, whatever becomes of the page that asked for it."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from accelctl.model.errors import BadInput, Error
from accelctl.model.progress import Progress, Warn

_MOST_KEPT = 200


class Operation(NamedTuple):
    id: int
    #: `jobs`, `cloud` or `health`.
    topic: str
    title: str
    began: float
    state: Literal["running", "succeeded", "failed"] = "running"
    activity: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    result: Any = None


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, Error | OSError) else f"this is a fault in accelctl ({error!r})."


class Operations:
    def __init__(self, changed: Warn) -> None:
        """`changed` is told the topic of each operation that ends."""
        self._changed = changed
        self._all: dict[int, Operation] = {}
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def begin(self, topic: str, title: str, work: Callable[[Progress, Warn], Any]) -> Operation:
        with self._lock:
            for old in [each for each in self._all.values() if each.state != "running"][:-_MOST_KEPT]:
                del self._all[old.id]
            operation = Operation(next(self._ids), topic, title, time.time())
            self._all[operation.id] = operation
        threading.Thread(target=self._run, args=(operation, work), daemon=True).start()
        return operation

    def _run(self, operation: Operation, work: Callable[[Progress, Warn], Any]) -> None:
        def note(**news: Any) -> None:
            with self._lock:
                self._all[operation.id] = self._all[operation.id]._replace(**news)

        def warn(message: str) -> None:
            note(warnings=(*self.get(operation.id).warnings, message))

        try:
            outcome = {"state": "succeeded", "result": work(lambda activity, *_: note(activity=activity), warn)}
        except Exception as error:
            outcome = {"state": "failed", "error": describe(error)}
        self._changed(operation.topic)
        note(activity=None, **outcome)

    def get(self, number: int) -> Operation:
        if (operation := self._all.get(number)) is None:
            raise BadInput(f"there is no operation {number}.")
        return operation

    def all(self) -> list[Operation]:
        with self._lock:
            return list(self._all.values())
