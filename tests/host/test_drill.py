"""200 jobs from 8 submitters on 4 GPUs, while clients and runners are killed at random."""

import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.beds.base import until
from tests.jobs.probes import processes_of, runners_of
from tests.stand_ins.nvml import T4

SUBMITTERS, JOBS_EACH = 8, 25
#: The kernel drops a job's own lock on each GPU when it dies, so only a true overlap is noted.
WORK = """
echo "$1" >>started
descriptor=3
for gpu in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do
    eval "exec $((descriptor += 2))>$gpu"
    flock -n $descriptor || echo "$1 $gpu" >>clashes
done
sleep 0.1
echo "$1" >>finished
"""


def submit_all(user, seed):
    """The id that was printed, if any, for each job's name."""
    chance, printed = random.Random(seed), {}
    for number in range(JOBS_EACH):
        name = f"{seed}-{number}"
        client = user.start("submit", "--name", name, "--gpu", chance.choice("1112"), "--", "sh", "work.sh", name)
        if chance.random() < 0.2:
            # Its first moments are Python's start-up, where a kill would show nothing.
            until(lambda: client.poll() is not None or has_record(user, name), "a record")  # noqa: B023
            client.kill()
        out, err = client.communicate()
        assert client.returncode in (0, -signal.SIGKILL), err
        printed[name] = out.strip()
    return printed


def has_record(user, name):
    recent = sorted((user.state / "jobs").glob("j*.json"), key=lambda path: int(path.stem[1:]))[-SUBMITTERS:]
    return any(f'"{name}"' in path.read_text() for path in recent)


def kill_runners(user, enough):
    chance, kills = random.Random(0), 0
    while not enough.wait(chance.uniform(0.05, 0.5)):
        with suppress(IndexError, ProcessLookupError):
            os.kill(chance.choice(sorted(runners_of(user))), signal.SIGKILL)
            kills += 1
    return kills


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_gpu_is_given_twice_and_no_job_is_lost_or_run_twice(user):
    user.give_gpus(T4, T4, T4, T4)
    user.write("work.sh", WORK)
    enough = threading.Event()
    with ThreadPoolExecutor(SUBMITTERS + 1) as pool:
        killer = pool.submit(kill_runners, user, enough)
        try:
            batches = list(pool.map(lambda seed: submit_all(user, seed), range(SUBMITTERS)))
        finally:
            enough.set()
    printed = {name: job for batch in batches for name, job in batch.items()}
    statuses = user.json("wait", *(each["id"] for each in user.json("jobs", "--all")), code=None)
    by_name = {each["name"]: each for each in statuses}
    started, finished = (Counter((user.cwd / name).read_text().split()) for name in ("started", "finished"))

    assert not (user.cwd / "clashes").exists()
    assert set(started.values()) == {1}
    assert len(statuses) == len(by_name) == len(printed) == 200
    assert all(by_name[name]["id"] == job for name, job in printed.items() if job)
    for name, status in by_name.items():
        if status["state"] == "succeeded":
            assert name in finished
        elif "never ran" in status["reason"]:
            assert name not in started
            assert not printed[name]
        else:
            # Until it has started its program, a job's process looks like a runner, so a kill may hit that too.
            assert status["state"] == "failed"
            assert "runner was killed" in status["reason"] or status["exit_code"] == 128 + signal.SIGKILL

    # A kill costs at most the job that it hit.
    failures = sum(each["state"] != "succeeded" and bool(printed[each["name"]]) for each in statuses)
    assert 0 < failures <= killer.result()
    assert not all(printed.values())
    until(lambda: not processes_of(user), "every process to end")
