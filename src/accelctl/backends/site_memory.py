"""What a scheduler's site has told this user before, so that it need not be asked again.

Everything here is a hint that expires. A file that is missing, damaged or from a newer version counts as empty.
"""

import os
import re
import time
from contextlib import suppress
from typing import Any

from accelctl.runner import files

_VERSION = 1


class SiteMemory:
    def __init__(self, state_dir: str, target: str) -> None:
        self._path = os.path.join(state_dir, "sites", re.sub(r"[^\w.:@-]", "_", target) + ".json")
        self._notes = self._load()

    def _load(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            stored = files.read_json(self._path)
            if stored and stored["version"] == _VERSION:
                notes = stored["notes"].items()
                return {key: (value, until) for key, (value, until) in notes if time.time() < until}
        return {}

    def get(self, key: str) -> Any:
        """The value under the key, or None."""
        return self._notes.get(key, (None, 0))[0]

    def keep(self, values: dict[str, tuple[Any, float]]) -> None:
        """Stores values, each with its life in seconds. A value of None removes its key."""
        changed = {key: (value, time.time() + life) for key, (value, life) in values.items() if value != self.get(key)}
        if not changed:
            return
        self._notes = {key: note for key, note in {**self._load(), **changed}.items() if note[0] is not None}
        with suppress(OSError):
            files.make_private_folder(os.path.dirname(self._path))
            files.write_json(self._path, {"version": _VERSION, "notes": self._notes}, durable=False)
