"""Where fsl_sub keeps its records if the home directory is missing or read-only, as in a container."""

import os
from collections.abc import Sequence

from accelctl.model.errors import BadInput
from accelctl.runner import files, homes


def _can_write(folder: str) -> bool:
    try:
        files.make_private_folder(folder)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def state_dir() -> str:
    """The usual state directory if it can be written, or else a private one among the temporary files."""
    usual = homes.state_dir()
    if os.path.isabs(usual) and _can_write(usual):
        return usual
    parents = filter(None, (os.environ.get("TMPDIR"), "/tmp", "."))
    spares = (os.path.abspath(os.path.join(parent, homes.spare_name())) for parent in parents)
    return next(filter(homes.make_own_folder, spares), usual)


def shared_root(folders: Sequence[str]) -> str:
    """A root in the first of the job's own `folders` that can be written, since its nodes must see those."""
    spares = [os.path.abspath(os.path.join(folder, homes.spare_name())) for folder in folders if folder != os.devnull]
    if root := next(filter(homes.make_own_folder, spares), None):
        return root
    raise BadInput("neither the home directory nor this one can be written. Name a directory for the logs with -l.")
