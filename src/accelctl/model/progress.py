"""How slow work reports on itself, to whichever face is listening."""

from collections.abc import Callable

#: Called with what is being done, how much is done, and how much there is (None if that is unknown).
Progress = Callable[[str, float, float | None], None]
#: Called with something that the user should know.
Warn = Callable[[str], None]


def unreported(activity: str, done: float, total: float | None) -> None:
    """For a caller who is not listening."""
