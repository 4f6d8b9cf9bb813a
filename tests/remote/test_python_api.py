"""The Python API on a remote host."""

import subprocess
import sys

import pytest

MANY = """
import accelctl
from concurrent.futures import ThreadPoolExecutor

jobs = [accelctl.submit(["echo", str(number)], on="box") for number in range(12)]
with ThreadPoolExecutor(12) as pool:
    jobs += pool.map(lambda number: accelctl.submit(["echo", str(number)], on="box"), range(12, 24))
    print(*pool.map(lambda job: job.wait().state + ":" + job.logs().strip(), jobs))
"""


@pytest.mark.slow
def test_many_jobs_from_many_threads_keep_within_sshds_ten_sessions(box, user):
    done = subprocess.run([sys.executable, "-c", MANY], env=user.env, cwd=user.cwd, capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()) == ("", [f"succeeded:{number}" for number in range(24)])
