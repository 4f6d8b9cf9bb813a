"""The node's side under Python 3.6."""

import pytest

from tests.runner.old_python import PYTHON, _old_runner  # noqa: F401

pytestmark = pytest.mark.slow


def test_it_gives_gpus_a_shell_and_the_news_of_a_qdel(user, gridengine, gate):
    held = gate()
    job = user.submit(
        "--gpu", "t4", "--", "sh", "-c", f"readlink /proc/$PPID/exe; echo $1; {held.script}", "sh", "模型"
    )
    assert held.reached().gpus == gridengine.gpus["big0"].uuids[:1]
    with user.spawn("shell") as terminal:
        terminal.sendline("exit 4")
        assert terminal.exit_code() == 4
    gridengine.ask("qdel", user.show(job)["native_id"])
    assert user.wait(job)["state"] == "cancelled"
    assert user.run("logs", job).stdout == f"{PYTHON.resolve()}\n模型\n"
