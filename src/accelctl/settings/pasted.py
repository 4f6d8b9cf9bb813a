"""Reads what a program once printed: a log, a capture or a snapshot, however it was saved or passed on."""

import re
import sys

from accelctl.model.errors import BadInput
from accelctl.settings.textfile import encoding_of


def read_pasted(path: str, most_bytes: int, if_larger: str = "") -> str:
    """Logs hold any bytes, so none is refused for its encoding. `-` is the standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as stream:
            data = stream.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path[:200]}: {error.strerror}.") from error
    if len(data) > most_bytes:
        name = "the input" if path == "-" else path
        raise BadInput(f"{name} is larger than the limit of {most_bytes >> 20} MiB. {if_larger}".strip())
    # A log that was rotated in place starts with NULs.
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff").replace("\0", "")


def unfenced(text: str) -> str:
    """JSON that was pasted into a report may come back inside its code fence."""
    text = text.strip().removesuffix("\x1a")
    return re.sub(r"^```\w*", "", text).removesuffix("```").strip() if text.startswith("```") else text
