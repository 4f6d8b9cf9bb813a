import subprocess

import pytest

from tests.beds.google_jobs import settle
from tests.environments.conftest import index  # noqa: F401
from tests.machines.conftest import as_user, cli  # noqa: F401
from tests.user import User

_BRIEF = ("submit", "show", "jobs", "why", "logs", "wait", "fetch", "cancel", "cloud")


@pytest.fixture
def cloud(bare, user):
    bare.set_up_for(user)
    settle(user)
    return bare


@pytest.fixture
def without_new_processes(user, cli, monkeypatch):  # noqa: F811
    """The user's brief commands run in this process. The contract suite and the drill start real ones."""
    in_a_process = user.run

    def run(*words, code=0, **settings):
        if settings or words[0] not in _BRIEF:
            return in_a_process(*words, code=code, **settings)
        printed = cli("", *words, code=code)
        return subprocess.CompletedProcess(words, code, printed.out, printed.err)

    monkeypatch.setattr(user, "run", run)


@pytest.fixture
def second_laptop(cloud, tmp_path):
    """The same Google account, with none of the first one's records."""
    other = User(tmp_path / "second")
    cloud.admit(other)
    return other
