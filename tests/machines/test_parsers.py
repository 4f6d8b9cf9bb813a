"""The pure parts, on chosen and on generated input."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelctl.cli.machines import formats
from accelctl.google import config, errors, machines, names, tpu_catalogue, user_keys
from accelctl.machines import commands, firewalls, options, reaching, vm_orders
from accelctl.model.errors import BadInput
from tests.stand_ins.google.tpu_offers import TYPES

_PIECES = [*'0149x-,=:^/.()@ \n"*~[]\u00b2\u0663', "v4", "v6e", "tcp", "all", "PT", "h", "GB", "name", "NOT ", " OR "]
texts = st.text(max_size=30) | st.lists(st.sampled_from(_PIECES), max_size=10).map("".join)
PARSERS = {
    "type": tpu_catalogue.by_type,
    "topology": lambda text: tpu_catalogue.by_topology("v4", text),
    "subnetwork": lambda text: names.subnetwork_path(text, "p", "us-east1-d"),
    "properties": lambda text: config.parse_properties(text, "file"),
    "workers": lambda text: reaching.select(text, 8, "worker", "pod"),
    "ssh": lambda text: reaching.parse_ssh_words(text.split(" ")),
    "scp": lambda text: commands.plan_copy(["pod:a", *text.split(" ")]),
    "filter": lambda text: formats.parse_filter(text)({"name": ["x", {"y": 1}]}),
    "format": lambda text: formats.parse(f"value({text})")({"name": ["x"]}),
    "table": lambda text: formats.parse(f"table(name,{text})")([{"name": ["x"]}]),
    "disk": lambda text: vm_orders.disks_of({"create_disk": options.each_time(f"size={text}")}, "p"),
    "traffic": lambda text: firewalls.create_request("p", "rule", {"allow": text}),
    **{
        each.__name__: each
        for each in (options.pairs, options.duration, options.moment, options.disk_size, options.count)
    },
}


@pytest.mark.parametrize("name", PARSERS)
@given(text=texts)
def test_any_text_is_read_or_refused_as_bad_input(name, text):
    with suppress(BadInput):
        assert PARSERS[name](text) is not None


@pytest.mark.parametrize("name", TYPES)
def test_the_catalogue_agrees_with_the_emulators_table(name):
    generation, topology, workers = TYPES[name]
    assert tpu_catalogue.by_type(name).workers == workers
    assert tpu_catalogue.by_topology(generation, topology).name == name


@given(st.sets(st.integers(0, 63), min_size=1))
def test_workers_are_selected_as_listed(numbers):
    assert reaching.select(",".join(map(str, numbers)), 64, "worker", "pod") == sorted(numbers)


@given(st.dictionaries(st.from_regex(r"[a-z]{1,5}", fullmatch=True), st.text().filter(lambda text: "\0" not in text)))
def test_another_separator_keeps_any_value(pairs):
    assert options.pairs("^\0^" + "\0".join(f"{key}={value}" for key, value in pairs.items())) == pairs


@given(st.dictionaries(st.sampled_from(["ssh-keys", "a", "b"]), st.text()))
def test_adding_a_key_keeps_all_else(before):
    after = user_keys.with_key(before, "alice", "ssh-ed25519 AAAA")
    assert user_keys.has_key(after, "alice", "ssh-ed25519 AAAA")
    assert all(after[key].startswith(value.rstrip("\n")) for key, value in before.items())


def test_an_expiring_key_or_anothers_does_not_count():
    lines = 'alice:ssh-rsa AAAA google-ssh {"expireOn":"2020-01-01T00:00:00+0000"}\nmalice:ssh-rsa AAAA'
    assert not user_keys.has_key({"ssh-keys": lines}, "alice", "ssh-rsa AAAA")


@given(
    st.integers(300, 599),
    st.binary(max_size=20) | texts.map(lambda text: json.dumps({"error": {"message": text}}).encode()),
)
def test_any_reply_becomes_an_error_with_a_message(status, data):
    assert len(str(errors.from_reply(status, data, "tpu", "p"))) > 0


@pytest.mark.parametrize(
    ("written", "passes"),
    [
        ("labels.team=ml", True),
        ("labels.team=m", False),
        ("labels.team:m", True),
        ("labels.none:*", False),
        ("zone=us-east1-d state!=READY", False),
        ("state=(READY, STOPPED) AND -tags:web", False),
        ("state=READY AND name=x OR name~^po", True),
        ("name=x AND state=x OR state=READY", False),
        ("NOT (name='a b' OR disks.size=10)", False),
    ],
)
def test_filters(written, passes):
    item = {"name": "pod", "zone": "zones/us-east1-d", "state": "READY", "labels": {"team": "ml"}, "tags": ["web"]}
    assert formats.parse_filter(written)({**item, "disks": [{"size": 5}, {"size": 10}]}) == passes


@pytest.mark.parametrize("written", ["size>5", "pod", "(a=b", "a=b OR", "(" * 1000])
def test_other_filters_are_refused(written):
    with pytest.raises(BadInput, match="not supported"):
        formats.parse_filter(written)


def test_rows_are_printed_as_asked():
    items = [{"name": "zones/z/a", "state": {"state": "x,y"}, "tags": {"state": 1}}]
    assert formats.parse("csv(name,state.state,tags.state)")(items) == 'name,state,tags_state\na,"x,y",1\n'
    assert formats.parse("table[no-heading](name,none,tags.state)")(items) == "a    1\n"
    assert formats.parse("get(name)")(items) == "zones/z/a\n"


def test_with_several_networks_a_worker_has_several_endpoints():
    endpoints = [{"ipAddress": str(number)} for number in range(4)]
    node = {
        "name": "projects/p/locations/z/nodes/n",
        "id": "1",
        "networkConfigs": [{}, {}],
        "networkEndpoints": endpoints,
    }
    assert [worker.internal_ip for worker in machines.of_node(node).workers] == ["0", "2"]
