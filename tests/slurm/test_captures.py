"""The parsers on real sites' output."""

import re
from collections import Counter

import pytest

from accelctl.backends.slurm.syntax import site
from accelctl.backends.slurm.syntax.gres import gpu_counts
from accelctl.model import hostlist


@pytest.fixture
def capture(reference):
    return lambda name: (reference / "slurm/sites/captures" / name).read_text()


def test_nodes_from_slurm_26_05(capture):
    nodes = site.parse_nodes(capture("testbed-26.05/scontrol-show-nodes-o.txt"))
    assert len(nodes) == 20
    assert sum((Counter({gres.type: gres.total}) for node in nodes for gres in node.gpus), Counter()) == {
        "model_a": 20,
        "model_b": 20,
    }
    first = nodes[0]
    assert (first.name, first.partitions, first.arch) == ("na1", ("cpu", "debug", "high"), "x86_64")
    assert (first.cpus, first.free_cpus, first.memory_mb, first.free_memory_mb) == (32, 24, 15867, 1531)


def test_partitions_with_access_lists_and_an_inactive_default(capture):
    partitions = {each.name: each for each in site.parse_partitions(capture("osc/scontrol-show-partition-o.txt"))}
    batch, debug = partitions["batch"], partitions["debug"]
    assert len(partitions) == 15
    assert (batch.is_default, batch.state, batch.max_time, batch.default_time) == (True, "INACTIVE", 7 * 86400, 3600)
    assert (batch.accounts.allowed, len(batch.accounts.denied)) == (None, 40)
    assert (debug.qos, debug.max_cpus, partitions["gpubackfill-parallel"].min_nodes) == ("debug", 28, 2)


def test_partitions_and_host_lists_of_a_large_cluster(capture):
    text = capture("large-ai-cluster/scontrol-show-partition-o.txt")
    limits = [(each.max_time, each.default_time, each.preempt_mode) for each in site.parse_partitions(text)]
    assert limits == [(3 * 86400, 300, "REQUEUE"), (14 * 86400, None, "REQUEUE"), (3 * 86400, 300, "OFF")]
    assert [len(hostlist.expand(nodes)) for nodes in re.findall(r" Nodes=(\S+)", text)] == [3140, 1469, 3140]


@pytest.mark.parametrize(
    ("name", "column", "total", "used"),
    [
        ("sinfo-grouped/20.11.8.txt", 1, {"": 48}, 7),
        ("sinfo-grouped/21.08.5.txt", 1, {"": 16}, 0),
        ("sinfo-grouped/23.11.10-2.txt", 1, {"rtxa5000": 4, "h100": 4, "mi210": 2}, 6),
        ("sinfo-grouped/25.05.txt", 1, {"nvidia_gb200": 4232}, 4226),
        ("sinfo-nodes-25.05/sinfo-N.txt", 6, {"model_a": 20}, 6),
        ("testbed-26.05/sinfo-N.txt", 6, {"model_a": 20, "model_b": 20}, 0),
        ("osc/sinfo-gres.txt", 1, {"a100": 137}, 130),
        ("large-ai-cluster/sinfo-O-padded.txt", 1, {"ampere": 80}, 56),
    ],
)
def test_gres_columns_add_up(capture, name, column, total, used):
    rows = [line.replace("|", " ").split() for line in capture(name).splitlines() if line.strip()]
    # A row begins with a count of nodes, or with the name of one that may be listed again.
    nodes = [row for row in rows for _ in range(int(row[0]))] if "grouped" in name else {r[0]: r for r in rows}.values()
    assert sum((Counter(gpu_counts(row[column])) for row in nodes), Counter()) == total
    assert sum(sum(gpu_counts(row[column + 1]).values()) for row in nodes) == used
