"""What the contract suite shares with the tests here."""

import pytest

from tests.beds.gridengine import GridEngineBed


@pytest.fixture(scope="session")
def _cell():
    with GridEngineBed() as bed:
        yield bed


@pytest.fixture
def gridengine(_cell, user):
    """The four-node cell, with `user` on its login node. A test that changes a cell starts its own."""
    _cell.admit(user)
    yield _cell
    _cell.cancel_all()


def on_gridengine(request, user):
    from tests.targets import Target

    request.getfixturevalue("gridengine")
    return Target(user, "gridengine", "t4", 4)


def on_gridengine_over_ssh(request, user):
    target = on_gridengine(request, user)
    request.getfixturevalue("gridengine").admit_host(request.getfixturevalue("sshd"), 1)
    del user.env["SGE_ROOT"]
    return target._replace(on="ssh:host1")
