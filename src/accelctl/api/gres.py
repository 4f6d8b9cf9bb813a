"""The GPU configuration of a Slurm cluster."""

import os
from collections.abc import Sequence

from accelctl.model.finding import Finding

_Path = str | os.PathLike[str]


def check_gres(
    directory: _Path | None = None,
    *,
    slurm_version: str | None = None,
    inventory: _Path | Sequence[_Path] = (),
    live: bool = False,
) -> list[Finding]:
    """The findings of `accelctl gres check`. With no directory, of this machine's Slurm configuration.

    `inventory` is one `[NODE=]FILE` or several. A fault in the configuration is a finding; BadInput is for a
    configuration that is absent or past a limit.
    """
    from accelctl.gres.admin.checking import check_site
    from accelctl.settings import config

    files = [inventory] if isinstance(inventory, str | os.PathLike) else inventory
    folder = None if directory is None else os.fspath(directory)
    return check_site(config.load(), folder, slurm_version, [os.fspath(each) for each in files], live).findings
