"""Retries, paging, operations and errors, against the emulator."""

import pytest

from accelctl.google import errors, operations, tpu_catalogue
from accelctl.google import tpu_requests as tpu
from accelctl.google.request import Request, new_request_id
from accelctl.model.errors import Unreachable
from tests.stand_ins.google import faults
from tests.stand_ins.google.faults import ALWAYS
from tests.stand_ins.google.service import PROJECT, Refusal

ZONE = "us-central2-b"
SPEC = tpu.NodeSpec(tpu_catalogue.by_type("v4-8"))
LIST = tpu.list_all("nodes", PROJECT)


def test_a_node_is_created_through_an_operation(cloud, google):
    done = operations.perform(google, tpu.create_node(PROJECT, ZONE, "one", SPEC))
    assert done["response"]["state"] == cloud.tpu.node("one")["state"] == "READY"


def test_an_error_inside_a_finished_operation_is_a_failure(cloud, google):
    cloud.faults.out_of_stock.add(ZONE)
    with pytest.raises(errors.StockOut, match=r"\[EID: 0x2a\].*--zones"):
        operations.perform(google, tpu.create_node(PROJECT, ZONE, "one", SPEC))
    assert cloud.called("operations.get")[-1].status == 200


def test_lists_follow_empty_pages_and_name_unreachable_zones(cloud, google):
    assert google.list(LIST, "nodes") == ([], [])
    for name in "abc":
        cloud.tpu.add(name)
    cloud.tpu.add("hidden", "us-east1-d", "v3-8")
    cloud.faults.page_size, cloud.faults.empty_pages = 2, True
    cloud.faults.unreachable.add("us-east1-d")
    found = google.list(LIST, "nodes")
    assert ([node["name"][-1] for node in found.items], found.unreachable) == (["a", "b", "c"], ["us-east1-d"])


@pytest.mark.parametrize("api", ["tpu", "compute"])
def test_rate_limits_are_waited_out_with_growing_pauses(cloud, user, api):
    pauses = []
    cloud.faults.refuse("*", faults.rate_limit(api), times=4)
    request = LIST if api == "tpu" else Request("compute", "GET", f"projects/{PROJECT}/global/firewalls")
    assert cloud.client(user, pauses.append).send(request) == {}
    assert cloud.calls[0].status == {"tpu": 429, "compute": 403}[api]
    assert len(pauses) == 4 and pauses == sorted(pauses)


def test_a_lasting_fault_is_unreachable(cloud, google):
    cloud.faults.refuse("*", faults.unavailable(), times=ALWAYS)
    with pytest.raises(Unreachable, match="Google's side"):
        google.send(LIST)


def test_a_request_id_makes_a_lost_reply_harmless(cloud, google):
    cloud.faults.lose_reply("queuedResources.create")
    operations.perform(google, tpu.create_queued(PROJECT, ZONE, "q", tpu.QueuedSpec(SPEC), new_request_id()))
    assert [call.status for call in cloud.called("queuedResources.create")] == [None, 200]
    assert len(cloud.queue.resources) == 1


def test_a_request_that_is_not_safe_to_repeat_is_sent_once(cloud, google):
    cloud.tpu.add("one")
    cloud.faults.lose_reply("nodes.stop")
    with pytest.raises(errors.ReplyLost):
        google.send(tpu.change_node("stop", PROJECT, ZONE, "one"))
    assert len(cloud.called("nodes.stop")) == 1


def test_a_wait_outlasts_an_outage(cloud, google):
    cloud.faults.lose_request("operations.get", times=20)
    assert operations.perform(google, tpu.create_node(PROJECT, ZONE, "one", SPEC))["done"]


@pytest.mark.parametrize(
    ("refusal", "kind", "advice"),
    [
        (faults.api_off("tpu"), errors.ApiDisabled, "gcloud services enable tpu.googleapis.com --project=demo-project"),
        (faults.denied("tpu.nodes.list"), errors.PermissionDenied, "tpu.nodes.list, which is in roles/tpu.admin"),
        (faults.denied("iam.serviceAccounts.actAs"), errors.PermissionDenied, "roles/iam.serviceAccountUser"),
        (Refusal("RESOURCE_EXHAUSTED", "Quota limit 'X' exceeded in zone z"), errors.QuotaExceeded, "iam-admin/quotas"),
        (Refusal("RESOURCE_EXHAUSTED", "Insufficient capacity"), errors.StockOut, "--zones"),
        (Refusal("INTERNAL", "There is no more capacity in the zone"), errors.StockOut, "--zones"),
        (Refusal("PERMISSION_DENIED", "no permission to submit requests here"), errors.NotOffered, "another zone"),
        (Refusal("UNAUTHENTICATED", "Bad token"), errors.Unauthenticated, "gcloud auth login"),
    ],
)
def test_errors_say_what_to_do(cloud, google, refusal, kind, advice):
    cloud.faults.refuse("*", refusal, times=ALWAYS)
    with pytest.raises(kind) as caught:
        google.send(LIST)
    assert refusal.message in str(caught.value) and advice in str(caught.value)
    assert len(cloud.calls) <= 2


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"body": {"networkConfig": {"subnet": "sub1"}}}, "unknown field subnet"),
        ({"body": {"acceleratorConfig": {"type": "V9"}}}, "is not one of"),
        ({"body": {"id": 5}}, "is not of type string"),
        ({"query": {"requestId": new_request_id()}}, "unknown parameter requestId"),
        ({"path": "v2/nowhere"}, "nothing is served here"),
    ],
)
def test_the_emulator_holds_requests_to_the_discovery_documents(cloud, google, change, complaint):
    with pytest.raises(errors.Invalid, match=complaint):
        google.send(tpu.create_node(PROJECT, ZONE, "one", SPEC)._replace(**change))
    assert complaint in cloud.violations.pop()


def test_the_emulator_holds_its_own_replies_to_them_too(cloud, google):
    cloud.tpu.add("one")["state"] = "SLEEPING"
    with pytest.raises(errors.Invalid):
        google.send(LIST)
    assert "reply.nodes[0].state" in cloud.violations.pop()
