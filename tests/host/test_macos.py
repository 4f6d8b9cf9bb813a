"""The usual laptop is a Mac. These run with what it lacks taken away; none has run on a real one."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.beds.base import until
from tests.beds.macos import MacBed
from tests.jobs.probes import is_alive, outcome, runners_of, until_reason

#: A child in a session of its own that ignores SIGTERM, as torchrun's may, and an orphan in a group of its own.
SPREAD = """
import os, signal, time
for leave in (os.setsid, os.setpgrp):
    if os.fork() == 0:
        leave()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if leave is os.setsid or os.fork() == 0:
            os.write(os.open("pids", os.O_WRONLY | os.O_APPEND | os.O_CREAT), b"%d " % os.getpid())
            time.sleep(170)
        os._exit(0)
time.sleep(170)
"""


@pytest.fixture
def mac(user):
    with MacBed(user) as bed:
        yield bed


def test_jobs_run_with_no_settings(mac, user):
    lacking = "[ ! -e /proc/self ] && ! command -v setsid && ulimit -n; exit 3"
    assert user.run("run", "--env", "PATH=/nowhere", "--", "/bin/sh", "-c", lacking, code=3).stdout == "256\n"
    user.write("tasks", "echo $WORD\naccelctl run -- sh -c 'echo inner'\n")
    assert sorted(user.run("run", "--setup", "export WORD=set", "--tasks", "tasks").stdout.split()) == ["inner", "set"]
    assert "8G" in user.run("submit", "--mem", "9G", "--", "true", code=2).stderr


@pytest.mark.slow
def test_the_other_commands_work(mac, user):
    with user.spawn("shell") as terminal:
        terminal.sendline("exit 4")
        assert terminal.exit_code() == 4
    for command in ("why j1", "gpus", "target check", "stack plan torch", "clean"):
        user.run(*command.split())
    assert "findings" in user.json("doctor", code=None)


@pytest.mark.slow
def test_cancel_ends_what_has_left_the_jobs_group_or_session(mac, user):
    job = user.submit("--", sys.executable, "-c", SPREAD)
    pids = until(lambda: len(found := user.until_written("pids").split()) == 2 and found, "both processes")
    assert user.json("cancel", job)[0]["state"] == "cancelled"
    assert [pid for pid in pids if is_alive(pid)] == []


@pytest.mark.slow
def test_the_queue_outlives_a_new_host_name_and_its_runners(mac, user, gate):
    user.configure("[targets.local]\ncpus = 1\n")
    held = gate()
    first = user.submit(*held.command())
    arrival = held.reached()
    mac.join_network("dhcp-10-1-2-3")
    second = user.submit("--", "sh", "-c", ":")
    until_reason(user, second, "a CPU slot")
    for pid in sorted(runners_of(user), key=lambda pid: pid == arrival.runner):
        os.kill(pid, signal.SIGKILL)
    assert list(map(outcome, user.json("wait", first, second, code=1))) == [("failed", None), ("succeeded", 0)]
    assert not is_alive(arrival.pid)


@pytest.mark.slow
def test_a_job_goes_over_ssh_by_a_socket_whose_path_fits(user, sshd):
    with MacBed(user):
        user.write("sent", "there and back\n")
        user.run("run", "--on", "ssh:host1", "--output", "result", "--", "cp", "sent", "result")
    assert (user.cwd / "result").read_text() == "there and back\n"
    sockets = re.findall(r"ssh: (\S+) \[mux\]", subprocess.check_output(["ps", "axww"], text=True, errors="replace"))
    # ssh first binds the path with 17 more characters, and a directory's user id can have ten digits.
    assert sockets and min(map(len, sockets)) + 17 + 9 < 104
