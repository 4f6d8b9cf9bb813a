"""The parsers of what nvidia-smi prints, and of CUDA_VISIBLE_DEVICES."""

from contextlib import suppress
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelctl.runner.probe import gpus, smi

REPORTS = {
    "384_gt730": [("GeForce GT 730", None, False)],
    "418_unnamed": [("Graphics Device", 5912, False)],
    "430_4xk80": [("Tesla K80", 11441, busy) for busy in (True, True, False, False)],
    "515_t4": [("Tesla T4", 15360, True)],
    "570_rtx3060": [("NVIDIA GeForce RTX 3060", 12288, False)],
    "595_rtx3080": [("NVIDIA GeForce RTX 3080", 10240, False)],
}


@pytest.fixture
def capture(reference):
    return lambda name: (reference / "hardware/nvidia-smi" / name).read_text()


@pytest.mark.parametrize("name", REPORTS)
def test_reports_from_drivers_384_to_595(capture, name):
    devices = smi.parse_report(capture(f"q-x_{name}.xml"))
    assert [(each["name"], each["memory_mb"], each["busy"]) for each in devices] == REPORTS[name]
    assert len({each["uuid"] for each in devices}) == len(devices)


def test_a_card_in_mig_mode_gives_its_slices_and_never_itself(capture):
    report, listing = capture("q-x_535_a100-mig.xml"), capture("L_590_h100-mig.txt")
    assert [profile for profile, _ in smi.parse_listing(listing).values()] == ["3g.40gb", "2g.20gb", *["1g.10gb"] * 2]
    assert smi.parse_report(report) == []
    card = report.partition("<uuid>")[2].partition("<")[0]
    slices = smi.parse_report(report, listing.replace("GPU-00000000-0000-0000-0000-000000000000", card))
    assert [(each["uuid"][:4], each["parent"]) for each in slices] == [("MIG-", card)] * 4
    assert slices[0]["name"] == "NVIDIA A100-SXM4-80GB MIG 3g.40gb"


def test_topologies_without_nvlink_give_no_partners(capture):
    assert smi.parse_topology(capture("topo-m_610_1gpu.txt")) == {0: []}
    # This is another table, whose OK says nothing of links.
    assert smi.parse_topology(capture("topo-p2p_4gpu.txt")) == {}


@given(st.lists(st.from_regex(r"[!-~]([ -~]{0,20}[!-~])?", fullmatch=True), max_size=4), st.integers(0, 600))
def test_a_report_reads_back_and_one_that_is_cut_short_is_unreadable(names, cut):
    cards = [
        f"<gpu><product_name>{escape(name)}</product_name><uuid>GPU-{at}</uuid></gpu>" for at, name in enumerate(names)
    ]
    report = f"<nvidia_smi_log>{''.join(cards)}</nvidia_smi_log>"
    assert [each["name"] for each in smi.parse_report("WARNING: infoROM is corrupted\n" + report)] == names
    with pytest.raises(smi.Unreadable):
        smi.parse_report(report[: cut % len(report)])


@given(st.text() | st.lists(st.sampled_from(["GPU0", "GPU1", "X", "NV2", "SYS", "\n", "<gpu/>"])).map(" ".join))
def test_any_text_gives_sound_values(text):
    links = smi.parse_topology(text)
    assert all(other in links for partners in links.values() for other in partners)
    assert smi.parse_listing(text) == {}
    with suppress(smi.Unreadable):
        assert smi.parse_report(text, text, text) == []


DEVICES = [{"index": at, "uuid": uuid, "parent": None} for at, uuid in enumerate(("GPU-aa1", "GPU-aa2", "GPU-b"))]


@pytest.mark.parametrize(
    ("setting", "indexes"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("2, 0", [0, 2]),
        ("1,7,2", [1]),
        ("GPU-b,GPU-aa1", [0, 2]),
        ("GPU-aa", []),
        ("-1", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(setting, indexes):
    assert [each["index"] for each in gpus.visible(DEVICES, setting)] == indexes


@given(st.text("012,GPU-ab ²"), st.text("012,GPU-ab ²"))
def test_more_entries_never_hide_a_device(setting, more):
    longer = gpus.visible(DEVICES, f"{setting},{more}")
    assert all(each in longer for each in gpus.visible(DEVICES, setting))


@pytest.mark.parametrize(
    ("kind", "used", "busy"), [("C+G", "260 MiB", False), ("C+G", "N/A", True), ("C", "9 MiB", True)]
)
def test_a_desktops_program_is_no_job_whatever_it_calls_itself(kind, used, busy):
    process = f"<type>{kind}</type><process_name>a&b\x01</process_name><used_memory>{used}</used_memory>"
    card = f"<uuid>GPU-a</uuid><processes><process_info>{process}</process_info></processes>"
    assert [each["busy"] for each in smi.parse_report(f"<log><gpu>{card}</gpu></log>")] == [busy]


def test_a_blank_affinity_is_not_read_from_the_next_column():
    matrix = "\tGPU0\tGPU1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
    matrix += "GPU0\t X \tSYS\t0-15\t0\t\tN/A\nGPU1\tSYS\t X \t\t1\t\tN/A\n"
    assert [row["affinity"] for row in smi.parse_matrix(matrix)] == ["0-15", None]
