"""Makes findings."""

from collections.abc import Iterable

from accelctl.backends.slurm.syntax.conf import Statement
from accelctl.model import hostlist
from accelctl.model.finding import Finding, Severity

Place = tuple[str | None, int | None]


def at(statement: Statement, *keys: str) -> Place:
    return statement.file, statement.line_of(*keys)


def report(severity: Severity, code: str, place: Place, message: str, fix: str, *evidence: str) -> Finding:
    return Finding(code, severity, message, fix, *place, evidence)


def cited(statement: Statement, *keys: str) -> str:
    return "{}:{}".format(*at(statement, *keys))


def brief(text: str, most: int = 80) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def nodes(names: Iterable[str]) -> str:
    return brief(hostlist.fold(names), 200)


def gpus(number: int, kind: str = "") -> str:
    return f"{number:,} {kind + ' ' if kind else ''}GPU{'' if number == 1 else 's'}"
