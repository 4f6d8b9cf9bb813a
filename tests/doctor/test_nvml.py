"""What real drivers do that a tidy one would not, through the real nvidia-ml-py."""

import json
import subprocess
import sys

import pytest

from tests.stand_ins.nvml import A100, T4, Gpu, StandInGpus

GB10 = Gpu("NVIDIA GB10", 0, "12.1", percent_busy=70, quirk="unified")
REPORT = "<nvidia_smi_log><gpu><product_name>Tesla T4</product_name><uuid>GPU-1</uuid></gpu></nvidia_smi_log>"
SILENT = "the driver gave no answer in time"
_ASK = """
import json
from accelctl.runner.probe import cards, gpus, nvml
found = {"doctor": cards.probe(), **gpus.probe()}
try:
    with nvml.session() as library:
        found["use"] = [nvml.use_of(library, each["uuid"]) for each in found["devices"]]
except nvml.Unavailable:
    pass
print(json.dumps(found))
"""
_ASK_TWICE = """
import json
from accelctl.runner.probe import cards, gpus, machine
gpus.PATIENCE = 0.5
first = {ask}()
gpus.PATIENCE = 1000
print(json.dumps([first, {ask}()]))
"""


@pytest.fixture
def probe(tmp_path):
    def ask(cards):
        env = {**cards.env, "PATH": str(tmp_path)}
        return json.loads(subprocess.check_output([sys.executable, "-c", _ASK], env=env))

    return ask


def test_cards_that_a_control_group_hides_get_no_number_and_a_lost_one_is_named(probe, tmp_path):
    cards = StandInGpus(tmp_path / "gpus", [A100._replace(quirk="forbidden"), T4, T4._replace(quirk="lost"), A100])
    found = probe(cards)
    for listed in (found["devices"], found["doctor"]["cards"]):
        assert [(each["index"], each["uuid"]) for each in listed] == [(0, cards.uuids[1]), (2, cards.uuids[3])]
    assert found["problem"] == found["doctor"]["driver_problem"]
    assert found["problem"].startswith("GPU 1: GPU is lost")


@pytest.mark.parametrize(
    ("ask", "expected"),
    [
        ("gpus.probe", {"devices": [], "problem": SILENT}),
        ("machine.survey", {"problem": SILENT}),
        ("cards.probe", {"driver_problem": SILENT}),
    ],
)
def test_a_wedged_card_is_named_and_waited_for_only_once(tmp_path, ask, expected):
    cards = StandInGpus(tmp_path / "gpus", [T4, T4._replace(quirk="wedged")])
    said = subprocess.check_output([sys.executable, "-c", _ASK_TWICE.format(ask=ask)], env=cards.env, timeout=60)
    assert json.loads(said) == [expected, expected]


def test_the_desktops_programs_do_not_make_a_card_busy(probe, tmp_path):
    processes = ["G 2000", "G 90\nC+G 260", "C+G 260\nC 200", "C+G 6000"]
    cards = StandInGpus(tmp_path / "gpus", [T4] * len(processes))
    for at, lines in enumerate(processes):
        cards.outside_process(at).write_text(lines)
    assert [each["busy"] for each in probe(cards)["devices"]] == [False, False, True, True]


def test_a_card_that_shares_the_hosts_memory(probe, tmp_path):
    cards = StandInGpus(tmp_path / "gpus", [GB10])
    cards.outside_process(0).write_text("C 700\nC 50")
    found = probe(cards)
    assert (found["devices"][0]["memory_mb"], found["use"]) == (None, [[70, 750]])
    assert found["doctor"]["cards"][0]["capability"] == "12.1"


def test_a_job_can_ask_for_that_card_by_its_memory(user):
    user.give_gpus(GB10, driver="580.95.05")
    assert "1 x gb10" in user.json("submit", "--dry-run", "--gpu-mem", "100G", "--", "true")["choice"]


def test_a_slice_never_passes_for_its_card_and_each_uuid_is_one_that_cuda_takes(probe, tmp_path):
    part = Gpu(f"{A100.name} MIG 1g.5gb", 4864, parent=1, quirk="nameless")
    cards = StandInGpus(tmp_path / "gpus", [Gpu("Orin (nvgpu)", 0, "8.7", quirk="bare"), A100, part, part])
    assert [(each["name"], each["uuid"]) for each in probe(cards)["devices"]] == [
        ("Orin (nvgpu)", f"GPU-{cards.uuids[0]}"),
        *((part.name, f"MIG-{cards.uuids[1]}/{instance}/0") for instance in (1, 2)),
    ]


def test_a_library_that_talks_nonsense_gives_way_to_nvidia_smi(probe, tmp_path):
    cards = StandInGpus(tmp_path / "gpus", [T4._replace(quirk="garbled")])
    alone = probe(cards)
    assert alone["devices"] == [] and alone["problem"].startswith("NVML failed")
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{REPORT}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    found = probe(cards)
    assert [each["name"] for each in (*found["devices"], *found["doctor"]["cards"])] == ["Tesla T4"] * 2


def test_under_wsl_nvidia_smi_is_found_off_the_path(user, machine):
    machine().write("/usr/lib/wsl/lib/nvidia-smi", f"#!/bin/sh\necho '{REPORT}'\n").chmod(0o755)
    assert [each["model"] for each in user.json("gpus")] == ["t4"]
