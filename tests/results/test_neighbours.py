"""Jobs on one host do not harm each other, and a purge or a full disk does not wedge them."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from tests.beds.base import require_root, until
from tests.jobs.probes import is_alive, outcome, processes_of

pytestmark = pytest.mark.slow


@pytest.fixture
def blocked(user, gate):
    """One slot, which a job holds until the gate is opened."""
    user.configure("[targets.local]\ncpus = 1\n")
    held = gate()
    user.submit("--secret", "TOKEN", *held.command(), env={"TOKEN": "hunter2", "EXPORTED": "hunter3"})
    held.reached()
    return held


def dispatcher_of(user):
    (pid,) = [pid for pid, words in processes_of(user).items() if "dispatch" in words and os.getsid(pid) != pid]
    return pid


def test_a_job_whose_variables_were_purged_fails_and_the_dispatcher_has_no_secrets(user, blocked):
    job = user.submit("--", "env")
    assert b"hunter" not in Path(f"/proc/{dispatcher_of(user)}/environ").read_bytes()
    Path(user.show(job)["run_dir"], "environment.json").unlink()
    blocked.open()
    status = user.wait(job)
    assert (status["state"], status["started"], "variables are gone" in status["reason"]) == ("failed", None, True)


def test_a_purge_of_empty_folders_does_not_stop_a_waiting_job(user, blocked):
    job = user.submit("--", "echo", "ran")
    subprocess.run(["find", user.state, "-type", "d", "-empty", "-delete"], check=True)
    blocked.open()
    assert outcome(user.wait(job)) == ("succeeded", 0)
    assert [log.read_text() for log in user.state.glob("queues/*/dispatcher.log")] == [""]


def test_each_job_has_its_own_terminals_limits(user, gate):
    user.configure("[targets.local]\ncpus = 4\n")
    # Without this right, not even root can raise a hard limit.
    user.program = ["setpriv", "--bounding-set=-sys_resource", *user.program]

    def limited(number, most):
        return {"preexec_fn": lambda: resource.setrlimit(number, (most, most))}

    user.submit(*gate().command(), **limited(resource.RLIMIT_CPU, 600))
    report = ("run", "--", "bash", "-c", "echo $(ulimit -t) $(ulimit -f)")
    assert user.run(*report, **limited(resource.RLIMIT_FSIZE, 1024 * 4096)).stdout == "unlimited 4096\n"
    assert user.run(*report).stdout == "unlimited unlimited\n"
    assert user.run(*report, **limited(resource.RLIMIT_CPU, 500)).stdout == "500 unlimited\n"
    assert user.show("j1")["state"] == "running"


def test_a_job_that_lists_jobs_does_not_adopt_the_dispatcher(user, gate):
    user.configure("[targets.local]\ncpus = 2\n")
    first, listed, second, third = gate(), gate(), gate(), gate()
    lister = user.submit(*first.command(f"accelctl jobs; {listed.script}"))
    user.submit(*second.command())
    victim = user.submit(*third.command())
    first.reached(), second.reached()
    dispatcher = dispatcher_of(user)
    os.kill(dispatcher, signal.SIGKILL)
    until(lambda: not is_alive(dispatcher))
    first.open()
    listed.reached()
    second.open()
    third.reached()
    listed.open()
    assert user.wait(lister)["state"] == "succeeded"
    third.open()
    assert outcome(user.wait(victim)) == ("succeeded", 0)


def test_cancel_works_with_no_inodes_left(user, gate, tmp_path):
    require_root()
    disk, held = tmp_path / "disk", gate()
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=200", "few", disk], check=True)
    try:
        user.env["XDG_STATE_HOME"] = str(disk)
        job = user.submit(*held.command())
        pid = held.reached().pid
        subprocess.run(f"touch $(seq -f {disk}/%g 200)", shell=True, capture_output=True)
        assert os.statvfs(disk).f_ffree == 0
        assert user.json("cancel", job)[0]["state"] == "cancelled"
        assert not is_alive(pid)
    finally:
        subprocess.run(["umount", "-l", disk], check=True)
