"""Replies that Google's discovery documents and JSON rules allow, and that the emulator would not give by itself."""

import pytest

from accelctl.google import machines
from tests.stand_ins.google import emulator
from tests.stand_ins.google.service import Refusal

_OFTEN_EMPTY = ("error", "labels", "schedulingConfig", "nextPageToken", "unreachable", "guestAccelerators")


def without(*keys):
    return lambda fields: {key: value for key, value in fields.items() if key not in keys}


def with_nulls(fields):
    return {**dict.fromkeys(_OFTEN_EMPTY), **fields}


def with_an_empty_error(fields):
    return {"error": {}, **fields} if "done" in fields or "operationType" in fields else fields


def with_bare_operations(fields):
    if "operationType" in fields:
        return without("zone", "selfLink", "insertTime")(fields)
    return without("createTime")(fields) if "verb" in fields else fields


def rewritten(value, change):
    if isinstance(value, dict):
        return change({key: rewritten(item, change) for key, item in value.items()})
    return [rewritten(item, change) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "change",
    [with_nulls, with_an_empty_error, with_bare_operations, without("id", "lastStartTimestamp")],
    ids=["nulls", "empty error", "bare operations", "no ids"],
)
@pytest.mark.parametrize(("kind", "flags"), [("tpu", "--accelerator-type=v3-8"), ("vm", "")])
def test_a_whole_life(cloud, cli, monkeypatch, change, kind, flags):
    as_json = emulator.json_reply
    monkeypatch.setattr(emulator, "json_reply", lambda value, *more: as_json(rewritten(value, change), *more))
    cli(f"{kind} create one --zone=us-east1-d {flags}")
    assert [each["name"] for each in cli(f"{kind} list --json").json] == ["one"]
    cli(f"{kind} ssh one --dry-run")
    for verb in ("stop", "start", "wait", "delete"):
        cli(f"{kind} {verb} one --quiet")
    assert not cloud.tpu.nodes and not cloud.compute.instances and len(cloud.changes) == 4


def test_a_machine_may_appear_only_after_its_operation_has_ended(cloud, cli):
    cloud.faults.refuse("nodes.get", Refusal("NOT_FOUND", "It was not found"), times=3)
    assert "READY" in cli("tpu create one --zone=us-east1-d --accelerator-type=v3-8").out


def test_namesakes_without_ids_do_not_share_a_host_key():
    node = {"name": "projects/p/locations/z/nodes/n", "networkEndpoints": [{}]}
    first, second = (machines.of_node({**node, "createTime": f"2030-01-0{day}T00:00:00Z"}) for day in (1, 2))
    assert first.workers[0].alias != second.workers[0].alias


def test_a_queued_resource_whose_node_google_named(cloud, cli):
    cli("queued create q --zone=us-central2-b --accelerator-type=v4-8 --node-id=generated --wait")
    del cloud.queue.resource("q")["tpu"]["nodeSpec"][0]["nodeId"]
    assert cloud.tpu.workers("generated")[0].external_ip in cli("queued ssh q --dry-run").out
