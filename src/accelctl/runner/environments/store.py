"""Where environments live, under ROOT/stacks. docs/stack.md has the layout."""

import os
from contextlib import suppress
from typing import List, Optional

from ..system import files
from ..system.files import Json

FORMAT = 1
RECORD = "accelctl-stack.json"
PINS = "requirements.lock"
#: In an environment: a file as old as its last use, and a list of the links that were made to it.
USED, LINKS = "accelctl-used", "accelctl-links"


def _record(path: str) -> Optional[Json]:
    try:
        record: Optional[Json] = files.read_json(path)
    except ValueError:
        return None
    if record and record.get("format", FORMAT) > FORMAT:
        raise OSError(f"{path} is from a newer accelctl; upgrade this one")
    return record


def ready(folder: str) -> Optional[Json]:
    """The record of a request's finished environment, if there is one and its Python is still there."""
    # Before the look, so that a clean-up either sees this use or has already taken the record away.
    with suppress(OSError):
        os.utime(os.path.join(folder, "current", USED))
    record = _record(os.path.join(folder, "current", RECORD))
    return record if record and os.path.exists(record["prefix"] + "/bin/python") else None


def record_of(python: str) -> Optional[Json]:
    """None if the Python is not in one of ours."""
    return _record(os.path.join(os.path.dirname(os.path.dirname(python)), RECORD))


def check_link(link: str) -> str:
    link = os.path.abspath(os.path.expanduser(link))
    if os.path.lexists(link) and not os.path.islink(link):
        raise OSError(f"{link} exists and is not a link, so it is left alone. Name another place with --link")
    return link


def _point(link: str, prefix: str) -> None:
    """Nobody ever finds the link absent."""
    os.makedirs(os.path.dirname(check_link(link)), exist_ok=True)
    draft = f"{link}.{os.urandom(4).hex()}"
    os.symlink(prefix, draft)
    os.replace(draft, link)


def make_current(prefix: str) -> None:
    """From now on the request's jobs take this environment, and a rebuild takes its versions."""
    folder = os.path.dirname(prefix)
    files.write_bytes(os.path.join(folder, PINS), files.read_bytes(os.path.join(prefix, PINS)) or b"")
    _point(os.path.join(folder, "current"), prefix)


def links_to(prefix: str) -> List[str]:
    """The user's links that still lead to it."""
    made = os.fsdecode(files.read_bytes(os.path.join(prefix, LINKS)) or b"").split("\0")
    return [link for link in dict.fromkeys(made) if link and os.path.realpath(link) == os.path.realpath(prefix)]


def put_in_use(prefix: str, link: str) -> None:
    if link not in links_to(prefix):
        with open(os.path.join(prefix, LINKS), "ab") as made:
            made.write(os.fsencode(link) + b"\0")
    make_current(prefix)
    _point(link, prefix)


def installed(stacks: str, framework: Optional[str]) -> Optional[str]:
    """The Python of the stack that was installed last."""
    links = [os.path.join(stacks, name) for name in files.names_in(stacks) if framework in (None, name)]
    links = [link for link in links if os.path.islink(link) and os.path.exists(link + "/bin/python")]
    return max(links, key=lambda link: os.lstat(link).st_mtime_ns) + "/bin/python" if links else None
