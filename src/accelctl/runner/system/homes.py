"""Where a host keeps accelctl's settings and state."""

import os
from typing import List, Optional, Tuple

from . import files

_MOST_BYTES = 2**20


def _xdg_folder(variable: str, fallback: str) -> str:
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser(fallback), "accelctl")


def state_dir() -> str:
    return _xdg_folder("XDG_STATE_HOME", "~/.local/state")


def settings_files() -> List[str]:
    """The site's, then the user's."""
    return [
        os.environ.get("ACCELCTL_SITE_CONFIG") or "/etc/accelctl/config.toml",
        os.environ.get("ACCELCTL_CONFIG") or os.path.join(_xdg_folder("XDG_CONFIG_HOME", "~/.config"), "config.toml"),
    ]


def read_settings() -> List[Tuple[str, str]]:
    """Each file that exists, with its bytes as Latin-1 text."""
    found: List[Tuple[str, str]] = []
    for path in filter(os.path.exists, settings_files()):
        with open(path, "rb") as stream:
            found.append((path, files.Octets(stream.read(_MOST_BYTES), "latin-1")))
    return found


def spare_name() -> str:
    """The name of this user's folder in a directory that others may use too."""
    return f".accelctl-{os.getuid()}"


def spare_roots(beside: Optional[str]) -> List[str]:
    """Places to use as a root where the home directory will not do: scratch space, then the folder `beside`."""
    parents = [os.environ.get("SCRATCH"), os.environ.get("WORK"), beside]
    home = os.path.join(os.path.realpath(os.path.expanduser("~")), "")
    roots = []
    for parent in filter(None, parents):
        is_in_home = home != "/" and os.path.join(os.path.realpath(parent), "").startswith(home)
        if os.path.isabs(parent) and os.path.isdir(parent) and not is_in_home and "$" not in parent:
            roots.append(os.path.join(parent, spare_name()))
    return list(dict.fromkeys(roots))


def make_own_folder(path: str) -> bool:
    """Makes a private folder that git ignores. False if that fails, or if another user could change what is in it."""
    try:
        files.make_private_folder(path)
        found = os.lstat(path)
        if found.st_uid != os.getuid() or found.st_mode & 0o022:
            return False
        files.write_text(os.path.join(path, ".gitignore"), "*\n")
    except OSError:
        return False
    return True
