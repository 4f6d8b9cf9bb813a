"""The places on which the contract suite runs, and what each of them lacks."""

from typing import NamedTuple

import pytest

from tests.beds.google_jobs import settle
from tests.gridengine.fixtures import on_gridengine, on_gridengine_over_ssh
from tests.stand_ins.nvml import T4, StandInGpus
from tests.user import User


class Target(NamedTuple):
    """Somewhere that `user` can run four jobs at once. It shares this machine's files and process ids.

    Its jobs need not inherit the client's environment or start in the client's directory.
    """

    user: User
    #: For --on.
    on: str
    #: A model of which one host has `gpu_count`. No host has more, or has an H100.
    gpu: str
    gpu_count: int
    #: The capabilities that it lacks. tests/contract/conftest.py lists them.
    lacks: frozenset[str] = frozenset()
    #: Options for every job.
    options: tuple[str, ...] = ()

    @property
    def where(self):
        return ("--on", self.on, *self.options)

    def gpus(self, count):
        """The options that ask for GPUs. A TPU has none, and a job there takes the whole machine."""
        return () if "gpus" in self.lacks else ("--gpu", f"{self.gpu}:{count}")

    def run(self, *arguments, **settings):
        return self.user.run("run", *self.where, *arguments, **settings)

    def submit(self, *arguments, **settings):
        return self.user.submit(*self.where, *arguments, **settings)


def on_local(request, user):
    user.give_gpus(T4, T4)
    user.configure("[targets.local]\ncpus = 4\n")
    return Target(user, "local", "t4", 2)


def on_slurm(request, user):
    request.getfixturevalue("slurm")
    return Target(user, "slurm", "t4", 4)


def on_ssh_host(request, user):
    request.getfixturevalue("sshd").set_environment(1, **StandInGpus(user.home / "far-gpus", [T4, T4]).env)
    user.configure('[targets.box]\nssh = "host1"\ncpus = 4\n')
    return Target(user, "box", "t4", 2)


def on_slurm_over_ssh(request, user):
    request.getfixturevalue("slurm")
    request.getfixturevalue("sshd").set_environment(1, SLURM_CONF=user.env.pop("SLURM_CONF"))
    return Target(user, "ssh:host1", "t4", 4)


def on_gcp(request, user):
    bed = request.getfixturevalue("bare")
    bed.set_up_for(user)
    settle(user)
    request.addfinalizer(bed.until_idle)
    return Target(user, "gcp", "t4", 4, on_gcp.lacks)


def on_pod(request, user):
    """The command runs only on the second worker, so that its output comes once, and by the longest way."""
    request.getfixturevalue("bare").tpu.add("pod", accelerator_type="v4-16")
    return Target(
        user, "tpu:pod", "", 0, on_pod.lacks, ("--setup", '[ "$ACCELCTL_NODE_RANK" != 0 ] || accelctl_command=(true)')
    )


on_gcp.lacks = frozenset({"own-machines"})
on_pod.lacks = frozenset({"gpus", "arrays"})
ON_GOOGLE = tuple(pytest.param(each, marks=pytest.mark.slow) for each in (on_gcp, on_pod))
#: The targets that need no Google Cloud. The last adds no backend and no transport, only their pairing.
TARGETS = (
    on_local,
    *(pytest.param(each, marks=pytest.mark.slow) for each in (on_slurm, on_ssh_host, on_slurm_over_ssh, on_gridengine)),
    pytest.param(on_gridengine_over_ssh, marks=pytest.mark.by_hand),
)
