"""How slow work reports on itself, to whichever face is listening."""

from collections.abc import Callable

#: Called with what is being done, how much is done, and how much there is (None if that is unknown).
Progress = Callable[[str, float, float | None], None]
#: Called with something that the user should know.
Warn = Callable[[str], None]


def ignore(*_: object) -> None:
    """Takes any news, for a caller who is not listening."""
