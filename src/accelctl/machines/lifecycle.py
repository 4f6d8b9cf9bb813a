"""`create` and `wait` from end to end, for any kind of resource."""

from collections.abc import Callable

from accelctl.google import finding, names
from accelctl.google.client import Google
from accelctl.google.resources import Kind, Resource
from accelctl.machines import creating, tpu_orders, waiting
from accelctl.machines.orders import Creation, Values
from accelctl.model.progress import Progress

Say = Callable[[str], None]


def order(google: Google, kind: Kind, name: str, given: Values, offline: bool = False) -> Creation:
    """With `offline`, Google is asked nothing."""
    if kind != "vm":
        return (tpu_orders.for_node if kind == "tpu" else tpu_orders.for_queued)(google, name, given)
    from accelctl.machines import vm_orders

    return vm_orders.for_vm(google, name, given, offline)


def _made_usable(google: Google, resource: Resource, progress: Progress, note: Say) -> Resource:
    if resource.kind == "queued":
        return creating.await_capacity(google, resource, progress)
    if resource.kind == "vm":
        from accelctl.machines import vm_setup

        vm_setup.finish(google, resource, progress, note)
    return resource


def create(
    google: Google, wanted: Creation, progress: Progress, warn: Say, wait: bool, until_active: bool, note: Say
) -> Resource:
    """`wait` is for Google's operation and a VM's set-up; `until_active` is for a place in the queue."""
    made = creating.create(google, wanted, progress, warn, wait)
    is_worth_waiting = until_active or made.state == "FAILED" if made.kind == "queued" else wait
    return _made_usable(google, made, progress, note) if is_worth_waiting else made


def wait(google: Google, kind: Kind, name: str, zone: str | None, progress: Progress, note: Say) -> Resource | None:
    """None if it has been deleted."""
    zone = finding.zone_or_default(google, zone) or finding.locate(google, kind, name).zone
    with waiting.leavable(google, kind, zone, names.checked_reference(name)):
        had_operation, resource = waiting.rejoin(google, kind, zone, name, progress)
    if not resource and had_operation:
        return None
    return _made_usable(google, resource or finding.locate(google, kind, name, zone), progress, note)
