"""Jobs as squeue lists them."""

import re
from typing import NamedTuple

from accelctl.model.status import State
from accelctl.runner.rundir import NO_RESULT

#: The free text comes last, so that nothing in it can shift a field.
QUERY = ["squeue", "--me", "--all", "--noheader", "--states=all", "--format=%F|%K|%T|%N|%r|%k %o"]

_SPAN = r"[0-9]{1,10}(?:-[0-9]{1,10}(?::[1-9][0-9]{0,9})?)?"
_ENDED: dict[str, tuple[State, str]] = {
    "COMPLETED": ("failed", "Slurm says that it completed, but it recorded no result"),
    "FAILED": ("failed", NO_RESULT),
    "CANCELLED": ("cancelled", "it was cancelled in Slurm"),
    "TIMEOUT": ("timeout", "it reached its time limit"),
    "DEADLINE": ("timeout", "it missed its deadline"),
    "OUT_OF_MEMORY": ("failed", "it ran out of memory"),
    "NODE_FAIL": ("failed", "its node failed"),
    "BOOT_FAIL": ("failed", "its node did not boot"),
    "PREEMPTED": ("failed", "Slurm preempted it"),
}
_ACTIVE = {"RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "COMPLETING", "STAGE_OUT"}


class Row(NamedTuple):
    job_id: str
    #: Array indexes in the text form of `runner.ranges`; None outside an array.
    indexes: str | None
    state: str
    nodes: str
    reason: str
    #: The job's comment and command.
    text: str

    @property
    def was_refused(self) -> bool:
        """Whether it ended on no node. Slurm lists so some jobs that sbatch refused, and those that we withdrew."""
        return self.state in ("FAILED", "CANCELLED") and not self.nodes


def parse_rows(text: str) -> list[Row]:
    rows = []
    for line in text.split("\n"):
        fields = line.split("|", 5)
        if len(fields) == 6 and fields[0].isdecimal():
            indexes = re.match(rf"{_SPAN}(?:,{_SPAN})*", fields[1])
            nodes = "" if fields[3] in ("(null)", "n/a") else fields[3]
            rows.append(Row(fields[0], indexes[0] if indexes else None, fields[2], nodes, fields[4], fields[5]))
    return rows


def meaning(state: str, reason: str) -> tuple[State, str | None]:
    """What a Slurm state means for a task with no recorded result. A state that we do not know has not ended."""
    # Some releases call any death by a signal a launch failure.
    if state == "FAILED" and not re.match("None|NonZeroExitCode|RaisedSignal|JobLaunchFailure|$", reason):
        return "failed", f"Slurm could not start it: {reason}"
    if state in _ENDED:
        return _ENDED[state]
    if state in _ACTIVE:
        return "running", "Slurm has suspended it" if state in ("SUSPENDED", "STOPPED") else None
    if state == "REVOKED":
        return "pending", "another cluster of the federation has taken it"
    return "pending", "waiting in Slurm" + ("" if reason in ("None", "") else f": {reason}")
