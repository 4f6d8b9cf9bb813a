"""Runs qrsh on the user's terminal.

Grid Engine 8.1.9 drops a job if keys reach it before it has started, and people do type while they wait. So qrsh gets
a terminal of its own, and is given what was typed only once something has been printed.
"""

import fcntl
import os
import pty
import select
import signal
import sys
import termios
import tty
from contextlib import suppress
from typing import List

from ...system import commands, processes

_BLOCK = 65536
#: So that even a silent command prints something.
_ANNOUNCE = 'printf "\\r"; exec /bin/sh "$0"'


def _become(command: List[str]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"accelctl: {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(commands.NOT_FOUND)


def _size() -> bytes:
    return fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))


def _relay(inner: int) -> None:
    """Until either side closes."""
    os.set_blocking(inner, False)
    typed, has_begun = b"", False
    while True:
        readable, writable, _ = select.select([inner, 0] if has_begun else [inner], [inner] if typed else [], [])
        if inner in readable:
            printed = os.read(inner, _BLOCK)
            if not printed:
                return
            if not has_begun:
                tty.setraw(0, termios.TCSANOW)
                has_begun = True
            sys.stdout.buffer.write(printed)
            sys.stdout.buffer.flush()
        if 0 in readable:
            keys = os.read(0, _BLOCK)
            if not keys:
                return
            typed += keys
        if writable:
            typed = typed[os.write(inner, typed) :]


def run(*arguments: str) -> int:
    """Runs qrsh with these arguments, which end with `-noshell /bin/sh SCRIPT`."""
    qrsh = ["qrsh", *arguments]
    os.chdir("/")  # away from any .sge_request
    options, shell, script = qrsh[:-3], qrsh[-3:-1], qrsh[-1]
    if not os.isatty(0):
        _become([*options, "-pty", "n", *shell, script])
    modes, size = termios.tcgetattr(0), _size()
    child, inner = pty.fork()
    if child == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, size)
        _become([*options, "-pty", "y", *shell, "-c", _ANNOUNCE, script])
    signal.signal(signal.SIGWINCH, lambda *_: fcntl.ioctl(inner, termios.TIOCSWINSZ, _size()))
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: processes.send([child], caught))
    with suppress(OSError, termios.error):  # how a terminal says that it has closed
        _relay(inner)
    signal.signal(signal.SIGWINCH, signal.SIG_DFL)
    with suppress(termios.error):
        termios.tcsetattr(0, termios.TCSADRAIN, modes)
    # qrsh may have closed its terminal a moment before it exits, and a hang-up would replace its exit code.
    processes.wait_until_gone(lambda: {child} if processes.is_alive(child) else set(), 1.0)
    os.close(inner)
    return processes.exit_code(os.waitpid(child, 0)[1])
