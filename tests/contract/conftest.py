"""Runs each test on every target that has the capabilities which the test `needs`.

gpus          It has GPUs. A TPU has none.
arrays        It takes --array. A pod runs a job once on each worker.
own-machines  Its machines exist before the job, so they have a fixed stock of GPUs, and a shell can queue for them.
"""

import pytest

from tests.targets import ON_GOOGLE, TARGETS


def pytest_generate_tests(metafunc):
    needs = {name for mark in metafunc.definition.iter_markers("needs") for name in mark.args}
    able = [each for each in ON_GOOGLE if not needs & each.values[0].lacks]
    metafunc.parametrize("target", [*TARGETS, *able], indirect=True)


@pytest.fixture
def target(request, user):
    return request.param(request, user)
