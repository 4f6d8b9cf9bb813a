"""An upgrade while the first release still has jobs queued. version1/accelctl.tar.xz is that release's own source."""

import json
import os
import signal
import sys
import tarfile
from pathlib import Path

import pytest

from tests.beds.base import until
from tests.jobs.probes import is_alive, processes_of

pytestmark = pytest.mark.slow
#: Prints the archive that the job's runner was started from.
WHICH_RUNNER = ("--", "sh", "-c", r"tr '\0' '\n' </proc/$PPID/cmdline | grep pyz")


@pytest.fixture
def first_release(user, tmp_path):
    """Runs a command of the first release, as the same user."""
    with tarfile.open(Path(__file__).with_name("version1") / "accelctl.tar.xz") as source:
        source.extractall(tmp_path / "first")
    user.configure("[targets.local]\ncpus = 1\n")

    def run(*words):
        usual, user.program = user.program, [sys.executable, "-m", "accelctl"]
        try:
            return user.run(*words, env={"PYTHONPATH": str(tmp_path / "first")}).stdout.strip()
        finally:
            user.program = usual

    return run


def runner_of(user, job):
    assert user.wait(job)["state"] == "succeeded"
    return user.run("logs", job).stdout.strip()


def test_new_jobs_get_the_new_runner_and_old_jobs_still_run_once_in_order(user, first_release, gate):
    held = gate()
    running = first_release("submit", *held.command())
    worker = held.reached().runner
    old_runner = next(word for word in processes_of(user)[worker] if word.endswith(".pyz"))
    waiting = first_release("submit", "--after", running, "--", "true")
    new = user.submit(*WHICH_RUNNER)
    assert user.show(new)["state"] == "pending"
    latecomer = first_release("submit", "--", "true")
    held.open()
    assert runner_of(user, new) not in ("", old_runner)
    statuses = user.json("wait", running, waiting, new, latecomer)
    assert [each["attempts"] for each in statuses] == [1] * 4
    assert statuses == sorted(statuses, key=lambda each: each["started"])
    assert user.show(waiting)["request"]["after"] == [running]
    until(lambda: not processes_of(user), "both dispatchers to leave")


def test_the_first_releases_dispatcher_never_starts_a_new_job(user, first_release, gate):
    held = gate()
    blocker = user.submit(*held.command())
    worker = held.reached().runner
    new = user.submit(*WHICH_RUNNER)
    (dispatcher,) = [pid for pid, words in processes_of(user).items() if "dispatch" in words and pid != worker]
    new_runner = processes_of(user)[dispatcher][2]
    for pid in (dispatcher, worker):
        os.kill(pid, signal.SIGKILL)
        until(lambda pid=pid: not is_alive(pid))
    first_release("run", "--", "true")  # its dispatcher has now passed over the new job, which came first
    assert not list(user.state.glob("runs/*/tasks/0.out"))
    assert runner_of(user, new) == new_runner
    assert user.show(blocker)["cause"] == "node-failed"


def test_a_job_runs_under_its_own_runner_and_another_refuses_what_it_does_not_know(user, gate):
    user.configure("[targets.local]\ncpus = 1\n")
    held = gate()
    user.submit(*held.command())
    held.reached()
    later, lacking = user.submit(*WHICH_RUNNER), user.submit("--", "true")
    # As if a later release had submitted them, while this one's dispatcher lives.
    entry = next(user.state.glob(f"queues/*/jobs/{Path(user.show(later)['run_dir']).name}"))
    request, copy = json.loads(entry.read_text()), user.home / "later.pyz"
    copy.write_bytes(Path(request["runner"]).read_bytes())
    (dispatcher,) = [pid for pid, words in processes_of(user).items() if "dispatch" in words and os.getsid(pid) != pid]
    entry.write_text(json.dumps({**request, "runner": str(copy)}))
    os.kill(dispatcher, signal.SIGKILL)
    spec = Path(user.show(lacking)["run_dir"], "spec.json")
    spec.write_text(json.dumps({**json.loads(spec.read_text()), "requires": ["command", "hologram"]}))
    until(
        lambda: (
            user.show(later)["reason"]
            and any("dispatch" in w and os.getsid(p) != p for p, w in processes_of(user).items())
        )
    )
    held.open()
    assert runner_of(user, later) == str(copy)
    refused = user.wait(lacking)
    assert (refused["cause"], refused["started"], "hologram" in refused["reason"]) == ("runner-failed", None, True)
