import pytest

from tests.targets import Target


@pytest.fixture
def box(user, sshd):
    """A plain machine, with one CPU slot."""
    user.configure('[targets.box]\nssh = "host1"\ncpus = 1\n')
    return Target(user, "box", "", 0)


@pytest.fixture
def far_slurm(user, slurm, sshd):
    """The cluster, of which the user's own machine knows nothing."""
    sshd.set_environment(1, SLURM_CONF=user.env.pop("SLURM_CONF"))
    return Target(user, "ssh:host1", "t4", 4)
