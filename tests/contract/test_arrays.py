"""On every backend: arrays, task files and dependencies."""

import json
from itertools import accumulate

import pytest

from tests.jobs.probes import outcome

pytestmark = pytest.mark.needs("arrays")


def test_an_array_runs_each_task_once_and_names_those_that_failed(target):
    user = target.user
    script = 'echo "out $ACCELCTL_TASK_ID"; echo "err $ACCELCTL_TASK_ID" >&2; exit $((ACCELCTL_TASK_ID % 2 * 5))'
    job = target.submit("--array", "2-8:3,11", "--", "sh", "-c", script)
    (status,) = user.json("wait", job, code=5)
    assert (status["state"], status["failed_tasks"]) == ("failed", [5, 11])
    assert status["task_counts"] == {"failed": 2, "succeeded": 2}
    shown = user.run("show", job).stdout
    assert "2 failed, 2 succeeded" in shown
    assert "5,11" in shown

    one = user.run("logs", f"{job}.8")
    assert (one.stdout, one.stderr) == ("out 8\n", "err 8\n")
    assert user.run("logs", job).stdout == "out 2\nout 5\nout 8\nout 11\n"
    assert list(map(outcome, user.json("wait", f"{job}.2", f"{job}.5", code=5))) == [("succeeded", 0), ("failed", 5)]
    assert "has no task 3" in user.run("logs", f"{job}.3", code=2).stderr


@pytest.mark.slow
def test_an_array_keeps_to_its_limit_and_one_task_can_be_cancelled(target, gate, tmp_path):
    user, held, events = target.user, gate(), tmp_path / "events"
    job = target.submit("--array", "1-4%2", "--", "sh", "-c", f"echo 1 >>{events}; {held.script}; echo -1 >>{events}")
    held.reached(2)
    assert user.json("cancel", f"{job}.4")[0]["state"] == "cancelled"
    status = user.show(job)
    assert (status["state"], status["task_counts"]) == ("running", {"running": 2, "pending": 1, "cancelled": 1})
    held.open()
    assert user.wait(job)["task_counts"] == {"succeeded": 3, "cancelled": 1}
    assert max(accumulate(map(int, events.read_text().split()))) == 2
    assert len(held.arrivals()) == 3


def test_a_task_files_lines_go_to_a_shell(target):
    lines = ["\ufeff# a sweep", "echo 'a  b' | sed s,a,é,", "", "echo task $ACCELCTL_TASK_ID && exit 4", "echo 100%"]
    tasks = target.user.write("my tasks.txt", "\r\n".join(lines))
    done = target.run("--tasks", tasks, code=4)
    assert sorted(done.stdout.splitlines()) == ["100%", "task 2", "é  b"]
    (status,) = target.user.json("jobs")
    assert (status["name"], status["failed_tasks"]) == ("my tasks.txt", [2])


@pytest.mark.slow
def test_dependencies_wait_and_a_failure_cancels_what_needed_success(target, gate):
    user, held = target.user, gate()
    parent = target.submit("--array", "1-2", *held.command("exit $((ACCELCTL_TASK_ID - 1))"))
    on_good_task = target.submit("--after", f"{parent}.1", "--", "true")
    on_whole = target.submit("--after", parent, "--", "true")
    grandchild = target.submit("--after", on_whole, "--", "true")
    regardless = target.submit("--after-any", parent, "--after-any", on_whole, "--", "true")
    held.reached(2)
    assert [each["state"] for each in user.json("jobs")] == ["running", *["pending"] * 4]

    held.open()
    done = user.run("wait", "--json", on_good_task, on_whole, grandchild, regardless, code=125)
    statuses = json.loads(done.stdout)
    assert [each["state"] for each in statuses] == ["succeeded", "cancelled", "cancelled", "succeeded"]
    assert [each["cause"] for each in statuses] == [None, "parent-failed", "parent-failed", None]
    assert user.json("why", on_whole)["findings"][0]["fix"] == f"accelctl why {parent}"
    assert parent in statuses[1]["reason"]
    assert on_whole in statuses[2]["reason"]
    assert statuses[3]["started"] >= user.show(parent)["ended"]

    # Parents that have already ended count in the same way.
    assert target.run("--after", on_good_task, "--", "echo", "ran").stdout == "ran\n"
    late = target.run("--after", f"{parent}.2", "--", "echo", "ran", code=125)
    assert (late.stdout, f"{parent}.2" in late.stderr) == ("", True)
