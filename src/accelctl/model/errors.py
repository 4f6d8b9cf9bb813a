"""Errors say what went wrong and what to do next."""

from collections.abc import Iterable


class Error(Exception):
    """An operation failed. The base of every error that accelctl raises."""

    exit_code = 1


class BadInput(Error):
    """An option, a file or a setting is wrong."""

    exit_code = 2


class UnknownName(BadInput):
    """The site has no queue, or parallel environment, of that name."""

    def __init__(self, kind: str, name: str, known: Iterable[str], near: Iterable[str] = ()) -> None:
        known = list(dict.fromkeys(known))
        super().__init__(f"unknown {kind} {name!r}.{did_you_mean(name, near or known)} There are: {', '.join(known)}.")
        self.name = name


class Unsatisfiable(Error):
    """Nothing on the target could ever run the job."""

    exit_code = 2


class Refused(Unsatisfiable):
    """The scheduler said no, so nothing was queued."""

    def __init__(self, scheduler: str, said: str, is_over_limit: bool = False, needs_option: bool = False) -> None:
        super().__init__(f"{scheduler} refused the job: {said.rstrip('.')}.")
        self.said = said.rstrip(".")
        #: The user has too many jobs there, which time will mend.
        self.is_over_limit = is_over_limit
        #: The site wants an option that only the user can give.
        self.needs_option = needs_option


class NeverRuns(Refused):
    """The scheduler would take the job and never start it. Nothing is queued."""


class Unreachable(Error):
    """The target did not answer. Its jobs may be fine, and trying again may work."""


class NotQueued(Error):
    """A submission got no reply, and the job was not found afterwards. It might yet turn up."""


def did_you_mean(wrong: str, valid: Iterable[str], prefix: str = "") -> str:
    """Returns a sentence that suggests the nearest valid word, with the prefix. Empty if none is near."""
    import difflib

    by_lower = {word.lower(): word for word in valid}
    scrambled = [word for word in by_lower if sorted(word) == sorted(wrong.lower())]
    nearest = scrambled or difflib.get_close_matches(wrong.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {prefix}{by_lower[nearest[0]]}?" if nearest else ""
