"""What to make of a scheduler's reply, or of the lack of one."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from accelctl.model.errors import NotQueued, Refused, Unreachable

#: As `runner.commands.run_all` gives it.
Reply = Mapping[str, Any]

#: How long a scheduler's command may take, in seconds.
PATIENCE = 120
#: A busy scheduler may work through a submission after our first question, so we ask a few times.
_LOOKUP_PAUSES = (0, 1, 2)
_LOOKUP_PATIENCE = 60
#: Sites word these as they like. They are read only in order not to make a job dearer.
_TOO_MANY_JOBS = re.compile(
    r"(?i)(Max|Grp)SubmitJob|jobs are allowed per (user|cluster)|(too many|[0-9]+|number of) (\w+ ){0,2}jobs\b|"
    r"job (count|limit|quota)"
)
_NEEDS_OPTION = re.compile(r"(?i)--(mem|time|account|cpus|comment|constraint|wckey|licen)|must (state|give|set)\b")


def complaint(reply: Reply) -> str:
    lines = [line.strip() for line in (reply["err"] or reply["out"]).splitlines() if line.strip()]
    return "; ".join(dict.fromkeys(lines))[:1000] or f"exit code {reply['code']}"


def refusal_in(scheduler: str, said: str) -> Refused:
    return Refused(scheduler, said, bool(_TOO_MANY_JOBS.search(said)), bool(_NEEDS_OPTION.search(said)))


def _when_answered(find: Callable[[], str | None], deadline: float) -> str | None:
    while True:
        try:
            return find()
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(_LOOKUP_PAUSES[-1])


def recover_id(scheduler: str, said: str, was_refused: bool, find: Callable[[], str | None]) -> str:
    """For a submission that printed no id. `find` looks for the job by its label."""
    deadline = time.monotonic() + _LOOKUP_PATIENCE
    for pause in _LOOKUP_PAUSES[:1] if was_refused else _LOOKUP_PAUSES:
        time.sleep(pause)
        if found := _when_answered(find, deadline):
            return found
    if was_refused:
        raise refusal_in(scheduler, said)
    raise NotQueued(f"{scheduler} did not take the job ({said})")
