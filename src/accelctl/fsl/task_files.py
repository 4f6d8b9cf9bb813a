"""Task files, which are checked now and read again as each task starts."""

import os

from accelctl.fsl import programs
from accelctl.model.errors import BadInput
from accelctl.model.job import MOST_TASKS
from accelctl.runner import shell_lines
from accelctl.settings.textfile import MOST_BYTES

#: A line goes to the shell as one argument, and Linux takes none that is longer.
_LONGEST_LINE = 2**17 - 1


def read(path: str) -> list[str]:
    try:
        if not os.path.isfile(path):
            raise BadInput(f"the task file {path} does not exist, or is not a file that its tasks could read later.")
        if os.path.getsize(path) > MOST_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB.")
        lines = shell_lines.task_lines(path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.") from None
    if len(lines) > MOST_TASKS:
        raise BadInput(f"{path} has {len(lines):,} lines, and a task file takes at most {MOST_TASKS:,}.")
    if any(b"\0" in line for line in lines):
        raise BadInput(f"{path} holds NUL bytes, so it is binary or UTF-16 with no mark. Save it as UTF-8.")
    if len(longest := max(lines, key=len, default=b"")) > _LONGEST_LINE:
        raise BadInput(
            f"{path}, line {lines.index(longest) + 1} is longer than the limit of 128 KiB. Put it in a script."
        )
    return list(map(os.fsdecode, lines))


def checked(path: str, lines: list[str]) -> list[str]:
    """Less the blank lines that editors leave at the end. Any other would shift the tasks' numbers."""
    lines = lines[: max((number for number, line in enumerate(lines, 1) if line.strip()), default=1)]
    seen = set()
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            kind = "a comment" if line.strip() else "blank"
            raise BadInput(f"{path}, line {number} is {kind}, but each line is a task. Remove it.")
        program = programs.first_in(line)
        if program not in seen and not programs.is_shells_own(program):
            programs.require(program, f"{path}, line {number}: ")
        seen.add(program)
    return lines
