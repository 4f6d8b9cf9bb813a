"""The variables, toolkits and modules that fsl_sub promises a job."""

import os
import re
import shlex
from collections.abc import Mapping

from accelctl.backends.forms import PATIENCE
from accelctl.environments.preparation import FIND_MODULES
from accelctl.fsl.classes import Coprocessor
from accelctl.fsl.config import FslConfig
from accelctl.fsl.options import Options
from accelctl.fsl.programs import which
from accelctl.model.errors import BadInput, Unsatisfiable
from accelctl.model.job import Job
from accelctl.runner.system import commands

#: Each of these holds the name of another variable: with no cluster, on Slurm and on Grid Engine.
_POINTERS = {
    # Scripts know the first by both spellings.
    "FSLSUB_JOBID_VAR": ("SHELL_JOB_ID", "SLURM_JOB_ID", "JOB_ID"),
    "FSLSUB_JOB_ID_VAR": ("SHELL_JOB_ID", "SLURM_JOB_ID", "JOB_ID"),
    "FSLSUB_ARRAYTASKID_VAR": ("SHELL_TASK_ID", "SLURM_ARRAY_TASK_ID", "SGE_TASK_ID"),
    "FSLSUB_ARRAYSTARTID_VAR": ("SHELL_TASK_FIRST", "SLURM_ARRAY_TASK_MIN", "SGE_TASK_FIRST"),
    "FSLSUB_ARRAYENDID_VAR": ("SHELL_TASK_LAST", "SLURM_ARRAY_TASK_MAX", "SGE_TASK_LAST"),
    "FSLSUB_ARRAYSTEPSIZE_VAR": ("SHELL_TASK_STEPSIZE", "SLURM_ARRAY_TASK_STEP", "SGE_TASK_STEPSIZE"),
    "FSLSUB_ARRAYCOUNT_VAR": ("SHELL_ARRAYCOUNT", "SLURM_ARRAY_TASK_COUNT", ""),
    "FSLSUB_NSLOTS": ("SHELL_NCPUS", "SLURM_CPUS_PER_TASK", "NSLOTS"),
}
_SYSTEM = ("LMOD_CMD", "LMOD_PKG", "MODULES_CMD", "MODULESHOME", "MODULEPATH")


def exported(entries: list[str], environ: Mapping[str, str]) -> dict[str, str]:
    """From `NAME=VALUE` and `NAME`. One that the caller has not set is left out."""
    values = {}
    for name, equals, value in (entry.partition("=") for entry in entries):
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
            raise BadInput(f"cannot export {name!r}: write NAME or NAME=VALUE, once for each variable.")
        if equals or name in environ:
            values[name] = value if equals else environ[name]
    return values


def variables_for_job(config: FslConfig, options: Options, slots: int, environ: Mapping[str, str]) -> dict[str, str]:
    values = exported([*config.values["export_vars"], *config.rules.get("export_vars", ())], environ)
    values.update(dict.fromkeys([*config.values["thread_control"], "FSLSUB_PARALLEL"], str(slots)))
    column = ("shell", "slurm", "sge").index(config.method)
    values.update({name: row[column] for name, row in _POINTERS.items()})
    if environ.get("FSLSUB_CONF"):
        values["FSLSUB_CONF"] = os.path.abspath(environ["FSLSUB_CONF"])
    return {**values, **exported(list(options.export), environ)}


def _system(config: FslConfig, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables by which a shell finds the module system and its files."""
    found = {name: environ[name] for name in _SYSTEM if environ.get(name)}
    program = config.values["modulecmd"] or (
        not found.keys() - {"MODULEPATH"} and (which("lmod") or which("modulecmd"))
    )
    if program:
        found["LMOD_CMD" if "lmod" in os.path.basename(program) else "MODULES_CMD"] = program
    if added := config.rules["add_module_paths"]:
        found["MODULEPATH"] = ":".join(filter(None, [*added, found.get("MODULEPATH")]))
    return found


def _toolkits(config: FslConfig, parent: str, environ: Mapping[str, str]) -> list[str]:
    script = f'{FIND_MODULES}module -t avail "$1" 2>&1'
    changes: dict[str, str | None] = {**_system(config, environ), "LMOD_PAGER": "none"}
    (reply,) = commands.run_all([["bash", "-c", script, "bash", parent]], PATIENCE, changes)
    return list(dict.fromkeys(re.findall(rf"(?<!\S){re.escape(parent)}/([^\s(<:]+)(?![^\s(<])", reply["out"])))


def with_modules(
    job: Job, config: FslConfig, gpus: Coprocessor | None, version: str | None, environ: Mapping[str, str]
) -> Job:
    """`version` is that of the coprocessor's toolkit."""
    if config.rules["preserve_modules"] and not job.inherits_env:
        job = job._replace(modules=tuple(filter(None, environ.get("LOADEDMODULES", "").split(":"))))
    if gpus and version and gpus.rules.get("uses_modules"):
        parent = gpus.rules.get("module_parent") or gpus.name
        if version not in (there := _toolkits(config, parent, environ)):
            raise Unsatisfiable(
                f"there is no module {parent}/{version}. The toolkits are: {', '.join(there) or 'none'}."
            )
        # Environment Modules will not load a second version over an inherited one.
        loading = f"module load {shlex.quote(f'{parent}/{version}')} >&2"
        job = job._replace(setup=(f"module unload {shlex.quote(parent)} >&2 || true", loading, *job.setup))
    needs_them = job.modules or job.setup or config.rules["add_module_paths"]
    return job._replace(env=(*_system(config, environ).items(), *job.env)) if needs_them else job
