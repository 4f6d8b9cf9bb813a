"""Arrays that are larger than Slurm takes."""

from itertools import accumulate

import pytest

from tests.beds.slurm import Node, SlurmBed
from tests.jobs.probes import refusal, sbatch_options

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def bed(cluster):
    return cluster(SlurmBed((Node("n0"),), ("all Nodes=n0 Default=YES",), ("MaxArraySize=4", "MaxJobCount=50")))


def test_an_array_past_max_array_size_is_still_one_job(user, gate):
    held = gate()
    job = user.submit(
        "--array", "1-8,5000-5010:10", *held.command("echo $ACCELCTL_TASK_ID; [ $ACCELCTL_TASK_ID != 7 ]")
    )
    on_task, on_whole = (user.submit("--after", parent, "--", "true") for parent in (f"{job}.5010", job))
    # Slurm 24.11 would refuse afterok once it had forgotten a part that ended early.
    assert sbatch_options(user, "--after", job)["dependency"] == "afterany:" + user.show(job)["native_id"].replace(
        ",", ":"
    )
    held.reached(10)
    user.run("cancel", f"{job}.6")
    held.open()
    status, *children = user.json("wait", job, on_task, on_whole, code=1)
    assert (status["task_counts"], status["failed_tasks"]) == ({"failed": 1, "cancelled": 1, "succeeded": 8}, [7])
    assert user.run("logs", job).stdout.split() == ["1", "2", "3", "4", "5", "7", "8", "5000", "5010"]
    assert [each["state"] for each in children] == ["succeeded", "cancelled"]


def test_the_limit_holds_across_the_parts(user):
    user.write("tasks", "echo 1 >>events; sleep 0.3; echo -1 >>events\n" * 6)
    user.run("run", "--tasks", "tasks", "--array", "1-6%3")
    events = list(map(int, (user.cwd / "events").read_text().split()))
    assert (len(events), max(accumulate(events)) <= 3) == (12, True)


def test_cancel_takes_every_part_out_of_the_queue(user, bed, gate):
    held = gate()
    job = user.submit("--array", "1-10%1", *held.command())
    held.reached()
    assert user.json("cancel", job)[0]["task_counts"] == {"cancelled": 10}
    assert bed.ask("squeue", "-h", "-t", "pending") == ""
    assert len(held.arrivals()) == 1


def test_a_hold_of_the_users_own_stays_on_every_part(user, bed):
    user.submit("--array", "1-8", "--native=--hold", "--", "true")
    assert bed.ask("squeue", "-h", "-o", "%r").split() == ["JobHeldUser"] * 2


def test_an_array_that_is_refused_halfway_runs_no_task(user, bed):
    assert "MaxJobCount" in refusal(user, "--array", "1-50")
    denied = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    user.put_on_path("sbatch", f'mkdir called 2>/dev/null && exec /usr/bin/sbatch "$@"; {denied}')
    assert "QOSMaxSubmitJobPerUserLimit" in user.run("run", "--array", "1-8", "--", "touch", "ran", code=2).stderr
    assert (bed.ask("squeue", "-h"), user.json("jobs")) == ("", [])
    assert not (user.cwd / "ran").exists()
