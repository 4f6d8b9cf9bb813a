"""One SSH session, whose Python is sent the runner in memory. So asking writes nothing there."""

import os
import signal
import subprocess
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import IO, Any

from accelctl.runner.system import files, processes
from accelctl.transport import archive
from accelctl.transport.ssh import Ssh, deaf_to_ctrl_c, for_any_shell

_MARK = b"accelctl-reply:"
NO_PYTHON = 93
_RECEIVE = (
    f"import sys,zlib;sys.version_info<(3,6) and sys.exit({NO_PYTHON});"
    "b=sys.stdin.buffer;exec(zlib.decompress(b.read(int(b.readline()))))"
)
#: The last resort is a Python that only a login profile puts on PATH.
_START = (
    'try() { command -v "$1" >/dev/null || return 0; "$1" -ISc "$0"; c=$?; '
    f"[ $c = {NO_PYTHON} ] || exit $c; }}; "
    "try /usr/bin/python3; try python3; try /usr/libexec/platform-python; "
    f'try "$("$SHELL" -lc "echo; command -v python3" </dev/null | tail -1)"; exit {NO_PYTHON}'
)
_LOADER = """
import sys
from importlib.machinery import ModuleSpec
class Memory:
    def find_spec(self, name, path=None, target=None):
        stem = name.replace(".", "/")
        for origin in (stem + "/__init__.py", stem + ".py"):
            if origin in SOURCES:
                return ModuleSpec(name, self, origin=origin, is_package=origin.endswith("__init__.py"))
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        origin = module.__spec__.origin
        exec(compile(SOURCES[origin], origin, "exec"), vars(module))
sys.meta_path.insert(0, Memory())
from {package}.system import archive, server
archive.SOURCES.update(SOURCES)
server.serve({mark!r})
"""


@cache
def _payload() -> bytes:
    program = f"SOURCES = {archive.sources()!r}" + _LOADER.format(package=archive.PACKAGE, mark=_MARK)
    packed = zlib.compress(program.encode(), 3)
    return b"%d\n%s" % (len(packed), packed)


def _end(process: "subprocess.Popen[bytes]", stderr: IO[bytes]) -> None:
    with suppress(PermissionError):  # one that has become root ends when its input does
        process.terminate()
    for stream in filter(None, (process.stdin, process.stdout, stderr)):
        with suppress(OSError):
            stream.close()
    process.wait()


class Channel:
    """A runner at the other end of an SSH session. `through` is a command, such as sudo, that starts the runner."""

    def __init__(self, ssh: Ssh, may_prompt: bool, through: Sequence[str]) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._unsent = _payload()
        self.is_new = True
        self._is_logging_in = may_prompt
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._stderr}
        with deaf_to_ctrl_c() if may_prompt else nullcontext():
            self._process = ssh.start(for_any_shell([*through, "/bin/sh", "-c", _START, _RECEIVE]), may_prompt, **pipes)
            self.close = weakref.finalize(self, _end, self._process, self._stderr)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def exchange(self, calls: list[Any]) -> Any:
        """None if the session ended first."""
        try:
            return self._exchange(calls)
        except KeyboardInterrupt:
            if self._is_logging_in:  # a jump host's ssh may be at its prompt
                processes.send(processes.tree(lambda each: each.pid == self._process.pid), signal.SIGTERM)
            raise
        finally:
            self._is_logging_in = False

    def _exchange(self, calls: list[Any]) -> Any:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(self._unsent + files.dumps(calls) + b"\n")
            self._process.stdin.flush()
        self._unsent, self.is_new = b"", False
        for line in self._process.stdout:
            if line.startswith(_MARK) and line.endswith(b"\n"):
                return files.loads(line[len(_MARK) :])
        return None

    def last_words(self) -> tuple[int, str]:
        code = self._process.wait()
        self._stderr.seek(0)
        return code, self._stderr.read()[-4000:].decode("utf-8", "replace")


class Pool:
    """Lends each thread a channel to one host, and keeps the idle ones open."""

    def __init__(self, size: int) -> None:
        self._room = threading.Semaphore(size)
        self._idle: list[Channel] = []

    @contextmanager
    def lend(self, open_new: Callable[[], Channel]) -> Iterator[Channel]:
        with self._room:
            channel = self._take() or open_new()
            try:
                yield channel
            except BaseException:
                channel.close()  # a reply may be half read
                raise
            self._idle.append(channel)

    def _take(self) -> Channel | None:
        with suppress(IndexError):
            while (channel := self._idle.pop()).has_ended():
                channel.close()
            return channel
        return None

    def close(self) -> None:
        while channel := self._take():
            channel.close()


_SHARED: dict[object, Pool] = {}


def shared_pool(ssh: tuple[str, ...]) -> Pool:
    """Returns this process's pool for a host. sshd allows ten sessions on a connection, and terminals need some."""
    return _SHARED.setdefault((os.getpid(), ssh), Pool(3))
