"""From the options of `tpu create` and `queued create` to their requests."""

from functools import partial
from typing import Any

from accelctl.google import tpu_catalogue, tpu_requests
from accelctl.google.client import Google
from accelctl.google.request import new_request_id
from accelctl.google.tpu_requests import Disk, NodeSpec, QueuedSpec
from accelctl.machines import offers, options, orders
from accelctl.machines.options import at_most_one, one_of, read_values
from accelctl.machines.orders import Creation, Values
from accelctl.model.errors import BadInput


def _shape(values: Values) -> tpu_catalogue.Shape:
    at_most_one(values, "accelerator_type", "type")
    at_most_one(values, "accelerator_type", "topology")
    if "accelerator_type" in values:
        return tpu_catalogue.by_type(values["accelerator_type"])
    if "type" in values and "topology" in values:
        return tpu_catalogue.by_topology(values["type"], values["topology"])
    raise BadInput("say which TPU: --accelerator-type=v4-8, or --type=v4 with --topology=2x2x1.")


def _node_spec(values: Values, mark: str) -> NodeSpec:
    mode = one_of("read-write", "read-only")
    return NodeSpec(
        _shape(values),
        capacity=orders.capacity_of(values),
        labels=orders.labels_of(values, mark),
        metadata=orders.metadata_of(values),
        cidr_block=values.get("range"),
        secure_boot="shielded_secure_boot" in values,
        data_disks=tuple(
            Disk(each["source"], mode(each.get("mode", "read-write")) == "read-only")
            for each in values.get("data_disk", ())
        ),
        **{
            name: values[name]
            for name in (
                "version",
                "network",
                "subnetwork",
                "internal_ips",
                "service_account",
                "scopes",
                "tags",
                "description",
            )
            if name in values
        },
    )


def for_node(google: Google, name: str, given: Values) -> Creation:
    values, mark = read_values(options.TPU, given), orders.new_mark()
    spec = _node_spec(values, mark)
    requests = {
        zone: tpu_requests.create_node(google.project, zone, name, spec) for zone in orders.zones_of(google, values)
    }
    return Creation("tpu", name, mark, requests, partial(offers.explain_for_node, spec))


def _bound(values: Values, stem: str) -> Any:
    given = at_most_one(values, f"{stem}_duration", f"{stem}_time")
    return values[given] if given else None


def _queued_spec(values: Values, mark: str) -> QueuedSpec:
    at_most_one(values, "node_id", "node_count")
    if values.keys() & {"node_count", "node_prefix"} and values.get("node_count", 1) < 2:
        raise BadInput("multislice needs a --node-count of 2 or more. For one TPU, use --node-id.")
    after, until = _bound(values, "valid_after"), _bound(values, "valid_until")
    if after and until and type(after) is type(until) and after >= until:
        raise BadInput("the request would expire before it became valid.")
    return QueuedSpec(
        _node_spec({**values, "reserved": True} if "reservation" in values else values, mark),
        node_name=values.get("node_id") or values.get("node_prefix"),
        slices=values.get("node_count", 1),
        valid_after=after,
        valid_until=until,
        max_run_seconds=values.get("max_run_duration"),
        reservation=values.get("reservation"),
    )


def for_queued(google: Google, name: str, given: Values) -> Creation:
    values, mark = read_values(options.QUEUED, given), orders.new_mark()
    spec = _queued_spec(values, mark)
    requests = {
        zone: tpu_requests.create_queued(google.project, zone, name, spec, new_request_id())
        for zone in orders.zones_of(google, values)
    }
    return Creation("queued", name, mark, requests, partial(offers.explain_for_node, spec.node))
