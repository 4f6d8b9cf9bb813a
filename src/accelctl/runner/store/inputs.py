"""Makes data that is already on a host visible in a working directory."""

import os
from typing import List, Optional, Tuple


def problem(workdir: Optional[str], links: List[Tuple[str, str]]) -> Optional[str]:
    """`workdir` is None if it is yet to be made."""
    for source, name in links:
        if not os.path.exists(source):
            return f"{source} does not exist"
        path = os.path.join(workdir, name) if workdir else None
        if path and os.path.lexists(path) and os.path.realpath(path) != os.path.realpath(source):
            return f"{path} already exists and is not {source}"
    return None


def link(workdir: str, links: List[Tuple[str, str]]) -> None:
    for source, name in links:
        path = os.path.join(workdir, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            os.symlink(source, path)
        except FileExistsError:
            if os.path.realpath(path) != os.path.realpath(source):
                raise
