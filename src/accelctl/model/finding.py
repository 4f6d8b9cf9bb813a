"""What a check has to say."""

from typing import Literal, NamedTuple


def listed(words: list[str], last: str = "and") -> str:
    unique = list(dict.fromkeys(words))
    return f" {last} ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))


Severity = Literal["error", "warning", "info"]


class Finding(NamedTuple):
    """Read it by attribute: later versions add fields."""

    #: Stable, and explained in the docs.
    code: str
    severity: Severity
    message: str
    fix: str | None = None
    file: str | None = None
    line: int | None = None
    #: What was seen that shows it.
    evidence: tuple[str, ...] = ()
