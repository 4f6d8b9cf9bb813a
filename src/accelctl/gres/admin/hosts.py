"""The machines of a cluster, reached as the user or through the command that makes them root."""

import os
import shlex
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from accelctl.gres.rules.report import nodes
from accelctl.model.errors import BadInput, Error
from accelctl.model.progress import Progress
from accelctl.transport.fanout import fan_out
from accelctl.transport.remote import RemoteHost
from accelctl.transport.ssh import Ssh

_R = TypeVar("_R")

#: Each open session takes three file descriptors, of which macOS gives 256.
_MOST_KEPT_OPEN = 32
_KEEP_LINK = "ControlPersist=2m"


def is_this_machine(name: str) -> bool:
    own = socket.gethostname()
    return name in ("localhost", own, own.partition(".")[0]) or name.startswith(f"{own}.")


class _Here(Ssh):
    """Starts the runner on this machine, so that it too can be root while we are not."""

    def start(self, remote: str, may_prompt: bool, **streams: Any) -> "subprocess.Popen[bytes]":
        # In a group of its own, it outlives a Ctrl-C and can undo; and sudo still finds the terminal's ticket.
        return subprocess.Popen(["/bin/sh", "-c", f"exec {remote}"], process_group=0, **streams)


def become_command(setting: str | None) -> list[str]:
    try:
        words = shlex.split(setting or "")
    except ValueError as error:
        raise BadInput(f"the setting become = {setting!r} under [gres] is not a command: {error}.") from None
    # Its standard input is taken, so sudo must fail rather than ask.
    return (
        [words[0], "-n", *words[1:]] if words and os.path.basename(words[0]) == "sudo" and "-n" not in words else words
    )


def connect(name: str, through: Sequence[str] = (), is_one_of_many: bool = False) -> RemoteHost:
    if is_this_machine(name):
        return RemoteHost(_Here(name), login_environment=False, through=through)
    link = Ssh(name, ["-o", _KEEP_LINK], adopt_socket=False) if is_one_of_many else Ssh(name)
    return RemoteHost(link, may_prompt=not is_one_of_many, through=through)


def failure_of(what: str, errors: Mapping[str, object]) -> Error:
    """Hosts that failed alike are named together."""
    groups: dict[str, list[str]] = {}
    for name, error in errors.items():
        said = str(error).removeprefix(f"on {name}: ").rstrip(".")
        groups.setdefault(said.replace(f" {name} ", " NODE ") if len(errors) > 1 else said, []).append(name)
    lines = [f"  {nodes(names)}: {said}" for said, names in sorted(groups.items())]
    return Error("\n".join([f"{what}:", *lines[:10], *([f"  and {len(lines) - 10} more"] if len(lines) > 10 else [])]))


class Fleet:
    def __init__(self, progress: Progress, through: Sequence[str] = ()) -> None:
        self._progress, self._through = progress, through
        self._hosts: dict[str, RemoteHost] = {}

    def each(
        self, activity: str, names: Sequence[str], work: Callable[[str, RemoteHost], _R]
    ) -> tuple[dict[str, _R], dict[str, Error]]:
        """The results and the errors, both in the order of the names."""
        for name in names:
            self._hosts[name] = self._hosts.get(name) or connect(name, self._through, is_one_of_many=True)

        def visit(name: str) -> _R:
            try:
                return work(name, self._hosts[name])
            finally:
                if len(self._hosts) > _MOST_KEPT_OPEN:
                    self._hosts[name].close()

        outcomes: dict[str, _R | Error] = {}
        if names:
            self._progress(activity, 0, len(names))
        for name, outcome in fan_out(visit, names):
            outcomes[name] = outcome
            self._progress(activity, len(outcomes), len(names))
        ordered = [(name, outcomes[name]) for name in names]
        results = {name: outcome for name, outcome in ordered if not isinstance(outcome, Error)}
        return results, {name: outcome for name, outcome in ordered if isinstance(outcome, Error)}

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()
