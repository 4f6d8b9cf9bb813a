"""Gives an SSH session the environment that the user has after logging in."""

import os
import re
import select
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Dict, Optional

from . import commands, files

_PATIENCE = 60
_DUMP = 'import os;print("environment<"+bytes(1).join(map(b"=".join,os.environb.items())).hex()+">")'


def _read_dump(pipe: int) -> Optional[bytes]:
    """Does not wait for the pipe to close, since a profile may have started an agent that holds it."""
    deadline = time.monotonic() + _PATIENCE
    printed = b""
    while select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]:
        more = os.read(pipe, 65536)
        printed += more
        dump = re.search(rb"environment<([0-9a-f]+)>", printed)
        if dump or not more:
            return bytes.fromhex(dump.group(1).decode()) if dump else None
    return None


def adopt_environment() -> None:
    """Sites set PATH, MODULEPATH and $SCRATCH in profiles, which ssh does not read for a command.

    If a profile fails or replaces the shell, the session keeps the environment that it has.
    """
    shell = os.environ.get("SHELL") or "/bin/sh"
    command = " ".join(map(shlex.quote, [sys.executable, "-ISc", _DUMP]))
    # csh takes -l only as its sole option.
    arguments, typed = (["-l"], command + "\n") if shell.endswith("csh") else (["-l", "-c", command], "")
    with suppress(OSError):
        pipe = subprocess.PIPE
        login = subprocess.Popen([shell, *arguments], bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert login.stdin and login.stdout
        with suppress(BrokenPipeError), login.stdin:
            login.stdin.write(os.fsencode(typed))
        with login.stdout:
            dump = _read_dump(login.stdout.fileno())
        login.kill()
        login.wait()
        for name, _, value in (entry.partition(b"=") for entry in (dump or b"").split(b"\0")):
            if name:
                os.environb[name] = value


def environment() -> Dict[str, str]:
    return dict(os.environ)


def become(order: str) -> int:
    """Replaces this process with a command, in the login environment with some changes."""
    command, changes = files.loads(bytes.fromhex(order))
    adopt_environment()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, commands.environment(changes))
    except OSError as error:
        print(f"accelctl: {command[0]}: {error.strerror}", file=sys.stderr)
        return commands.NOT_FOUND
