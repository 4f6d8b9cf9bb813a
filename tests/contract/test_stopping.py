"""On every backend: the ways in which a job is cut short."""

import os
import signal

import pytest

from tests.beds.base import until
from tests.jobs.probes import Tree, is_alive, outcome


@pytest.mark.slow
def test_the_time_limit_ends_the_whole_tree(target, tmp_path):
    tree = Tree(tmp_path / "pids")
    done = target.run("--time", "3s", *tree.command, code=None)
    assert done.returncode not in (0, 125)
    assert "time limit" in done.stderr
    assert target.user.json("jobs")[0]["state"] == "timeout"
    assert tree.survivors() == []


@pytest.mark.slow
def test_cancel_ends_the_whole_tree_even_if_it_ignores_the_signal(target, tmp_path):
    tree = Tree(tmp_path / "pids", ignoring="TERM HUP")
    job = target.submit(*tree.command)
    assert len(tree.survivors()) == 4
    target.user.run("cancel", job)
    assert target.user.wait(job)["state"] == "cancelled"
    assert tree.survivors() == []


@pytest.mark.slow
@pytest.mark.needs("own-machines")
def test_a_cancelled_job_has_not_succeeded_and_a_waiting_one_never_runs(target, gate):
    user, first, second = target.user, gate(), gate()
    whole_host = target.gpus(target.gpu_count)
    running = target.submit(*whole_host, "--", "sh", "-c", f"trap 'echo saved; exit 0' TERM; {first.script}")
    first.reached()
    waiting = target.submit(*whole_host, *second.command())
    assert [each["state"] for each in user.json("cancel", running, waiting)] == ["cancelled", "cancelled"]
    assert user.run("wait", running, code=None).returncode not in (0, 125)
    assert user.run("logs", running).stdout == "saved\n"
    user.run("wait", waiting, code=125)

    target.run(*whole_host, "--", "true")
    assert second.arrivals() == []
    finished = user.json("jobs")[-1]["id"]
    assert outcome(user.json("cancel", finished)[0]) == ("succeeded", 0)


def test_a_job_whose_runner_is_killed_fails_and_its_processes_end(target, gate):
    held = gate()
    job = target.submit(*held.command())
    arrival = held.reached()
    os.kill(arrival.runner, signal.SIGKILL)
    status = target.user.wait(job)
    assert status["state"] == "failed"
    assert "runner" in status["reason"]
    until(lambda: not is_alive(arrival.pid), "the orphan to end")
    assert len(held.arrivals()) == 1
