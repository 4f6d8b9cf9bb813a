"""Job scripts in a scheduler's own form: those that -F takes, and those that --keep_jobscript leaves."""

import os
import re
import shlex
from collections.abc import Mapping

from accelctl.backends.slurm.syntax import options as sbatch
from accelctl.environments import preparation
from accelctl.fsl import gridengine, programs, slurm, work
from accelctl.fsl.cluster import REQUEUES
from accelctl.jobs.planning import Planned
from accelctl.model.errors import BadInput
from accelctl.model.job import Job
from accelctl.runner.spec import Spec
from accelctl.settings.textfile import read_text

_COPY = "script"
_PREFIXES = {"slurm": "#SBATCH", "sge": "#$"}


def _directives(path: str, text: str, method: str) -> list[str]:
    words = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(_PREFIXES[method]):
            try:
                words += shlex.split(re.sub(r"\s#[^'\"]*$", "", line.removeprefix(_PREFIXES[method])))
            except ValueError as error:
                raise BadInput(f"{path}, line {number}: {str(error).lower()}.") from None
        elif method == "slurm" and line.strip() and not line.lstrip().startswith("#"):
            break  # sbatch reads no further
    return words


def read(path: str, method: str, environ: Mapping[str, str]) -> tuple[Job, str]:
    """The job that a script describes, whose command ends with the script; and the script's text."""
    found = path if os.path.exists(path) else programs.which(path) or path
    text = read_text(found)
    words = _directives(path, text, method) if method in _PREFIXES else []
    interpreter = text[2:].partition("\n")[0].split(None, 1) if text.startswith("#!") else []
    if method == "sge" and "-S" in words[:-1]:
        interpreter = [words[words.index("-S") + 1]]
    command = (*(map(str.strip, interpreter) if interpreter else [work.shell_of(environ)]), os.path.abspath(found))
    job = Job(os.path.basename(path), work.working_directory(environ), command=command, verbatim=True)
    if method == "slurm":
        job = slurm.absorb(job._replace(retries=REQUEUES), sbatch.parse(words), environ)
    elif method == "sge":
        job = gridengine.absorb(job._replace(inherits_env=False), gridengine.parse(words), environ)
    return job, text


def with_copy(planned: Planned, text: str) -> Planned:
    """Schedulers copy a script when it is submitted, so callers rewrite or remove it straight away."""
    plan = planned.plan
    spec: Spec = {**plan.spec, "command": [*planned.job.command[:-1], os.path.join(plan.handle.run_dir, _COPY)]}
    return planned._replace(plan=plan._replace(spec=spec, scripts={**plan.scripts, _COPY: text}))


def _slurm_lines(job: Job, asked: tuple[str, ...]) -> list[list[str]]:
    added_by_accelctl = re.compile(r"--(parsable|comment=accelctl-|output=|open-mode=)")
    numbers = {"id": "%A" if job.array else "%j", "task": "%a"}
    out, err = (path.replace("%", "%%").format(**numbers) for path in job.log_paths or (os.devnull,) * 2)
    kept = [[word] for word in asked[1:-1] if not added_by_accelctl.match(word)]
    return [*kept, [f"--output={out}"], [f"--error={err}"]]


def _gridengine_lines(job: Job, asked: tuple[str, ...]) -> list[list[str]]:
    added_by_accelctl = ("-N", "-o", "-j", "-wd", "-S", "-C", "-b", "-terse", "-notify", "-clear")
    kept = [list(each) for each in gridengine.parse(asked[1:-1]) if each[0] not in added_by_accelctl]
    out, err = (path.format(id="$JOB_ID", task="$TASK_ID") for path in job.log_paths or (os.devnull,) * 2)
    own = [["-N", job.name], ["-wd", job.workdir], ["-S", job.shell], ["-o", out], ["-e", err]]
    return [*kept, *own, *([["-V"]] if job.inherits_env else [])]


def _directive_word(word: str) -> str:
    """Both schedulers read double quotes. A line break would end the comment and start a command."""
    plain = re.sub(r"[\r\n]", " ", word)
    return plain if re.fullmatch(r"[^\s'\"#\\]+", plain) else '"' + re.sub(r'(["\\])', r"\\\1", plain) + '"'


def wrapper(planned: Planned, method: str) -> str:
    """The same job as a script that needs nothing of accelctl's."""
    job = planned.job
    lines_of = _slurm_lines if method == "slurm" else _gridengine_lines
    directives = lines_of(job, planned.plan.commands[0])
    lines = [f"#!{job.shell}", *(" ".join([_PREFIXES[method], *map(_directive_word, each)]) for each in directives)]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in job.env]
    if job.modules or job.setup or job.toolkit:
        toolkit = [f"{planned.backend.target.toolkit_module or 'cuda'}/{job.toolkit}"] if job.toolkit else []
        loading = (f"module load {shlex.quote(name)}" for name in (*job.modules, *toolkit))
        lines += [preparation.FIND_MODULES.rstrip(), *loading, *job.setup]
    if job.task_file:
        line = f"""sed -n "${{!FSLSUB_ARRAYTASKID_VAR}}p" {shlex.quote(job.task_file)} | tr -d '\\r'"""
        return "\n".join([*lines, f'exec {shlex.quote(job.shell)} -c "$({line})"', ""])
    return "\n".join([*lines, f"exec {shlex.join(job.command)}", ""])
