"""Ways to see what is asked of Grid Engine, and to ask it directly."""

import subprocess
import sys
from itertools import pairwise

from accelctl.backends.gridengine.syntax import parse_values

_SUBMIT = """
from accelctl.jobs.session import Session
from accelctl.model.job import *
import os
session = Session()
print(session.submit(session.plan(Job(name="direct", workdir=os.getcwd(), {fields}), "gridengine")).id)
"""


def plan(user, *options):
    return user.json("submit", "--dry-run", *options, "--", "true")


def asked(user, *options):
    """The hard queues, the parallel environment and the resources of a dry run."""
    words = plan(user, *options)["submit_commands"][-1]
    hard = words[: words.index("-soft")] if "-soft" in words else words
    found = parse_values(",".join(value for option, value in pairwise(hard) if option == "-l"))
    found["queues"] = set(hard[hard.index("-q") + 1].split(","))
    return {**found, "pe": " ".join(hard[hard.index("-pe") + 1 :][:2])} if "-pe" in hard else found


def submit_job(user, fields):
    """For the fields of a Job that have no flag."""
    command = [sys.executable, "-c", _SUBMIT.format(fields=fields)]
    done = subprocess.run(command, env=user.env, cwd=user.cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def qsub(bed, user, script, *options):
    """A job that accelctl knows nothing of."""
    printed = bed.ask("qsub", "-terse", "-cwd", "-N", "plain", *options, input=script, cwd=user.cwd)
    return printed.strip().partition(".")[0]


def left_on(bed, host, resource):
    return bed.ask("qhost", "-F", resource, "-h", host).rpartition("=")[2].strip()
