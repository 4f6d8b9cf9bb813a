"""The real fsl_sub's recorded runs, repeated on real schedulers."""

import getpass
import json
import os
import shutil
from itertools import pairwise

import pytest

from accelctl.backends.slurm.syntax.site import parse_time
from accelctl.runner.store import ranges
from tests.fsl.conftest import NODES, RECORDED

pytestmark = pytest.mark.slow

CAUSES = {
    "too_much_time": "allows 14400 minutes",
    "too_much_ram": "allows 380 GB",
    "named_queue_over_time": "It would fit gpu_long",
    "ram_in_old_megabytes": "-R is in GB",
    "unknown_queue": "short.q",
    "gpu_three": "2 of cuda at most",
    "gpu_unknown_class": "no class 'H'",
    "gpu_class_of_other_coprocessor": "belongs to cuda_ml and cuda_all",
    "missing_command": "no_such_program is not on PATH",
    "task_file_blank_line": "line 2 is blank",
    "typed_class_absent_from_queue": "gpu_short: allows 240 minutes",
    "gpu_queue_without_coprocessor": "add -c cuda",
}


def corrected(case):
    right = case.get("right", {})
    if right.get("exit"):
        return {**case, **right, "stdout": ""}
    options = {**(case["sbatch_options"] or {}), **right.get("sbatch_options", {})}
    return {**case, **right, "sbatch_options": {key: value for key, value in options.items() if value is not None}}


def cases(scheduler):
    recorded = json.loads((RECORDED / "cases.json").read_text())
    assert len(recorded) == 47
    return [pytest.param(corrected(each), id=each["name"]) for each in recorded if each["scheduler"] == scheduler]


def replay(fsl, case, command):
    """The job's number and what the scheduler's command got, once the job has ended; None if there is no job."""
    real, heard = shutil.which(command, path=fsl.env["PATH"]), fsl.user.home / "heard"
    fsl.user.put_on_path(command, f'printf "%s\\n" "$@" >{heard}; exec {real} "$@"')
    fsl.configure(case["config"])
    for name, text in case["files"].items():
        fsl.user.write(name, text)
    done = fsl.run(*case["argv"], env=case["env"], code=case["exit"])
    assert CAUSES[case["name"]] in done.stderr if case["name"] in CAUSES else not done.stderr
    if case["exit"] or case["stdout"] == "Yes\n":
        assert done.stdout == case["stdout"] and fsl.user.json("jobs") == []
        return None
    assert done.stdout == f"{int(done.stdout)}\n"
    return done.stdout.strip(), heard.read_text().splitlines()


def check_programs(fsl, case, number):
    assert fsl.user.wait(number)["state"] == "succeeded"
    runs = [
        (words, env)
        for words, env in fsl.runs()
        if env["ACCELCTL_TASK_ID"] == str(case.get("task_index_run", env["ACCELCTL_TASK_ID"]))
    ]
    first = [words for words, env in runs if env["ACCELCTL_TASK_ID"] == runs[0][1]["ACCELCTL_TASK_ID"]]
    assert first == (case["programs_run"] or [["prog"]])
    env = runs[0][1]
    promised = {**(case["job_env"] or {}), "FSLSUB_CONF": fsl.env["FSLSUB_CONF"]}
    assert {name: env.get(name) for name in promised} == promised
    assert env.get("LOADEDMODULES", "") == ":".join(case["modules_loaded"] or ())
    assert env[env["FSLSUB_NSLOTS"]] == env["OMP_NUM_THREADS"] and env["PWD"] == str(fsl.cwd)
    return env


def waits(dependency):
    groups = [each.split(":") for each in dependency.split(",") if each]
    return {(kind, job) for kind, *jobs in groups for job in jobs if job != "-1"}


def check_gpus(wanted, fields, env):
    (node,) = (each for each in NODES if each.name == fields["NodeList"])
    if "gres" not in wanted:
        assert "gpu" not in fields.get("TresPerNode", "")
        return
    _, *kind, number = wanted["gres"].split(":")
    assert len(env["CUDA_VISIBLE_DEVICES"].split(",")) == int(number) and kind in ([], [node.gpus[0][0]])
    assert fields["Features"] == wanted.get("constraint", "(null)")


@pytest.mark.parametrize("case", cases("slurm"))
def test_on_slurm(fsl, on_slurm, case):
    if "afterok:11" in case["argv"]:
        # Newer releases refuse to wait for the success of a job that they do not know.
        known = on_slurm.ask("sbatch", "--parsable", "--output=/dev/null", "--wrap=true").strip()
        case = json.loads(json.dumps(case).replace("afterok:11", f"afterok:{known}"))
    if not (submitted := replay(fsl, case, "sbatch")):
        return
    (number, words), wanted = submitted, case["sbatch_options"]
    heard = dict(word.partition("=")[::2] for word in words)
    assert waits(heard.get("--dependency", "")) == waits(wanted.get("dependency", ""))
    env = check_programs(fsl, case, number)
    fields = on_slurm.job_fields(env["SLURM_JOB_ID"])
    assert [fields["Partition"]] == wanted.get("partition", ["gpu_short"])
    assert (fields["NumCPUs"], fields["Requeue"]) == (wanted.get("cpus-per-task", "1"), "1")
    assert fields.get("MinMemoryNode") == wanted.get("mem") and env["SLURM_JOB_NAME"] == wanted.get("job-name", "prog")
    assert heard.get("--time") == wanted.get("time")
    assert "time" not in wanted or parse_time(fields["TimeLimit"]) == int(wanted["time"]) * 60
    check_gpus(wanted or {"gres": "gpu:1", "constraint": "p100|v100|a100"}, fields, env)
    tasks, _, limit = wanted.get("array", "0").partition("%")
    assert sorted({int(env.get("SLURM_ARRAY_TASK_ID", 0)) for _, env in fsl.runs()}) == ranges.expand(tasks)
    assert fields.get("ArrayTaskThrottle", "") in (limit, limit or "0")
    for pattern in filter(None, (wanted.get("output"), wanted.get("error"))):
        path = pattern.replace("<CWD>/", "").replace("%j", number).replace("%A", number)
        assert all((fsl.cwd / path.replace("%a", str(task))).exists() for task in ranges.expand(tasks))


@pytest.mark.parametrize("case", cases("sge"))
def test_on_grid_engine(fsl, on_sge, case):
    number, words = replay(fsl, case, "qsub")
    wanted, heard = case["sbatch_options"], dict(pairwise(words))
    me = f"{getpass.getuser()}@{os.uname().nodename}"
    for option in ("-q", "-m", "-M", "-p", "-R", "-r", "-hold_jid", "-tc"):
        assert heard.get(option) == (wanted.get(option) and wanted[option].replace("<USER>@<HOST>", me))
    assert heard.get("-t") == (wanted.get("-t") and wanted["-t"] + ":1") and ("-binding" in heard) == (
        "-binding" in wanted
    )
    env = check_programs(fsl, case, number)
    assert (env["QUEUE"], f"{env.get('PE')} {env['NSLOTS']}") == (wanted["-q"], wanted.get("-pe", "None 1"))
    requests = dict(value.split("=") for flag, value in pairwise(words) if flag == "-l")
    if "gpu" in requests:
        # This site's consumable counts for each slot.
        requests["gpu"] = f"{float(requests['gpu']) * int(env['NSLOTS']):g}"
        assert env["HOSTNAME"] == "a0"
    assert requests == wanted["-l"]
    for kind in "oe":
        assert (fsl.cwd / wanted.get("-o", "") / f"{wanted['-N']}.{kind}{number}{'.2' * ('-t' in wanted)}").exists()
