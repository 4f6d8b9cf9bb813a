"""A TPU node or a VM, as something with workers to log in to."""

import zlib
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from accelctl.google import compute_requests, names
from accelctl.google.request import Json


class Worker(NamedTuple):
    number: int
    internal_ip: str | None
    external_ip: str | None
    #: The name that its host key is kept under. Addresses are reused, and this is not.
    alias: str


class Machine(NamedTuple):
    kind: Literal["tpu", "vm"]
    name: str
    zone: str
    metadata: Mapping[str, str]
    workers: tuple[Worker, ...]
    #: When it last started, as far as Google tells.
    started: float


def moment(text: str | None) -> float:
    """In seconds since 1970, or 0 where Google gives none."""
    return datetime.fromisoformat(text).timestamp() if text else 0


def _identity(resource: Json) -> str:
    """What no later machine of the same name shares. It becomes part of a file's name."""
    if (number := str(resource.get("id", ""))).isalnum():
        return number
    marks = [resource.get(key) for key in ("id", "name", "zone", "createTime", "creationTimestamp")]
    return f"{zlib.crc32(repr(marks).encode()):08x}"


def of_node(node: Json) -> Machine:
    # With several networks, each worker has that many entries.
    endpoints = node.get("networkEndpoints", [])[:: len(node.get("networkConfigs", [])) or 1]
    workers = []
    for number, each in enumerate(endpoints):
        external_ip = each.get("accessConfig", {}).get("externalIp")
        workers.append(Worker(number, each.get("ipAddress"), external_ip, f"tpu.{_identity(node)}-{number}"))
    *_, zone, _, name = node["name"].split("/")
    return Machine("tpu", name, zone, node.get("metadata", {}), tuple(workers), moment(node.get("createTime")))


def of_instance(instance: Json) -> Machine:
    interfaces = instance.get("networkInterfaces") or [{}]
    external = (access.get("natIP") for each in interfaces for access in each.get("accessConfigs", []))
    external_ip = next(filter(None, external), None)
    worker = Worker(0, interfaces[0].get("networkIP"), external_ip, f"compute.{_identity(instance)}")
    metadata = compute_requests.metadata_of(instance)
    started = moment(instance.get("lastStartTimestamp") or instance.get("creationTimestamp"))
    return Machine("vm", instance["name"], names.last_part(instance["zone"]), metadata, (worker,), started)


def node_names(queued_resource: Json) -> list[str]:
    """In the order of their slices."""
    found = []
    for spec in queued_resource.get("tpu", {}).get("nodeSpec", []):
        many = spec.get("multisliceParams") or spec.get("multiNodeParams")
        if spec.get("nodeId") or not many:
            found.append(spec.get("nodeId", ""))
        else:
            prefix = many.get("nodeIdPrefix") or names.last_part(queued_resource["name"])
            found += [f"{prefix}-{index}" for index in range(int(many["nodeCount"]))]
    return found


def labels_of(resource: Json) -> Mapping[str, str]:
    """A queued resource keeps them on its nodes."""
    holder = next((spec.get("node", {}) for spec in resource.get("tpu", {}).get("nodeSpec", [])), resource)
    return dict(holder.get("labels", {}))
