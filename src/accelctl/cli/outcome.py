"""What the commands that stay with a job share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from accelctl.cli.progress import showing_progress
from accelctl.cli.status_words import describe
from accelctl.cli.terminal import say, warn
from accelctl.jobs import fetching
from accelctl.jobs.session import Events, Session
from accelctl.model.errors import Error
from accelctl.model.job import Reference
from accelctl.model.progress import ignore
from accelctl.model.status import Status
from accelctl.runner.task.verdicts import NEVER_RAN


@contextmanager
def failing_as_never_ran() -> Iterator[None]:
    """1 could be taken for the job's own code."""
    try:
        yield
    except Error as error:
        if error.exit_code == 1:
            error.exit_code = NEVER_RAN
        raise


def write_output(kind: str, data: bytes) -> None:
    (sys.stdout if kind == "out" else sys.stderr).buffer.write(data)


def stream(session: Session, reference: Reference, each_round: Callable[[Status], None] = ignore) -> Status:
    """Shows a job's output as it comes, and says why when none does. Returns how the job ended."""
    told = None

    def end_round(status: Status) -> None:
        nonlocal told
        sys.stdout.buffer.flush()
        sys.stderr.buffer.flush()
        if status.state in ("pending", "unknown") and status.reason not in (None, told):
            told = status.reason
            say(describe(status))
        each_round(status)

    return session.follow([reference], Events(tell=say, output=write_output, each_round=end_round))[0]


def bring_home(session: Session, job_id: str) -> bool:
    """Fetches a job's outputs. Returns False if something that the job made has not come."""
    try:
        with showing_progress() as progress:
            fetched = fetching.fetch(session, session.store.get(job_id), progress=progress)
    except Error as error:
        say(f"the outputs of {job_id} are not home: {error}\nRun `accelctl fetch {job_id}`.")
        return False
    for problem in fetching.problems(job_id, fetched):
        warn(problem)
    return not fetched.refused


def report_end(status: Status) -> None:
    if status.state != "succeeded" or status.reason:
        say(describe(status))
