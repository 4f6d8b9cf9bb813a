"""The runner under Python 3.6, which is all that some hosts have."""

import subprocess
from pathlib import Path

import pytest

from accelctl import runner
from tests.jobs.probes import Tree
from tests.runner.old_python import PYTHON, _old_runner  # noqa: F401
from tests.stand_ins.nvml import T4


def test_every_module_imports_without_the_rest_of_accelctl(tmp_path):
    (tmp_path / "alone").symlink_to(Path(runner.__file__).parent)
    walk = "for _, name, _ in pkgutil.walk_packages(alone.__path__, 'alone.')"
    script = f"import pkgutil, alone\n{walk}: __import__(name); print(name)"
    done = subprocess.run([PYTHON, "-BSc", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "alone.queue.dispatcher" in done.stdout.split()


@pytest.mark.parametrize("on", ["local", pytest.param("slurm", marks=pytest.mark.slow)])
def test_it_runs_an_array_on_gpus_with_text_that_is_not_ascii(user, request, on):
    if on == "slurm":
        request.getfixturevalue("slurm")
    user.give_gpus(T4, T4)
    (user.cwd / "données").mkdir()
    script = 'echo "$1 $WORD ${PWD##*/} $(readlink /proc/$PPID/exe) ${CUDA_VISIBLE_DEVICES:+gpu}"; exit 3'
    options = ("--on", on, "--gpu", "t4", "--array", "1-2", "--workdir", "données", "--env", "WORD=ü")
    done = user.run("run", *options, "--", "sh", "-c", script, "sh", "模型", code=3)
    assert done.stdout == f"模型 ü données {PYTHON.resolve()} gpu\n" * 2


@pytest.mark.slow
def test_it_keeps_time_limits_and_dependencies_and_names_a_missing_program(user, tmp_path):
    tree = Tree(tmp_path / "pids")
    slow = user.submit("--time", "3s", *tree.command)
    assert "modèle: command not found" in user.run("run", "--after-any", slow, "--", "modèle", code=127).stderr
    assert (user.show(slow)["state"], tree.survivors()) == ("timeout", [])


@pytest.mark.slow
def test_it_gives_a_shell(user):
    with user.spawn("shell") as terminal:
        terminal.sendline("readlink /proc/$PPID/exe; exit 4")
        terminal.expect_exact(str(PYTHON.resolve()))
        assert terminal.exit_code() == 4
