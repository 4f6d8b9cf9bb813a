import io
import json
import os
import shlex
import time
from typing import NamedTuple

import pytest

from accelctl.cli.main import main
from accelctl.google.client import Google
from tests.beds.google import GoogleBed


class Printed(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cloud(user):
    """The emulator, with `user` logged in."""
    with GoogleBed() as bed:
        bed.admit(user)
        yield bed


@pytest.fixture
def google(cloud, user):
    return cloud.client(user)


@pytest.fixture
def as_user(cloud, user, monkeypatch):
    """Gives this process the user's environment and directory."""
    for name in os.environ.keys() - user.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(user.cwd)


@pytest.fixture
def cli(as_user, capfd, monkeypatch):
    """Runs a command line in this process, which is much quicker than `user.run`."""
    monkeypatch.setattr(Google, "_sleep", lambda _self, seconds: time.sleep(min(seconds, 0.01)))

    def run(line, *more, code=0, answer=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        capfd.readouterr()
        returned = main([*shlex.split(line), *map(str, more)])
        out, err = capfd.readouterr()
        assert code in (None, returned) and "fault in accelctl" not in err, f"exit code {returned}\n{out}\n{err}"
        return Printed(out, err)

    return run
