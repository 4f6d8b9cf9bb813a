import importlib
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.beds.base import require_root
from tests.gridengine.conftest import own_cell  # noqa: F401
from tests.stand_ins.nvml import library_dir
from tests.user import User

NOBODY = 65534


@pytest.fixture(scope="session")
def _public_copy():
    """accelctl and the libraries that these tests reach, since root's may be out of others' reach."""
    require_root()
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        shutil.copytree(library_dir(), name, dirs_exist_ok=True, ignore=shutil.ignore_patterns("draft-*"))
        Path(name).chmod(0o755)
        for package in ("accelctl", "tomlkit", "rich", "yaml"):
            shutil.copytree(Path(importlib.import_module(package).__file__).parent, Path(name, package))
        shutil.copy(importlib.import_module("pynvml").__file__, name)
        yield name


class Researcher(User):
    """An ordinary user, whom Slurm lets off none of its rules."""

    def __init__(self, folder, libraries):
        super().__init__(folder / "home", uid=NOBODY, PYTHONPATH=libraries)
        self.program, self.scratch, self._libraries = (
            ["/usr/bin/python3", "-m", "accelctl"],
            folder / "scratch",
            libraries,
        )
        self.scratch.mkdir()
        self.scratch.chmod(0o777)

    def give_gpus(self, *gpus):
        stand_in = super().give_gpus(*gpus)
        self.env["LD_LIBRARY_PATH"] = self._libraries
        return stand_in

    def partition_of(self, *options, **settings):
        """Runs a job of ten minutes, and gives the partition that it ran in."""
        report = ("--", "printenv", "SLURM_JOB_PARTITION")
        return self.run("run", "--time", "10m", *options, *report, **settings).stdout.strip()

    def plan(self, *options, **settings):
        return self.json("submit", "--dry-run", "--time", "10m", *options, "--", "true", **settings)

    def count_sbatch(self):
        """Gives a function that lists the calls of sbatch since it was last called."""
        log = self.scratch / "sbatch.log"
        self.put_on_path("sbatch", f'echo "$*" >>{log}; exec /usr/bin/sbatch "$@"')

        def calls():
            lines = log.read_text().splitlines() if log.exists() else []
            log.unlink(missing_ok=True)
            return lines

        return calls


@pytest.fixture
def researcher(_public_copy):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Researcher(Path(name), _public_copy)


@pytest.fixture
def site(researcher):
    """Starts a Slurm cluster, with `researcher` on its login node."""
    with ExitStack() as stack:

        def start(bed):
            researcher.env.update(stack.enter_context(bed).env)
            return bed

        yield start
