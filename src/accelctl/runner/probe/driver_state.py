"""What an installation of the driver must remember across a reboot."""

import os
from typing import Optional

from ..system import commands, files, linux
from ..system.files import Json

FORMAT = 1


def privilege() -> str:
    """`root`, `sudo`, `password` if sudo will ask for one, or `none`."""
    if os.getuid() == 0:
        return "root"
    code = commands.run_all([["sudo", "-n", "true"]], 30)[0]["code"]
    return {0: "sudo", commands.NOT_FOUND: "none"}.get(code, "password")


def note(stacks: str, driver: Optional[str]) -> None:
    """That the driver's packages were installed in this boot; or, with None, that nothing is left to do."""
    if driver is None:
        files.remove(stacks + "/driver.json")
        return
    files.make_private_folder(stacks)
    files.write_json(stacks + "/driver.json", {"format": FORMAT, "driver": driver, "boot": linux.boot_id()})


def pending(stacks: str) -> Optional[Json]:
    noted: Optional[Json] = files.read_json(stacks + "/driver.json")
    return noted and {"driver": noted["driver"], "rebooted": noted["boot"] != linux.boot_id()}
