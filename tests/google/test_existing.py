"""`--on vm:NAME` and `--on tpu:NAME`."""

import pytest

from tests.beds.base import until
from tests.jobs.probes import is_alive, outcome

pytestmark = pytest.mark.slow


def test_a_job_runs_on_an_existing_vm_which_stays(bare, user):
    bare.compute.add("box")
    user.write("in.txt", "here\n")
    done = user.run(
        "run", "--on", "vm:box", "--output", "out", "--", "sh", "-c", "cat in.txt; echo $GUEST_HOSTNAME >out"
    )
    assert (done.stdout, (user.cwd / "out").read_text()) == ("here\n", "box\n")
    assert user.json("cloud sweep")["removed"] == []
    assert "Did you mean box?" in user.run("run", "--on", "vm:bax", "--", "true", code=2).stderr
    user.run("target", "add", "mine", "vm:box")
    assert user.run("run", "--on", "mine", "--", "echo", "named").stdout == "named\n"
    assert bare.billable() == ["box"]


def test_a_pod_runs_one_job_at_a_time_on_all_workers_and_one_failure_ends_it(bare, user, gate):
    bare.tpu.add("pod", accelerator_type="v4-16")
    user.write("in.txt", "x")
    first, second = gate(), gate()
    script = f"if [ $ACCELCTL_NODE_RANK = 1 ]; then {first.script}; exit 4; fi; {second.script}"
    failing = user.submit("--on", "tpu:pod", "--", "sh", "-c", script)
    survivor = second.reached()
    report = 'mkdir out; echo "$(cat in.txt) $GUEST_WORKER $ACCELCTL_NODE_RANK/$ACCELCTL_NUM_NODES" | tee out/same'
    waiting = user.submit("--on", "tpu:pod", "--output", "out", "--", "sh", "-c", report)
    assert user.show(waiting)["state"] == "pending"
    assert f"which {failing}, {waiting} may still be using" in user.run("tpu", "delete", "pod", code=2).stderr
    first.open()
    assert outcome(user.wait(failing)) == ("failed", 4)
    assert not is_alive(survivor.pid)
    assert "on worker 1, it exited with code 4" in user.run("logs", failing).stderr

    assert outcome(user.wait(waiting)) == ("succeeded", 0)
    assert sorted(user.run("logs", waiting).stdout.splitlines()) == ["x 0 0/2", "x 1 1/2"]
    assert {path.name: path.read_text() for path in (user.cwd / "out").iterdir()} == {
        "same": "x 0 0/2\n",
        "same.node1": "x 1 1/2\n",
    }

    held = gate()
    cancelled = user.submit("--on", "tpu:pod", *held.command())
    held.reached(2)
    user.run("cancel", cancelled)
    until(lambda: not any(is_alive(each.pid) for each in held.arrivals()), "both workers' commands to end")
    user.run("clean")
    assert not list(bare.folder.glob("guests/*/home/*/.local/state/accelctl/runs/*"))
    assert bare.billable() == ["pod"]


@pytest.mark.parametrize("name", ["HUP", "INT", "XCPU"])
def test_a_warning_reaches_each_worker_of_a_pod_once_and_kills_none(bare, user, name):
    bare.tpu.add("pod", accelerator_type="v4-16")
    script = f"trap 'echo warned $ACCELCTL_NODE_RANK; done=1' {name}; until [ $done ]; do sleep 0.1; done; sleep 1"
    done = user.run(
        "run", "--on", "tpu:pod", "--time", "10m", "--signal", f"{name}@597s", "--", "sh", "-c", script + ";:"
    )
    assert sorted(done.stdout.splitlines()) == ["warned 0", "warned 1"]


def test_a_pods_workers_get_the_users_port_and_their_lines_stay_whole(bare, user):
    bare.tpu.add("pod", accelerator_type="v4-16")
    script = (
        'for n in $(seq 20); do printf "$ACCELCTL_NODE_RANK:"; sleep 0.03; echo $MASTER_PORT:$PET_MASTER_PORT; done'
    )
    done = user.run("run", "--on", "tpu:pod", "--env", "MASTER_PORT=4242", "--", "sh", "-c", script)
    assert sorted(done.stdout.splitlines()) == ["0:4242:4242"] * 20 + ["1:4242:4242"] * 20


@pytest.mark.parametrize("rank", [0, 1])
def test_a_worker_that_is_stopped_by_anothers_failure_can_print_and_save(bare, user, tmp_path, rank):
    bare.tpu.add("pod", accelerator_type="v4-16")
    saving = f"trap 'seq 40000; printf saved; exit' TERM; touch {tmp_path}/ready; while :; do sleep 0.1; done"
    failing = f"until [ -e {tmp_path}/ready ]; do sleep 0.1; done; exit 3"
    script = f"if [ $ACCELCTL_NODE_RANK = {rank} ]; then {saving}; else {failing}; fi"
    printed = user.run("run", "--on", "tpu:pod", "--", "sh", "-c", script, code=3).stdout
    assert printed.split() == [*map(str, range(1, 40001)), "saved"]


def test_the_tail_of_a_pipeline_is_heard_from_every_worker(bare, user):
    bare.tpu.add("pod", accelerator_type="v4-16")
    script = "exec > >(sleep 0.05; cat); echo $ACCELCTL_NODE_RANK"
    assert sorted(user.run("run", "--on", "tpu:pod", "--", "bash", "-c", script).stdout.split()) == ["0", "1"]
