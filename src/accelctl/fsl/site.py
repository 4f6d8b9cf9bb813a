"""Where fsl_sub's jobs and their records go from here, and the questions that scripts ask about that."""

import os
from collections.abc import Sequence
from functools import cached_property

from accelctl.backends.base import Backend, enclosing_scheduler_job
from accelctl.backends.forms import PATIENCE
from accelctl.fsl import classes, config, programs
from accelctl.fsl.options import Options, is_true
from accelctl.hardware import catalogue
from accelctl.jobs.session import Session
from accelctl.model.errors import BadInput
from accelctl.model.gpu import Card, GpuRequest
from accelctl.runner.probe import facts
from accelctl.runner.system import commands, files, homes

_DELETE = {"slurm": "scancel", "sge": "qdel"}
_SUBMIT = {"slurm": "sbatch", "gridengine": "qsub"}
_METHODS = {target: method for method, target in config.TARGETS.items()}


def _can_write(folder: str) -> bool:
    try:
        files.make_private_folder(folder)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def state_dir() -> str:
    """The usual state directory if it can be written, or else a private one among the temporary files."""
    usual = homes.state_dir()
    if os.path.isabs(usual) and _can_write(usual):
        return usual
    parents = filter(None, (os.environ.get("TMPDIR"), "/tmp", "."))
    spares = (os.path.abspath(os.path.join(parent, homes.spare_name())) for parent in parents)
    return next(filter(homes.make_own_folder, spares), usual)


def shared_root(folders: Sequence[str]) -> str:
    """A root in the first of the job's own `folders` that can be written, since its nodes must see those."""
    spares = [os.path.abspath(os.path.join(folder, homes.spare_name())) for folder in folders if folder != os.devnull]
    if root := next(filter(homes.make_own_folder, spares), None):
        return root
    raise BadInput("neither the home directory nor this one can be written. Name a directory for the logs with -l.")


class Installation:
    """`config.method` is the cluster's even inside a job, where work nevertheless `runs_here`."""

    def __init__(self) -> None:
        self.environ = dict(os.environ)
        self.session = Session(state_dir=state_dir())
        self._facts = facts.gather()
        self.config = config.load(self.environ)
        if not self.config.paths:
            self.config = self.config.using(_METHODS[self._usual_target()])
        elif not self.config.rules["queues"]:
            self.config = self.config.using("shell")

    def _schedulers(self) -> list[str]:
        """Those that take jobs from here. A container often has a cluster's variables and not its commands."""
        found = [self._facts["scheduler"], "gridengine" if self.environ.get("SGE_ROOT") else None]
        return [name for name in dict.fromkeys(found) if name and programs.which(_SUBMIT[name])]

    def _usual_target(self) -> str:
        """Where jobs go if there is no fsl_sub.yml to say."""
        preferred = (self.session.settings.default_target or "").split(",")[0].strip().lower()
        if preferred == "local" or (preferred in _SUBMIT and programs.which(_SUBMIT[preferred])):
            return preferred
        return next(iter(self._schedulers()), "local")

    @property
    def passes_over_cluster(self) -> bool:
        """Whether only the setting default_target keeps jobs off a cluster."""
        return not self.has_queues and not self.config.paths and bool(self._schedulers())

    @property
    def has_queues(self) -> bool:
        return self.config.method != "shell"

    @property
    def is_discovered(self) -> bool:
        """With no queues in a configuration, accelctl's own placement chooses."""
        return self.has_queues and not self.config.queues

    @property
    def is_nested(self) -> bool:
        if self.config.method == "sge":
            inside = "JOB_ID" in self.environ
        else:
            inside = self.has_queues and bool(enclosing_scheduler_job(self._facts))
        return inside and not (self.config.rules["allow_nested_queuing"] or is_true(self.environ.get("FSLSUB_NESTED")))

    @property
    def runs_here(self) -> bool:
        return not self.has_queues or self.is_nested

    def open(self, target_name: str) -> Backend:
        target = self.session.settings.target(target_name)
        if target.ssh:
            raise BadInput(f"fsl_sub submits only from a cluster's own hosts, but the target {target.name} is remote.")
        return self.session.open(target)

    @cached_property
    def backend(self) -> Backend:
        return self.open(config.TARGETS[self.config.method])

    @cached_property
    def _cards(self) -> list[Card]:
        return list(dict.fromkeys(offer.card for offer in self.backend.offers()))

    def use_root_near(self, folders: Sequence[str]) -> None:
        """Where the home directory cannot be written, puts run directories where the nodes are likely to see them."""
        target = self.session.settings.target(config.TARGETS[self.config.method])
        if self.session.settings.state_dir != homes.state_dir() and not target.root:
            self.session.settings = self.session.settings.with_root(target.name, shared_root(folders))

    def discovered_request(self, options: Options) -> GpuRequest:
        known = catalogue.load(self.session.settings)
        return classes.discovered_request(options, self._cards, self.backend.target.gpu_groups, known)

    def coprocessors(self) -> dict[str, list[str]]:
        """The cluster's, each with its classes."""
        if not self.is_discovered:
            return {name: list(classes.classes_of(self.config, name)) for name in self.config.coprocessors}

        known = catalogue.load(self.session.settings)
        groups = classes.discovered_groups(self._cards, self.backend.target.gpu_groups)
        found = {name: classes.members(group, self._cards, known) for name, group in groups.items()}
        return {name: sorted({card.name for card in cards}) for name, cards in found.items() if cards}

    def has_coprocessor(self, name: str) -> bool:
        if not self.runs_here:
            return name in self.coprocessors()
        is_usual = self.is_discovered and name in ("cuda_ml", "cuda_all")
        test = self.config.coprocessor("cuda" if is_usual else name).get("presence_test")
        return bool(test) and commands.run_all([["/bin/sh", "-c", str(test)]], PATIENCE)[0]["code"] == 0

    def delete_job(self, number: int) -> tuple[str, int]:
        """What the scheduler said, and its exit code."""
        if not self.has_queues:
            return f"there is no cluster, so nothing was deleted. `accelctl cancel {number}` stops a local job.", 0
        (reply,) = commands.run_all([[_DELETE[self.config.method], str(number)]], PATIENCE)
        code: int = 2 if reply["code"] in (None, commands.NOT_FOUND) else reply["code"]
        return (reply["out"] + reply["err"]).strip(), code
