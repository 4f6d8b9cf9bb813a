"""This machine's queue on a full disk, with damaged files, and with its client cut off."""

import itertools
import json
import subprocess
from pathlib import Path

import pytest

from tests.beds.base import until
from tests.jobs.interruptions import SIGNALS, UNHARMED, struck
from tests.jobs.probes import cut_power, is_alive, processes_of, until_reason
from tests.stand_ins.nvml import T4


@pytest.fixture
def filler(user, small_disk):
    """Call it to fill the disk that has the user's state. It returns the file to remove."""
    user.env["XDG_STATE_HOME"] = str(small_disk)
    user.state = small_disk / "accelctl"

    def fill():
        subprocess.run(["cp", "/dev/zero", small_disk / "filler"], capture_output=True)
        return small_disk / "filler"

    return fill


def test_a_job_or_a_task_can_be_cancelled_on_a_full_disk(user, filler, gate):
    user.configure("[targets.local]\ncpus = 1\n")
    held = gate()
    job = user.submit("--array", "1-3", *held.command())
    arrival = held.reached()
    filler()
    assert [user.json("cancel", each)[0]["state"] for each in (f"{job}.1", job)] == ["cancelled"] * 2
    assert not is_alive(arrival.pid)


@pytest.mark.slow
def test_an_arrays_tasks_wait_for_room_on_a_full_disk(user, filler, small_disk):
    user.configure("[targets.local]\ncpus = 1\n")
    fill = f"[ $ACCELCTL_TASK_ID != 1 ] || cp /dev/zero {small_disk}/filler 2>/dev/null"
    job = user.submit("--array", "1-3", "--", "sh", "-c", f"{fill}; echo $ACCELCTL_TASK_ID >>runs")
    user.until_written("runs")
    until(lambda: user.show(job)["task_counts"] == {"succeeded": 1, "pending": 2}, "the rest to wait")
    (small_disk / "filler").unlink()
    user.run("wait", job)
    assert (user.cwd / "runs").read_text().split() == ["1", "2", "3"]


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["", '{"a": 1}'])
def test_a_damaged_file_costs_only_its_own_job(user, gate, damage):
    user.configure("[targets.local]\ncpus = 1\n")
    held = gate()
    jobs = [user.submit(*held.command()), *(user.submit("--", "true") for _ in range(5))]
    held.reached()
    runs = [Path(each["run_dir"]) for each in user.json("jobs")]
    cut_power(user)
    (queue,) = user.state.glob("queues/*")
    (queue / "wake").unlink()
    own = [runs[0] / "spec.json", runs[1] / "spec.json", runs[2] / "environment.json", runs[3] / "stop.json"]
    shared = [queue / "wake", queue / "reasons.json", *user.state.glob("runners/*"), queue / "leases/another"]
    for path in (*own, queue / "jobs" / runs[4].name, *shared):
        path.write_text(damage)
    ended = user.json("wait", *jobs, code=1)
    assert [each["state"] for each in ended] == ["failed", "failed", "failed", "cancelled", "failed", "succeeded"]
    assert [each["reason"] for each in ended[1:3]] == [f"{path} is damaged" for path in own[1:3]]
    until(lambda: not processes_of(user), "every process to end")


@pytest.mark.slow
def test_a_job_that_the_queue_cannot_start_says_why(user, gate):
    user.give_gpus(T4)
    user.configure(f'[targets.local]\nlock_dir = "{user.home}/absent/locks"\n')
    first = user.submit("--gpu", "1", "--", "true")
    until_reason(user, first, "absent/locks")
    user.run("cancel", first)
    held = gate()
    second = user.submit("--after", user.submit(*held.command()), "--", "true")
    tasks = Path(user.show(second)["run_dir"]) / "tasks"
    tasks.rmdir()
    tasks.touch()
    held.open()
    status = user.wait(second)
    assert (status["cause"], "Not a directory" in status["reason"]) == ("runner-failed", True)


@pytest.mark.slow
@SIGNALS
def test_a_submit_that_is_cut_off_at_any_step_gives_one_job_or_none(user, number):
    # The first submit has more steps, and would shift those of the rest.
    told = [user.submit("--", "sh", "-c", "echo $ACCELCTL_JOB_ID >>runs")]
    for step in itertools.count(1):
        done = struck(user, number, step, "submit", "--env", "WORD=x", "--", "sh", "-c", "echo $ACCELCTL_JOB_ID >>runs")
        assert "Traceback" not in done.stderr
        told += done.stdout.split()
        if done.returncode == UNHARMED:
            break
    jobs = [path.stem for path in user.state.glob("jobs/j*.json")]
    ended, ran = (
        json.loads(user.run("wait", "--json", *jobs, code=None).stdout),
        (user.cwd / "runs").read_text().split(),
    )
    assert step > 8 and set(told) <= set(ran)
    assert sorted(ran) == sorted(job["id"] for job in ended if job["state"] == "succeeded")
    assert all("never ran" in job["reason"] for job in ended if job["state"] != "succeeded")
    until(lambda: not processes_of(user), "every process to end")
    assert list(user.state.rglob("*environment.json*")) == []
