"""What follows a VM's creation: the wait for its GPU, then the framework. The VM's metadata says what is due."""

import json
from collections.abc import Callable
from typing import NamedTuple

from accelctl.google import compute_requests, gpu_boot
from accelctl.google.client import Google
from accelctl.google.resources import Resource, delete_command
from accelctl.machines import waiting
from accelctl.model.errors import Error
from accelctl.model.progress import Progress

KEY = "accelctl-setup"
_VERSION = 1


class Setup(NamedTuple):
    awaits_gpu: bool = False
    stack: str | None = None

    def stored(self) -> str:
        return json.dumps({"version": _VERSION, **self._asdict()})


def _recorded(vm: Resource) -> Setup:
    text = compute_requests.metadata_of(dict(vm.details)).get(KEY)
    try:
        stored = json.loads(text) if text else {"version": _VERSION}
        if stored["version"] <= _VERSION:
            return Setup(bool(stored.get("awaits_gpu")), str(stored["stack"]) if stored.get("stack") else None)
    except (ValueError, KeyError, TypeError):
        raise Error(f"its metadata value {KEY} is damaged.") from None
    raise Error("a newer accelctl made it. Upgrade accelctl.")


def finish(google: Google, vm: Resource, progress: Progress, note: Callable[[str], None]) -> None:
    """May be called again, from any machine."""
    if vm.state != "RUNNING":
        return
    way_back = waiting.rejoin_command(google, "vm", vm.zone, vm.name)
    try:
        setup = _recorded(vm)
        if setup.awaits_gpu:
            gpu_boot.await_gpu(google, vm, progress)
            progress(f"the GPU on {vm.name} is usable", 1, 1)
        if setup.stack:
            from accelctl.machines import vm_stack

            vm_stack.install(google, vm, setup.stack, progress, note)
    except KeyboardInterrupt:
        raise waiting.Left(
            f"{vm.name} is running, and is being billed. To finish its set-up, run `{way_back}`."
        ) from None
    except Error as error:
        raise Error(
            f"{vm} was not set up: {str(error).rstrip()}\nIt has not been deleted, and may be billed. Try again with "
            f"`{way_back}`, or run `{delete_command('vm', vm.name, vm.zone, google.project)}`."
        ) from error
