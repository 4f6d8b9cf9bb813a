"""What fetches have put in a directory on this machine."""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from accelctl.runner.system import files

_VERSION = 1


class FetchLedger:
    """If it cannot be read it is empty. Then every file counts as the user's, and none as fetched."""

    def __init__(self, state_dir: str, top: str) -> None:
        self.top = os.path.realpath(top)
        self._path = f"{state_dir}/fetched/{zlib.crc32(os.fsencode(self.top)):08x}.json"
        #: By path: each file's digest as a fetch left it, and the job that made it.
        self.digests: dict[str, str] = {}
        self.makers: dict[str, str] = {}

    def read(self) -> "FetchLedger":
        with suppress(OSError, ValueError, TypeError, KeyError):
            if (stored := files.read_json(self._path))["version"] == _VERSION:
                self.digests, self.makers = dict(stored["files"]), dict(stored["jobs"])
        return self

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Lets one fetch at a time write to the directory, where files can be locked, and keeps what it notes."""
        lock = None
        with suppress(OSError):
            files.make_private_folder(os.path.dirname(self._path))
            while (lock := files.try_lock(self._path + ".lock", os.O_RDWR | os.O_CREAT)) is None:
                time.sleep(0.05)
        try:
            self.read()
            yield
        finally:
            with suppress(OSError):
                stored = {"version": _VERSION, "files": self.digests, "jobs": self.makers}
                files.write_json(self._path, stored, durable=False)
            if lock is not None:
                os.close(lock)
