from contextlib import ExitStack

import pytest

from tests.beds.gridengine import GridEngineBed


@pytest.fixture
def own_cell(user):
    """Starts a cell of the test's own, with `user` on its login node."""
    with ExitStack() as stack:

        def start(*arguments, **settings):
            bed = stack.enter_context(GridEngineBed(*arguments, **settings))
            bed.admit(user)
            stack.callback(user.end_jobs)
            return bed

        yield start
