"""Checks a user's options and makes a Job of them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from accelctl.jobs import values as read
from accelctl.jobs.options import BY_NAME, OPTIONS
from accelctl.model.errors import BadInput, did_you_mean
from accelctl.model.gpu import GpuRequest, parse_gpu_request
from accelctl.model.job import MOST_TASKS, Array, Dependency, Input, Job, parse_array, parse_reference
from accelctl.model.units import parse_size
from accelctl.runner.store import ranges
from accelctl.settings.textfile import check_typography, read_text, read_toml, with_known_keys


def _check_line(line: str, where: str) -> None:
    if (len(line) - len(line.rstrip("\\"))) % 2:
        raise BadInput(f"{where} ends in a backslash, but each line is a task. Join the lines.")
    if line.startswith("```"):
        raise BadInput(f"{where} is a Markdown fence. Remove it.")
    check_typography(line, where)


def read_task_file(path: str) -> tuple[str, ...]:
    text = read_text(os.path.expanduser(path))
    lines: list[str] = []
    number, end = 1, 0
    for found in re.finditer(r"[^\s].*", text):
        number, end = number + text.count("\n", end, found.start()), found.end()
        if not found[0].startswith("#"):
            if len(lines) == MOST_TASKS:
                raise BadInput(f"{path} has more than the {MOST_TASKS:,} commands that one job takes. Split the file.")
            line, where = found[0].rstrip(), f"{path}, line {number}"
            lines.append(read.plain_text(line, where))
            _check_line(line, where)
    if not lines:
        raise BadInput(f"{path} has no commands.")
    return tuple(lines)


_T = TypeVar("_T")
_FILE_VERSION = 1
_SPOT_RETRIES = 3


class Request(NamedTuple):
    job: Job
    on: str | None


def _items(name: str, value: Any, label: str) -> Sequence[Any]:
    """Job files and the API may give a table or a list where a flag has text."""
    if name == "env" and isinstance(value, Mapping):
        return [f"{key}={read.plain_text(each, f'{label} {key}')}" for key, each in value.items()]
    if BY_NAME[name].kind == "switch" and isinstance(value, bool):
        return [str(value).lower()]
    if name == "toolkit" and isinstance(value, float):
        raise BadInput(f'{label} needs quotes, as in "{value}", since 12.10 and 12.1 are the same number.')
    if name in ("on", "queue", "zones") and isinstance(value, list | tuple):
        return [",".join(read.plain_text(each, label) for each in value)]
    return value if BY_NAME[name].kind == "many" and isinstance(value, list | tuple) else [value]


class _Values:
    """Each option's texts, with the label under which the user gave them. Later sources win."""

    def __init__(self) -> None:
        self._given: dict[str, list[tuple[str, str]]] = {}

    def add(self, values: Mapping[str, Any], label_of: Callable[[str], str]) -> None:
        for name, value in values.items():
            if value is None:
                continue
            label = label_of(name)
            items = _items(name, value, label)
            self._given.setdefault(name, []).extend((read.plain_text(item, label), label) for item in items)

    def many(self, name: str, parse: Callable[[str], _T]) -> tuple[_T, ...]:
        parsed = []
        given = self._given.get(name, [])
        for text, label in given if BY_NAME[name].kind == "many" else given[-1:]:
            try:
                if not text.strip():
                    raise BadInput("the value is empty.")
                parsed.append(parse(text))
            except BadInput as error:
                raise BadInput(f"{label}: {error}") from None
        return tuple(parsed)

    def one(self, name: str, parse: Callable[[str], _T]) -> _T | None:
        return next(iter(self.many(name, parse)), None)


def _command(given: Any, label: str) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Sequence):
        raise BadInput(f'{label} must be a list of words, such as ["python", "train.py"], since no shell reads it.')
    words = tuple(read.plain_text(word, label) for word in given)
    if words and not words[0]:
        raise BadInput(f"{label} starts with an empty word.")
    # Every option after it would be taken for the program's, --dry-run and --max-cost too.
    if words and words[0].startswith(("\u2013", "\u2014", "\u2212")):
        raise BadInput(f"{label} starts with {words[0]}, which has a long dash in place of - or --. Retype it.")
    return words


def _read_job_file(path: str) -> dict[str, Any]:
    keys = ("version", "command", *(name for name in BY_NAME if name != "file"))
    table = with_known_keys(read_toml(os.path.expanduser(path)), keys, path)
    if table.pop("version", _FILE_VERSION) != _FILE_VERSION:
        raise BadInput(f"{path} is not of version {_FILE_VERSION}, the only one that this accelctl reads.")
    return table


def _need(values: _Values) -> GpuRequest | None:
    need, memory_mb = values.one("gpu", parse_gpu_request), values.one("gpu_mem", parse_size)
    workload = values.one("workload", read.workload)
    if not (need or memory_mb or workload):
        return None
    return (need or GpuRequest())._replace(memory_gb=memory_mb and memory_mb / 1024, workload=workload)


def _dependencies(values: _Values) -> tuple[Dependency, ...]:
    found = [
        Dependency(reference, needs_success)
        for name, needs_success in (("after", True), ("after_any", False))
        for references in values.many(name, lambda text: [parse_reference(each) for each in text.split(",")])
        for reference in references
    ]
    return tuple(dict.fromkeys(found))


def _array(array: Array | None, lines: tuple[str, ...]) -> Array | None:
    if not lines:
        return array
    if array is None:
        return Array(ranges.fold(range(1, len(lines) + 1)))
    tasks = ranges.expand(array.tasks)
    if tasks[0] < 1 or tasks[-1] > len(lines):
        raise BadInput(f"--array {array.tasks} picks from the task file, whose commands are 1 to {len(lines)}.")
    return array


def _with_retries(job: Job, is_stated: bool) -> Job:
    """Checks the options about time and retries against each other. `is_stated` says whether --retries was given."""
    if job.interactive and (job.retries or job.retry_on_timeout or job.nodes > 1):
        raise BadInput("a shell has one node and is never started again, so it takes no --nodes or --retries.")
    if job.spot and not is_stated and not job.interactive:
        job = job._replace(retries=_SPOT_RETRIES)
    if job.retry_on_timeout and not job.retries:
        raise BadInput("--retry-on needs --retries N, which says how many times.")
    if job.warning and job.time_limit and job.warning.lead >= job.time_limit:
        raise BadInput("--signal would come before the job starts: its time must be shorter than --time.")
    return job


def _with_stack(job: Job, values: _Values) -> Job:
    stack = values.one("stack", str)
    if not stack:
        if values.many("with", str) or values.many("requirements", str):
            raise BadInput("--with and --requirements add to a framework's environment, so they need --stack.")
        return job
    from accelctl.environments import requirements
    from accelctl.environments.wanted import parse_stack_request

    packages = requirements.gather(values.many("with", str), values.many("requirements", str))
    return job._replace(stack=str(values.one("stack", parse_stack_request)), packages=packages)


def _fields(values: _Values) -> dict[str, Any]:
    """Returns the fields of a Job that the option table can read by itself, for the options that were given."""
    fields = {}
    for option in OPTIONS:
        if option.field and option.parse and (parsed := values.many(option.name, option.parse)):
            fields[option.field] = parsed if option.kind == "many" else parsed[0]
    return fields


def _passed_names(values: _Values) -> tuple[str, ...]:
    """Returns the variables whose last --env gives no value."""
    has_value = {text.partition("=")[0]: "=" in text for text in values.many("env", str)}
    return tuple(name for name in has_value if not has_value[name])


def _inputs(given: Sequence[Input]) -> tuple[Input, ...]:
    inputs = sorted(set(given), key=lambda each: each.path.split("/"))
    for outer, inner in pairwise(inputs):
        if f"{inner.path}/".startswith(f"{outer.path}/"):
            raise BadInput(f"--input: {outer.source} and {inner.source} would both be at {outer.path}.")
    return tuple(inputs)


def build(
    command: Any, options: Mapping[str, Any], label_of: Callable[[str], str] = str, interactive: bool = False
) -> Request:
    """Checks a command and its options, and makes a Job. `label_of` says what the user calls an option."""
    if unknown := options.keys() - BY_NAME.keys():
        raise BadInput(f"unknown option {min(unknown)!r}.{did_you_mean(min(unknown), BY_NAME)}")
    values = _Values()
    words = _command(command, "the command")
    given = {name: value for name, value in options.items() if name != "file"}
    if options.get("file") is not None:
        table = _read_job_file(path := read.plain_text(options["file"], label_of("file")))
        in_file = _command(table.pop("command", []), f"{path}: command")
        # What to run is one choice, however it is written.
        if words or interactive or given.get("tasks"):
            table.pop("tasks", None)
        else:
            words = in_file
        if interactive:
            table.pop("array", None)
        values.add(table, lambda name: f"{path}: {name}")
    values.add(given, label_of)
    lines = values.one("tasks", read_task_file) or ()
    array = _array(values.one("array", parse_array), lines)
    if interactive and array:
        raise BadInput("a shell cannot be an array or a task file.")
    if words and lines:
        raise BadInput("give a command or a task file, not both.")
    if not (words or lines or interactive):
        raise BadInput("there is nothing to run. Put the command after --, as in: accelctl run -- python train.py")
    program = os.path.basename(values.one("tasks", str) or (words[0] if words else "shell"))
    name = " ".join(program.split())[: read.LONGEST_NAME] or "job"
    workdir = values.one("workdir", read.full_path) or read.full_path(".")
    fields = _fields(values)
    job = Job(name, workdir)._replace(**fields)
    job = job._replace(
        command=words,
        lines=lines,
        interactive=interactive,
        array=array,
        after=_dependencies(values),
        gpu=_need(values),
        env=tuple(dict(job.env).items()),
        passed_env=_passed_names(values),
        secrets=tuple(dict(job.secrets).items()),
        inputs=_inputs(job.inputs),
        ports=tuple(dict.fromkeys(job.ports)),
        outputs=tuple(dict.fromkeys(job.outputs)),
    )
    if job.ports and array:
        raise BadInput("--port is for a single job. For a task of an array, use `accelctl forward ID.TASK PORT`.")
    return Request(_with_stack(_with_retries(job, "retries" in fields), values), values.one("on", str))
