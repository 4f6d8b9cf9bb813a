"""What a caller asks of fsl_sub, whether by flags, by variables or from Python. Pure."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from accelctl.model.errors import BadInput
from accelctl.model.units import parse_size


class Options(NamedTuple):
    """The fields have the names of the flags."""

    command: tuple[str, ...] = ()
    name: str | None = None
    logdir: str | None = None
    queue: tuple[str, ...] = ()
    #: In minutes.
    jobtime: int | None = None
    #: In GB.
    jobram: int | None = None
    parallelenv: str | None = None
    noramsplit: bool = False
    jobhold: str | None = None
    array_task: str | None = None
    array_native: str | None = None
    array_hold: str | None = None
    array_limit: int | None = None
    coprocessor: str | None = None
    coprocessor_multi: int = 1
    coprocessor_class: str | None = None
    coprocessor_class_strict: bool = False
    coprocessor_toolkit: str | None = None
    resource: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    export: tuple[str, ...] = ()
    project: str | None = None
    mailoptions: str | None = None
    mailto: str | None = None
    priority: int | None = None
    not_requeueable: bool = False
    usescript: bool = False
    keep_jobscript: bool = False
    novalidation: bool = False
    nosubmit: bool = False

    @property
    def threads(self) -> int | None:
        return parse_parallel(self.parallelenv)[1] if self.parallelenv else None

    @property
    def parallel_env(self) -> str | None:
        return parse_parallel(self.parallelenv)[0] if self.parallelenv else None

    @property
    def queues(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.strip() for each in self.queue for name in each.split(",")))

    @property
    def toolkit(self) -> str | None:
        return None if self.coprocessor_toolkit in ("", "-1") else self.coprocessor_toolkit


def parse_parallel(text: str) -> tuple[str | None, int]:
    found = re.fullmatch(r"(?:([^,\s]*),)? *0*([1-9][0-9]{0,5})", text.strip())
    if not found:
        raise BadInput(f"-s {text}: write a number of threads, or a parallel environment and one, as in openmp,4.")
    return found[1] or None, int(found[2])


def is_true(text: str | None) -> bool:
    return (text or "").strip().lower() in ("1", "y", "yes", "true")


def gigabytes(text: str, where: str) -> int:
    """Rounded up. A bare number is in GB."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text.strip()):
        return math.ceil(float(text))
    try:
        return math.ceil(parse_size(text) / 1024)
    except BadInput as error:
        raise BadInput(f"{where}: {error}") from None


def with_environment(options: Options, environ: Mapping[str, str]) -> Options:
    """The memory and the project are defaults, while the two class variables overrule the flags."""
    memory, strict = environ.get("FSLSUB_MEMORY_REQUIRED"), environ.get("FSLSUB_COPROCESSOR_CLASS_STRICT")
    forced_class = options.coprocessor and environ.get("FSLSUB_COPROCESSOR_CLASS")
    return options._replace(
        jobram=options.jobram or (gigabytes(memory, "FSLSUB_MEMORY_REQUIRED") if memory else None),
        project=options.project or environ.get("FSLSUB_PROJECT") or None,
        coprocessor_class=forced_class or options.coprocessor_class,
        coprocessor_class_strict=is_true(strict) if strict else options.coprocessor_class_strict,
    )


def without(options: Options, name: str) -> Options:
    """The options less a queue or parallel environment of that name."""
    if options.parallel_env == name:
        return options._replace(parallelenv=str(options.threads))
    kept = tuple(each for each in options.queues if name not in (each, each.partition("@")[0]))
    return options if kept == options.queues else options._replace(queue=kept)


def check(options: Options) -> None:
    """Refuses what no site could make sense of."""
    if options.array_task and (options.command or options.array_native):
        raise BadInput("-t names a file of commands, so it takes neither a command nor --array_native.")
    if not options.array_task and not (options.command and options.command[0].strip()):
        raise BadInput("there is nothing to run. Give a command, or a task file with -t.")
    if options.usescript and options.array_task:
        raise BadInput("-F takes a script, and not a task file.")
    if (options.array_hold or options.array_limit) and not (options.array_task or options.array_native):
        raise BadInput("--array_hold and -x are for arrays (-t or --array_native). To hold another job, use -j.")
    amounts = {"-T": options.jobtime, "-R": options.jobram, "-x": options.array_limit}
    if negative := [flag for flag, amount in amounts.items() if (amount or 0) < 0]:
        raise BadInput(f"{negative[0]} cannot be negative.")
    if options.coprocessor and options.coprocessor_multi < 1:
        raise BadInput("--coprocessor_multi must be 1 or more.")
    if options.parallelenv:
        parse_parallel(options.parallelenv)
