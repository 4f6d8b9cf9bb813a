"""Talks to slurmctld through scontrol."""

import re
from collections.abc import Iterable

from accelctl.backends.replies import complaint
from accelctl.backends.slurm.commands import Cluster, Commands
from accelctl.gres.rules.reload import Running
from accelctl.gres.tree import Tree
from accelctl.model.errors import Error, Unreachable
from accelctl.runner import commands
from accelctl.slurm_syntax import hostlist
from accelctl.slurm_syntax.fields import records
from accelctl.slurm_syntax.node_states import NodeState, parse_node_states
from accelctl.transport.host import Host


def controllers_of(slurm: Tree) -> list[str]:
    """The primary first."""
    hosts = [each.value for each in slurm.statements if each.key == "slurmctldhost"]
    names = hosts or [slurm.value("controlmachine"), slurm.value("backupcontroller")]
    return [name for each in names for name in re.sub(r"\([^)]*\)", "", each).split(",") if name]


class Control:
    def __init__(self, host: Host, config_path: str | None) -> None:
        self._commands = Commands(host, Cluster(config_path))

    def _run(self, *arguments: str) -> str:
        reply = self._commands.attempt(["env", "SLURM_TIME_FORMAT=%s", "scontrol", *arguments])
        if reply["code"] == commands.NOT_FOUND:
            raise Error(f"scontrol is not on PATH ({complaint(reply)}).")
        if reply["code"] != 0:
            raise Unreachable(f"`scontrol {' '.join(arguments[:4])}` failed ({complaint(reply)}).")
        return str(reply["out"])

    def states(self) -> dict[str, NodeState]:
        return parse_node_states(self._run("-a", "-d", "-o", "show", "node"))

    def version(self) -> str:
        """Of the running controller."""
        return self.settings().get("slurm_version") or self._run("-V")

    def settings(self) -> dict[str, str]:
        """By key in lower case."""
        found = re.findall(r"(?m)^(\w+) *= *(\S+)", self._run("show", "config"))
        return {key.lower(): value for key, value in reversed(found)}

    def running(self) -> Running:
        partitions = records(self._run("-a", "-o", "show", "partition"), "PartitionName")
        return Running(
            self.states(), self.settings(), {each["PartitionName"]: each.get("State", "UP") for each in partitions}
        )

    def update(self, names: Iterable[str], *settings: str) -> None:
        if folded := hostlist.fold(names):
            self._run("update", f"NodeName={folded}", *settings)

    def reconfigure(self) -> None:
        self._run("reconfigure")
