"""What a job runs, where, and what it is called."""

import os
import re
import shlex
from collections.abc import Mapping

from accelctl.fsl import programs, task_files
from accelctl.fsl.options import Options
from accelctl.model.errors import BadInput
from accelctl.model.job import Array, Job, parse_array

#: An operator, and perhaps the name of its file.
_REDIRECTION = re.compile(r"([12&]?>>?(?:&[12])?)([\w./-]*)")


def _native_array(text: str) -> Array:
    """A bare number is a count."""
    text = text.strip()
    array = parse_array(f"{min(int(text), 1)}-{text}" if re.fullmatch(r"[0-9]{1,9}", text) else text)
    if re.match(r"0\b", array.tasks):
        raise BadInput(f"--array_native {text}: tasks are numbered from 1.")
    return array


def _has_no_interpreter(program: str) -> bool:
    """A shell runs such a script itself, but the kernel will not."""
    try:
        with open(programs.which(program) or "", "rb") as stream:
            start = stream.read(80)
    except OSError:
        return False
    return not start.startswith(b"#!") and b"\0" not in start


def _command(options: Options, shell: str) -> tuple[tuple[str, ...], str]:
    """With the program that names the job. One word goes to the shell, and several arrive unchanged."""
    words = options.command
    if len(words) == 1 and not programs.which(words[0]) and not re.fullmatch(r"[\w./+-]+", words[0]):
        started = list(programs.in_line(words[0])) or [":"]
        if not options.novalidation and ";" not in words[0] and not programs.is_shells_own(started[0]):
            programs.require(started[0])
        return (shell, "-c", words[0]), started[-1]
    if not options.novalidation:
        programs.require(words[0])
    return (shell, "-c", '"$0" "$@"', *words) if _has_no_interpreter(words[0]) else words, words[0]


def with_operators(options: Options) -> Options:
    """Makes one shell line of several words if some are escaped operators, as in `prog \\> out`.

    With no cluster, the original passes such a command to a shell. Here the other words still arrive unchanged.
    """
    words = options.command
    if len(words) < 2 or not any(word in ("|", "||", ";") or _REDIRECTION.fullmatch(word) for word in words[1:]):
        return options
    if not options.novalidation:
        programs.require(words[0])

    def for_shell(word: str) -> str:
        if found := _REDIRECTION.fullmatch(word):
            return found[1] + (found[2] and shlex.quote(found[2]))
        return word if word in ("|", "||", ";", "&&", "<") else shlex.quote(word)

    return options._replace(command=(" ".join(map(for_shell, words)),), name=options.name or os.path.basename(words[0]))


def shell_of(environ: Mapping[str, str]) -> str:
    named = environ.get("FSLSUB_SHELL")
    if named and not programs.which(named):
        raise BadInput(f"FSLSUB_SHELL names {named}, which cannot be run.")
    return programs.which(named or "bash") or "/bin/sh"


def working_directory(environ: Mapping[str, str]) -> str:
    """As the caller knows it, since the target of a link may be mounted under another name on the nodes."""
    logical = environ.get("PWD", "")
    return (
        logical if os.path.isabs(logical) and os.path.isdir(logical) and os.path.samefile(logical, ".") else os.getcwd()
    )


def outline(options: Options, environ: Mapping[str, str]) -> Job:
    """The part of a job that is the same wherever it runs."""
    job = Job("", working_directory(environ), shell=shell_of(environ))
    limit = options.array_limit or None
    if options.array_task:
        program, lines = options.array_task, task_files.read(options.array_task)
        if not lines:
            raise BadInput(f"{program} is empty, and a scheduler takes no array without tasks.")
        if not options.novalidation:
            lines = task_files.checked(program, lines)
        tasks = f"1-{len(lines)}" if len(lines) > 1 else "1"
        job = job._replace(task_file=os.path.join(job.workdir, program), array=Array(tasks, limit))
    else:
        command, program = _command(options, job.shell)
        array = None if options.array_native is None else _native_array(options.array_native)
        job = job._replace(command=command, array=array and array._replace(limit=limit or array.limit))
    return job._replace(name=" ".join((options.name or os.path.basename(program)).split()) or "job")
