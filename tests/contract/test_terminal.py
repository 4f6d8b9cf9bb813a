"""On every backend: a user at a real terminal."""

import signal

import pytest

from tests.beds.base import until
from tests.jobs.probes import is_alive, outcome


def test_ctrl_c_cancels_the_job(target, gate):
    held = gate()
    with target.user.spawn("run", *target.where, *held.command()) as terminal:
        arrival = held.reached()
        terminal.sendintr()
        terminal.expect("was cancelled")
        assert terminal.exit_code() == 128 + signal.SIGINT
    assert target.user.json("jobs")[0]["state"] == "cancelled"
    assert not is_alive(arrival.pid)


@pytest.mark.slow
def test_a_closed_terminal_leaves_the_job_running(target, gate):
    held = gate()
    with target.user.spawn("run", *target.where, *held.command("echo finished")) as terminal:
        held.reached()
        terminal.hang_up()
    (status,) = target.user.json("jobs")
    assert status["state"] == "running"
    held.open()
    assert outcome(target.user.wait(status["id"])) == ("succeeded", 0)
    assert target.user.run("logs", status["id"]).stdout == "finished\n"


def test_a_shell_has_a_terminal_its_gpus_and_ctrl_c(target):
    with target.user.spawn("shell", "--on", target.on, *target.gpus(2)) as terminal:
        # The quotes keep the echo of what is typed from matching.
        terminal.sendline("[ -t 0 ] && [ -t 1 ] && echo h''as $CUDA_VISIBLE_DEVICES in $ACCELCTL_JOB_ID.")
        terminal.expect(r"has [-\w]+,[-\w]+ in (j[0-9]+)\." if target.gpu else r"has in (j[0-9]+)\.")
        job = terminal.match[1]
        assert target.user.show(job)["state"] == "running"
        terminal.sendline("sh -c \"echo a''sleep; exec sleep 170\"")
        terminal.expect("asleep")
        terminal.sendintr()
        terminal.expect(r"[$#] ")
        terminal.sendline("exit 3")
        assert terminal.exit_code() == 3
    assert outcome(target.user.show(job)) == ("failed", 3)


@pytest.mark.slow
@pytest.mark.needs("own-machines")
def test_a_shell_can_wait_for_a_job(target, gate):
    held = gate()
    parent = target.submit(*held.command())
    with target.user.spawn("shell", "--on", target.on, "--after", parent, "--", "sh", "-c", "exit 5") as terminal:
        until(lambda: len(target.user.json("jobs")) == 2, "the shell's record")
        held.open()
        assert terminal.exit_code() == 5, terminal.before
    first, second = target.user.json("jobs")
    assert first["ended"] <= second["started"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["cancel", "closed terminal"])
def test_a_shell_that_is_cut_off_gives_its_allocation_back(target, gate, ending):
    held = gate()
    with target.user.spawn("shell", "--on", target.on, *target.gpus(1), *held.command()) as terminal:
        arrival = held.reached()
        job = target.user.json("jobs")[0]["id"]
        if ending == "cancel":
            target.user.run("cancel", job)
            assert terminal.exit_code() != 0
        else:
            terminal.hang_up()
    status = target.user.wait(job)
    assert status["state"] == "cancelled", status["reason"]
    until(lambda: not is_alive(arrival.pid), "the shell to end")
    assert target.run(*target.gpus(target.gpu_count), "--", "echo", "free").stdout == "free\n"
