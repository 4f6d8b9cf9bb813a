"""`doctor --log`."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelctl.doctor import messages
from accelctl.doctor.examining import MOST_LOG_BYTES
from accelctl.doctor.messages import diagnose_log, distinct_lines
from tests.environments.conftest import faults

#: What the fix for each kind of the public reports must say.
FIXES = {
    "driver_too_old": "cu118",
    "driver_library_mismatch": "Reboot",
    "wheel_lacks_gpu_architecture": "+cu12",
    "cpu_only_build": "CUDA build",
    "cudnn_mismatch": "cuDNN 8",
    "library_shadowing": "LD_LIBRARY_PATH",
    "stub_driver_library": "stubs",
    "other_kernel_driver_bound": "blacklist nouveau",
    "secure_boot": "Secure Boot off",
    "fabric_manager": "nvidia-fabricmanager",
    "devices_hidden": "Request a GPU",
    "no_gpu_allocated": "--gres",
    "tpu_busy": "rm /tmp/libtpu_lockfile",
    "libtpu_mismatch": "jax[tpu]",
    "host_oom": "--mem",
    "gpu_oom": "batch size",
    "shared_memory_too_small": "--shm-size",
    "hardware_fault": "Retry once",
    "shell_profile_broken": "curly",
}


def examples():
    code = None
    for line in Path(__file__).with_name("messages.txt").read_text().splitlines()[1:]:
        if line[0] + line[-1] == "[]" and " " not in line:
            code = line[1:-1]
        else:
            yield code, line.replace("\\n", "\n")


@pytest.mark.parametrize(("code", "message"), list(examples()))
def test_each_message_gets_its_one_cause(code, message):
    assert [each.code for each in diagnose_log(message)] == [code]


def test_every_kind_has_an_example():
    kinds = {kind["code"] for kind in messages.table()["kinds"]}
    assert kinds <= {code for code, _ in examples()}
    assert {code for kind in messages.table()["kinds"] for code in kind.get("explains", ())} <= kinds


def test_the_public_reports(reference):
    reports = json.loads((reference / "stack/failures.json").read_text())
    assert len(reports) == 20
    for report in reports:
        (finding,) = diagnose_log(report["log_line"] or report["observed"])
        assert (finding.code, finding.severity) == (report["category"].replace("_", "-"), "error")
        assert FIXES[report["category"]] in finding.fix


def test_the_fix_fits_the_card_that_the_message_names():
    said = "X with CUDA capability sm_{} is not compatible with the current PyTorch installation"
    assert "+cu126" in diagnose_log(said.format(61))[0].fix
    assert "torch 2.7 or later, built for CUDA 12.8" in diagnose_log(said.format(120))[0].fix


NEVER_RAISED = 'raise AssertionError("Torch not compiled with CUDA enabled")'


@pytest.mark.parametrize(
    "frame",
    [
        f'  File "/env/torch/cuda/__init__.py", line 9, in _lazy_init\n    {NEVER_RAISED}',
        f'[rank1]:   File "a.py", line 9, in f\n[rank1]:     {NEVER_RAISED}',
        f"File ~/env/torch/cuda/__init__.py:11, in _lazy_init()\n     10     {NEVER_RAISED}\n---> 11 init()\n",
        f"│ /env/torch/cuda/__init__.py:11 in _lazy_init │\n│     │\n│   10 {NEVER_RAISED} │\n│ ❱ 11 init() │",
    ],
)
def test_the_source_in_a_traceback_is_no_cause(frame):
    assert [each.code for each in diagnose_log(f"{frame}\nRuntimeError: Found no NVIDIA driver")] == ["driver-missing"]
    assert [each.code for each in diagnose_log(f"{frame}\nKeyError: 'label'")] == ["unrecognised"]


@pytest.mark.parametrize("joint", ["\\n", " ", "\r"])
def test_a_harmless_line_hides_no_error_that_was_joined_to_it(joint):
    said = ["Could not find TensorRT", "2026-01-02 03:04:05.678901: E driver.cc:1] CUDA_ERROR_OUT_OF_MEMORY"]
    assert [each.code for each in diagnose_log(joint.join(said))] == ["gpu-oom", "harmless"]


def test_no_older_build_is_offered_where_none_fits_the_driver():
    (finding,) = diagnose_log("jax: The NVIDIA driver on your system is too old (found version 10010).")
    assert finding.fix.startswith("Move to driver 450.80.02") and "install jax" not in finding.fix


@pytest.mark.parametrize(
    "said",
    [
        "train.py --api-key hunter2hunter2",
        "train.py --hf_token hunter2hunter2",
        "PASSWORD = 'hunter2hunter2'",
        "Authorization: Basic hunter2hunter2",
        "GET /a?X-Goog-Signature=hunter2hunter2",
        "WANDB_KEY=hunter2hunter2",
        "glpat-hunter2hunter2hunter2",
        "eyJhunter2hunter2hunter2.hunter2.hunter2",
    ],
)
def test_evidence_holds_no_secret(said):
    (evidence,) = diagnose_log(f"failed: {said}")[0].evidence
    assert "***" in evidence and "hunter2" not in evidence


def test_a_live_holder_of_the_tpu_keeps_its_lock():
    (finding,) = diagnose_log("The TPU is already in use by process with pid 4242.")
    assert "kill 4242" in finding.fix and "rm " not in finding.fix


def test_harmless_lines_do_not_excuse_an_unknown_error():
    found = diagnose_log("Unable to register cuFFT factory\nKeyError: 'label'\n")
    assert (found[0].code, found[0].evidence[0]) == ("unrecognised", "KeyError: 'label'")
    assert found[1].code == "harmless"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_cause_is_found_in_a_long_log_as_it_was_saved(user, encoding):
    steps = "".join(f"step {at:x} loss 0.{at} é\r\n" for at in range(20000))
    user.write(
        "job.log",
        (f"{steps} 3%\r 4%\r\x1b[31mCUDA out of\x1b[0m memory, token=hunter2hunter2\r\n{steps}").encode(encoding),
    )
    (finding,) = user.json("doctor", "--log", "job.log", code=1)["findings"]
    assert (finding["code"], finding["file"], finding["line"]) == ("gpu-oom", "job.log", 20001)
    assert finding["evidence"] == ["CUDA out of memory, token=***"]


def test_both_ends_and_the_errors_between_are_read_of_a_log_with_no_repeats():
    def chatter(word):
        return [f"{word} {at:x}".translate(str.maketrans("0123456789", "ghijklmnop")) for at in range(20000)]

    kept = [line.text for line in distinct_lines("\n".join([*chatter("early"), "an error", *chatter("late")]))]
    assert kept[0] == chatter("early")[0] and kept[-1] == chatter("late")[-1] and "an error" in kept
    assert sum(map(len, kept)) <= 100_000 + len("an error")


def test_the_standard_input(user):
    with user.write("said", "Segmentation fault").open() as said:
        assert faults(user.json("doctor", "--log", "-", stdin=said)) == ["unrecognised"]
    assert "empty" in user.run("doctor", "--log", "-", stdin=subprocess.DEVNULL, code=2).stderr


def test_a_log_that_cannot_be_read(user):
    assert "--log -" in user.run("doctor", "--log", "CUDA out of memory", code=2).stderr
    with user.write("huge", "").open("wb") as huge:
        huge.truncate(MOST_LOG_BYTES + 1)
    assert "tail -n" in user.run("doctor", "--log", "huge", code=2).stderr


@given(st.lists(st.sampled_from([message for _, message in examples()]) | st.text(max_size=30), max_size=4))
def test_any_text_gets_an_answer_that_quotes_it(parts):
    found = diagnose_log("\n".join(parts), "log")
    assert found and len({each.code for each in found} & {"unrecognised", "gpu-oom"}) < 2
    assert all(each.evidence or each.code == "unrecognised" for each in found)
