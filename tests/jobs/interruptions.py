"""Strikes the client with a signal after any number of its steps."""

import signal
import sys

import pytest

#: Signals its process group, as a terminal does, after so many steps that others can see: a request, a rename.
STRUCK = """
import os, sys
from accelctl.cli.main import main
number, steps = int(sys.argv[1]), int(sys.argv[2])
def count(frame, event, function):
    global steps
    if event == "c_return" and (function in (os.replace, os.link) or function.__name__ == "flush"):
        if frame.f_code.co_name != "say":
            steps -= 1
            if steps == 0:
                os.killpg(0, number)
sys.setprofile(count)
code = main(sys.argv[3:])
sys.exit(99 if steps > 0 and code == 0 else code)
"""


UNHARMED = 99


SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])


def struck(user, number, steps, *arguments):
    usual, user.program = user.program, [sys.executable, "-c", STRUCK, str(int(number)), str(steps)]
    try:
        return user.run(*arguments, code=None, start_new_session=True)
    finally:
        user.program = usual
