"""Installs and verifies a framework on a VM, over SSH."""

from collections.abc import Callable

from accelctl.doctor import installing
from accelctl.doctor.choosing import Stated
from accelctl.google import access, sessions
from accelctl.google.client import Google
from accelctl.google.resources import Resource, machine_of
from accelctl.model.errors import Error
from accelctl.model.progress import Progress
from accelctl.transport.remote import RemoteHost


def _stated(vm: Resource) -> Stated:
    """Naming the accelerator makes its absence an error, where the default would be a CPU build."""
    if "guestAccelerators" in vm.details:
        return Stated(gpu=vm.accelerator)
    return Stated(tpu=vm.accelerator) if vm.accelerator else Stated(cpu=True)


def install(google: Google, vm: Resource, stack: str, progress: Progress, note: Callable[[str], None]) -> None:
    (link,) = access.links_to(google, [(machine_of(vm), [0])], progress=progress)
    sessions.await_login(link)
    host = RemoteHost(link.ssh)
    try:
        done = installing.install_on(host, stack, stated=_stated(vm), progress=progress)
    finally:
        host.close()
    said = [" ".join(filter(None, (each.message, each.fix))) for each in done.findings if each.severity != "info"]
    plan = done.environment.plan
    if not done.link:
        raise Error(f"{plan.framework} {plan.version} failed its verification. {' '.join(said)}")
    for line in said:
        note(f"warning: {line}")
    devices = ", ".join(each.device for each in done.devices)
    note(f"{plan.framework} {plan.version} is verified on {devices}. To use it there: source {done.link}/bin/activate")
