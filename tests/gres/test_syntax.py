"""The parsers of Slurm's files and lists."""

import re
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelctl import BadInput
from accelctl.backends.slurm.syntax import conf
from accelctl.backends.slurm.syntax.gres import parse_count, parse_entries
from accelctl.backends.slurm.syntax.node_states import parse_node_states
from accelctl.gres import inventory, keys
from accelctl.gres.keys import parse_version
from accelctl.model import hostlist
from tests.beds.base import require

PIECES = [
    "Name",
    "gres",
    "=",
    " = ",
    "gpu:2",
    " ",
    "\t",
    "\n",
    "\r\n",
    "\\",
    "\\\n",
    "#",
    "\\#",
    '"',
    "Include ",
    "é",
    "\udcff",
]
texts = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
values = st.text("ab:,#\\ =é", max_size=6)


@settings(max_examples=3 * settings().max_examples)
@given(texts | st.text())
def test_parse_then_print_is_the_identity(text):
    statements = conf.parse(text)
    assert conf.render(statements) == text
    assert [each.line for each in statements] == [
        1 + conf.render(statements[:at]).count("\n") for at in range(len(statements))
    ]


@given(st.lists(st.sampled_from([" ", "\t", " \\\n ", " \\ # why\r\n"]), min_size=2, max_size=2), values, values)
def test_an_edit_changes_one_value_and_keeps_every_comment(gaps, old, new):
    (statement,) = conf.parse(f"NodeName=n1{gaps[0]}GRES = {conf.quoted(old)}{gaps[1]}Weight=1 # last\n")
    for edited, expected in (
        (conf.with_value(statement, "Gres", new), {"gres": new}),
        (conf.with_value(statement, "Features", new), {"gres": old, "features": new}),
        (conf.without(statement, "gres"), {}),
    ):
        (again,) = [each for each in conf.parse(edited.raw) if each.pairs]
        assert dict(again.pairs) == {"nodename": "n1", "weight": "1", **expected}
        assert not again.rest
        assert conf.comments(edited.raw) == conf.comments(statement.raw)


@pytest.mark.parametrize(
    ("text", "pairs", "rest"),
    [
        ('a="x y" B = z#c', (("a", "x y"), ("b", "z")), ""),
        ("a=x\\#y", (("a", "x#y"),), ""),
        ("a=x\\\\\n", (("a", "x\\"),), ""),
        ("a=x\\\r\ny", (("a", "xy"),), ""),
        ("a= b=c", (("a", "b=c"),), ""),
        ("a=1, 2", (("a", "1,"),), "2"),
        ("# a \\\n", (), ""),
    ],
)
def test_lines_are_read_as_slurm_reads_them(text, pairs, rest):
    assert [(each.pairs, each.rest) for each in conf.parse(text)] == [(pairs, rest)]


spans = st.tuples(st.integers(0, 105), st.integers(0, 4), st.integers(1, 3)).map(
    lambda span: f"{span[0]:0{span[2]}}" + (f"-{span[0] + span[1]:0{span[2]}}" if span[1] else "")
)
brackets = st.lists(spans, min_size=1, max_size=3).map(lambda each: f"[{','.join(each)}]")
stems = st.sampled_from(["n", "gpu-", "r2i", "a0"])
names = stems | st.tuples(stems, brackets).map("".join) | st.tuples(stems, brackets, stems, brackets).map("".join)


@settings(max_examples=60)
@given(st.lists(names, min_size=1, max_size=3).map(",".join))
def test_host_lists_agree_with_scontrol(tmp_path_factory, text):
    require("scontrol")
    config = tmp_path_factory.getbasetemp() / "hostnames.conf"
    config.write_text("ClusterName=demo\nSlurmctldHost=localhost\n")

    def scontrol(hosts):
        command = ["/usr/bin/scontrol", "show", "hostnames", hosts]
        return subprocess.check_output(command, env={"SLURM_CONF": str(config)}, text=True).split()

    expected = scontrol(text)
    assert hostlist.expand(text) == expected
    assert hostlist.size(text) == len(expected)
    assert sorted(scontrol(hostlist.fold(expected))) == sorted(set(expected))
    assert scontrol(hostlist.fold_in_order(expected)) == expected


@given(st.text("n0123-,[] ", max_size=14) | st.text(max_size=20))
def test_any_host_list_is_expanded_or_refused(text):
    with suppress(BadInput):
        hosts = hostlist.expand(text)
        assert len(hosts) == hostlist.size(text)
        assert set(hostlist.expand(hostlist.fold(hosts))) == set(hosts)


def test_the_keys_of_slurm_conf_are_those_that_the_installed_release_reads(tmp_path):
    require("scontrol")
    config = tmp_path / "slurm.conf"

    def ask(*arguments):
        command = ["/usr/bin/scontrol", *arguments]
        return subprocess.run(command, env={"SLURM_CONF": str(config)}, capture_output=True, text=True)

    config.write_text("ClusterName=demo\nSlurmctldHost=localhost\n")
    version = parse_version(ask("-V").stdout)
    config.write_text("".join(f"{key.name}=1\n" for key in keys.SLURM.values() if key.name != "FrontendName"))
    refused = set(re.findall(r"unrecognized key: (\w+)", ask("show", "hostnames", "n1").stderr))
    assert refused >= {key.name for key in keys.SLURM.values() if version < key.since}
    if version < (23, 2):  # later releases' removals are not all in the table
        assert refused <= {key.name for key in keys.SLURM.values() if version < key.since or key.removed}


def test_a_long_name_is_not_multiplied():
    with pytest.raises(BadInput, match="limit of 255 characters"):
        hostlist.expand("n" * 255 + "[1-100000]")


def test_counts_and_entries():
    assert [parse_count(each) for each in ("4", "4k", "4KiB", "4KB", "1G", "4x", "")] == [
        4,
        4096,
        4096,
        4000,
        2**30,
        None,
        None,
    ]
    entries = parse_entries("gpu:a100:3(S:2,4),gpu:tesla,bw:lustre:no_consume:4M,mps")
    assert [each[:4] for each in entries] == [
        ("gpu", "a100", 3, False),
        ("gpu", "tesla", 1, False),
        ("bw", "lustre", 4 * 2**20, True),
        ("mps", "", 1, False),
    ]


@pytest.mark.parametrize(
    ("cpus", "affinity", "cores"),
    [
        ([(cpu, cpu % 2, cpu) for cpu in range(24)], "0,2,4,6,8,10,12,14,16,18,20,22", "0-11"),
        ([(cpu, cpu % 2, cpu) for cpu in range(24)], "1,3,5,7,9,11,13,15,17,19,21,23", "12-23"),
        ([(cpu, cpu % 32 // 16, cpu % 32) for cpu in range(64)], "0-15,32-47", "0-15"),
        ([(cpu, cpu // 8 * 8, cpu // 4) for cpu in range(16)], "8-15", "2-3"),
        ([(cpu, 1 - cpu // 4, cpu) for cpu in range(8)], "0-3", "0-3"),
    ],
)
def test_affinity_becomes_slurms_core_numbers(cpus, affinity, cores):
    assert inventory.format_numbers(inventory.abstract_cores(inventory.parse_numbers(affinity), cpus)) == cores


def test_a_nodes_state():
    line = (
        "NodeName=n1 Gres=gpu:t4:2(S:0,1),shard:t4:8 GresUsed=gpu:t4:0(IDX:N/A),shard:t4:2(2/4,0/4) "
        "State=MIXED*+DRAIN SlurmdStartTime=None Reason=fan [left] State=bad [root@1700000000] Comment=x"
    )
    (state,) = parse_node_states(line).values()
    assert (state.gres, state.gpus_in_use, state.started) == ({"gpu:t4": 2, "shard": 8}, True, None)
    assert (state.reason, state.responds, state.is_out_of_service) == ("fan [left] State=bad", False, True)
