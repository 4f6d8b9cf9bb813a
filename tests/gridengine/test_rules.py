"""The parsers and the arithmetic, with no cell."""

from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelctl.backends.gridengine import arrays, cell_files, inspection, jobs, syntax
from accelctl.backends.gridengine.commands import had_no_reply
from accelctl.backends.gridengine.inspection import asked_for, outcome
from accelctl.backends.gridengine.placement.cell import Cell, Complex, whole
from accelctl.backends.gridengine.placement.choice import gpu_share, memory_share, place
from accelctl.backends.gridengine.placement.gpus import Gpus, find_gpus
from accelctl.backends.gridengine.placement.instances import JobInCell
from accelctl.hardware import catalogue, fit
from accelctl.model.errors import Error
from accelctl.model.gpu import GpuRequest
from accelctl.model.job import Job
from accelctl.runner.schedulers.gridengine.holds import parse_accounts
from accelctl.runner.store import ranges
from accelctl.settings.config import Settings
from accelctl.settings.targets import Target

CATALOGUE = catalogue.load(Settings("config.toml", "state"))
WORDS = st.sampled_from(
    [
        *("<job_list ", "</job_list>", "<JB_job_number>7</JB_job_number>", "<tasks>", "</tasks>", "1-9:0", "3-5", ","),
        *("job_number:", "error reason", "jobnumber ", "failed ", "exit_status ", "37", ":", "=", "=" * 30, "(", ")"),
        *("\n", " ", "'", "-l", "-P", "#", "1.", "G", "Job ", "no suitable", "é"),
    ]
)


def resource(kind, consumable, name="gpu"):
    return Complex(name, name, kind, "YES", consumable)


@given(st.integers(1, 256), st.integers(1, 1024))
def test_shares_add_up_to_the_gpus_asked_for_and_never_more(number, slots):
    share = gpu_share(number, slots, resource("INT", "YES"))
    assert Fraction(float(share)) == Fraction(share)
    assert number - Fraction(1, 1000) < Fraction(share) * slots <= number
    assert whole(float(share) * slots) == number
    assert gpu_share(number, slots, resource("INT", "JOB")) == str(number)
    assert gpu_share(number, slots, resource("RSMAP", "YES")) == (None if number % slots else str(number // slots))


@given(st.integers(1, 2**22), st.integers(1, 1024))
def test_memory_is_divided_only_where_grid_engine_multiplies_it(memory_mb, slots):
    for name, consumable, times in (("h_vmem", "NO", slots), ("tmem", "YES", slots), ("mem_free", "NO", 1)):
        booked = memory_share(memory_mb, slots, resource("MEMORY", consumable, name)) * times
        assert 0 <= booked - memory_mb < times
    # A job that asks for all that a host has must still fit it.
    assert memory_share(memory_mb, slots, resource("MEMORY", "YES", "tmem"), memory_mb) * slots <= max(memory_mb, slots)


@given(st.sets(st.integers(0, 60), min_size=1), st.integers(0, 40))
def test_every_task_has_one_place_in_the_arrays(tasks, most):
    text = ranges.fold(tasks)
    layout = arrays.Layout(text, arrays.part_size(text, most))
    deleted = {each for gap in layout.gaps for each in gap}
    places = [(part, each) for part in range(layout.parts) for each in layout.ids(part) if each not in deleted]
    assert [layout.tasks_at(part, [each])[0] for part, each in places] == sorted(tasks)
    assert [layout.locate(task) for task in sorted(tasks)] == places
    assert all(layout.ids(part)[0] > 0 and len(layout.ids(part)) <= (most or 99) for part in range(layout.parts))


@given(st.text())
def test_any_name_gives_a_label_that_grid_engine_takes(name):
    label = jobs.label(name, "ab12", 3)
    assert label.isascii() and label[0].isalpha() and set(label).isdisjoint(" \n\t/:@\\*?,'\"|")
    assert jobs.read_label(label) == ("ab12", 3)


@given(st.lists(WORDS).map("".join))
def test_parsers_take_any_text(text):
    assert all(isinstance(row.task_ids, list) for row in jobs.parse_rows(text))
    assert all(isinstance(jobs.error_cause(fields), str) for fields in jobs.parse_details(text))
    assert all(outcome(each)["state"] in ("succeeded", "failed", "timeout") for each in parse_accounts(text))
    assert not {"-q", "-pe", "-t", "-V", "-b"}.intersection(cell_files.read_defaults(text, {})[0])
    assert all(each.name == name for name, each in cell_files.parse_complexes(text).items())
    assert (syntax.parse_time(text) or 0) >= 0
    assert "Waiting" in inspection.explain(jobs.Row("7", "x", "qw"), {}, text, text, 0).message


QCONF = st.sampled_from(
    [
        *(
            "qname a\n",
            "hostname h\n",
            "hostname global\n",
            "slots ",
            "h_rt ",
            "h_vmem ",
            "complex_values ",
            "pe_name p\n",
        ),
        *("gpu gpu INT <= YES YES 0 0\n", "kind k RESTRING == YES NO NONE 0\n", "gpu=", "kind=", "h_vmem=", "name n\n"),
        *("<Queue-List><name>a@h</name>", '<resource name="gpu" type="hc">', "</resource>", "max_aj_tasks ", "a@h"),
        *("2", "-1", "0", "4G", "INFINITY", "1::", ",", "(", "\n"),
    ]
)
SUBJECTS = ("complexes", "config", "queues", "hosts", "load", "allowed", "parallel", "lists")


@given(st.lists(QCONF, max_size=30).map("".join))
def test_any_description_of_a_cell_gives_a_place_or_a_refusal(text):
    known = "gpu gpu INT <= YES YES 0 0\nqname a\nhostname h\nqtype BATCH\nslots 4\ncomplex_values gpu=2\na@h\n"
    replies = {subject: {"code": 0, "out": known + text} for subject in SUBJECTS}
    found = {"replies": replies, "sge_request": "", "cluster_name": "", "identity": {"user": "u", "groups": []}}
    cell, target = cell_files.parse_site(found, "x86_64"), Target("gridengine", "gridengine")
    with suppress(Error):
        job = Job("x", "/", gpu=GpuRequest(), memory_mb=100, time_limit=60)
        gpus = find_gpus(cell, target, CATALOGUE)
        assert place(JobInCell(job, target, cell, gpus, fit.resolve(job.gpu, CATALOGUE, ()))).slots >= 1


@pytest.mark.parametrize(
    ("text", "amount"),
    [("2G", 2**31), ("2g", 2e9), ("3.5", 3.5), ("4(0 1 2 3)", 4), ("INFINITY", None), ("a100", None)],
)
def test_amounts(text, amount):
    assert syntax.parse_amount(text) == amount


@pytest.mark.parametrize(("text", "seconds"), [("168:00:00", 604800), ("90", 90), ("1::", 3600), ("INFINITY", None)])
def test_times(text, seconds):
    assert syntax.parse_time(text) == seconds


def test_a_resource_map_is_one_value():
    assert syntax.parse_values("gpu=2(gpu0,gpu1), kind=a100") == {"gpu": "2(gpu0,gpu1)", "kind": "a100"}


@pytest.mark.parametrize("key", ["hard resource_list", "hard_resource_list"])
def test_a_request_is_read_however_the_release_spells_it(key):
    (fields,) = jobs.parse_details(f"job_number: 7\n{key}:  gpu=0.5,h_rt=60\nparallel environment:  smp range: 4\n")
    counter = resource("INT", "YES")
    job = asked_for(fields, Cell({"gpu": counter}, ()), Gpus(counter))
    assert (job.gpu.number, job.cpus, job.time_limit) == (2, 4, 60)


@pytest.mark.parametrize(
    ("said", "is_silence"),
    [
        ("error: commlib error: got select error (Connection refused)", True),
        ('Unable to run job: unable to send message to qmaster using port 6444 on host "m": got send error', True),
        ("error: failed sending gdi request", True),
        ('Job 7 cannot run in queue "connectome.q" because it is not contained in its hard queue list', False),
        ("Unable to run job: jobs that time out here lose their data", False),
        ("Following jobs do not exist: \nconnect.accelctl-ab-0", False),
    ],
)
def test_a_refusal_is_not_taken_for_silence_whatever_it_quotes(said, is_silence):
    assert had_no_reply({"code": 1, "out": "", "err": said}) == is_silence


def test_only_a_tasks_last_run_counts():
    runs = [(1, "25  : rescheduling", 99), (2, "0", 3), (1, "0", 0)]
    text = "".join(f"{'=' * 62}\njobnumber 5\ntaskid {t}\nfailed {f}\nexit_status {code}  \n" for t, f, code in runs)
    endings = [(each["state"], each["exit_code"], each.get("cause")) for each in map(outcome, parse_accounts(text))]
    assert endings == [("succeeded", 0, None), ("failed", 3, "exit-code")]
