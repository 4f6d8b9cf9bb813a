"""Runs a job on this machine and waits for it, which is why holds need not be looked at."""

import os
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase

from accelctl.backends.host import scope_of
from accelctl.fsl import logs, programs, task_files, variables
from accelctl.fsl.config import Config
from accelctl.fsl.options import Options
from accelctl.fsl.site import Site
from accelctl.jobs import job_logs, planning, submission
from accelctl.jobs.cancelling import cancel
from accelctl.jobs.request import Request
from accelctl.jobs.store import Record
from accelctl.jobs.watcher import Watcher, wait
from accelctl.model.errors import Error
from accelctl.model.job import Array, Job, Reference
from accelctl.model.status import Status
from accelctl.runner import ranges, rundir

#: No process has a number above this.
_LAST_PID = 2**22
_MOST_REPEATED = 2**20
_MOST_TASKS_REPEATED = 20


class JobFailed(Error):
    """The message ends with what the job wrote to stderr."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def _new_number(site: Site) -> str:
    """Our process id, unless an earlier job has that."""
    number = os.getpid()
    while site.client.store.numbered(str(number)):
        number += _LAST_PID
    return str(number)


def _cores(site: Site) -> int:
    backend = site.open("local")
    cores = scope_of(backend.host.facts, backend.target, backend.host.root, "").cpus
    slots, cap = site.environ.get("NSLOTS", ""), site.environ.get("FSLSUB_PARALLEL", "")
    if site.is_nested and slots.isdecimal():
        cores = int(slots)
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) else cores


def _must_be_serial(job: Job, options: Options, config: Config) -> bool:
    if job.task_file:
        started = set(map(programs.first_in, task_files.read(job.task_file)))
    else:
        started = {options.command[0] if len(options.command) > 1 else programs.first_in(options.command[0])}
    names = started | set(map(os.path.basename, started))
    matches = (fnmatchcase(name, pattern) for name in names for pattern in config.rules["parallel_disable_matches"])
    return not config.rules["run_parallel"] or any(matches)


def _log_number(site: Site, number: str) -> str:
    if not (site.is_nested and site.config.method == "sge"):
        return number
    task = site.environ.get("SGE_TASK_ID", "")
    return logs.literal(f"{site.environ['JOB_ID']}{f'.{task}' * task.isdecimal()}-{number}")


def _array_variables(array: Array) -> Mapping[str, str]:
    tasks = ranges.expand(array.tasks)
    values = {"TASK_FIRST": tasks[0], "TASK_LAST": tasks[-1], "ARRAYCOUNT": len(tasks)}
    values["TASK_STEPSIZE"] = tasks[1] - tasks[0] if len(tasks) > 1 else 1
    return {f"SHELL_{name}": str(value) for name, value in values.items()}


def _complete(job: Job, options: Options, site: Site, number: str) -> Job:
    config, cores = site.config.using("shell"), _cores(site)
    threads = 1 if job.array else min(cores, options.threads or cores)
    env = {
        **variables.for_job(config, options, threads, site.environ),
        "SHELL_JOB_ID": number,
        "SHELL_NCPUS": str(threads),
    }
    if job.array:
        limit = (
            1
            if _must_be_serial(job, options, config)
            else min(cores, job.array.limit or cores, options.threads or cores)
        )
        env.update(_array_variables(job.array))
        job = job._replace(array=Array(job.array.tasks, limit), patterned_env=(("SHELL_TASK_ID", "{task}"),))
    paths = logs.log_paths(job, options.logdir, _log_number(site, number)) if config.rules["log_to_file"] else None
    return job._replace(env=tuple(env.items()), cpus=threads, log_paths=paths, verbatim=True)


def _errors_of(record: Record, task: int) -> str:
    try:
        with open(rundir.task_file(record.handle.run_dir, task, "err"), "rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - _MOST_REPEATED, 0))
            return log.read(_MOST_REPEATED).decode(errors="replace").rstrip()
    except OSError:
        return ""


def _failure(record: Record, status: Status, repeats: bool) -> JobFailed:
    tasks = status.failed_tasks[:_MOST_TASKS_REPEATED] if record.handle.tasks else (ranges.SOLE_TASK,)
    said = [f"task {task}: " * bool(task) + text for task in tasks if repeats and (text := _errors_of(record, task))]
    code = 2 if record.handle.tasks else status.exit_code or 2
    return JobFailed("\n".join([f"{record.name} did not succeed: {status.reason}", *said]), code)


def _wait(site: Site, record: Record, streams: bool) -> Status:
    watcher, reference = Watcher(site.client, [record]), Reference(record.id)
    if not streams:
        return wait(watcher, [reference])[0]
    for kind, data in filter(None, job_logs.follow(site.client, watcher, reference)):
        stream = sys.stdout if kind == "out" else sys.stderr
        stream.write(data.decode(errors="replace"))
        stream.flush()
    return watcher.status(reference)


def run(job: Job, options: Options, site: Site) -> int:
    """The job's number, once it has succeeded."""
    client, number = site.client, _new_number(site)
    job = _complete(job, options, site, number)
    planned = planning.plan_request(client, Request(job, "local"))
    logs.make_folders(job)
    record = submission.submit(client, planned)
    try:
        record = client.store.save(record._replace(handle=record.handle._replace(native_ids=(number,))))
        client.store.note_numbers(record.id, [number])
        status = _wait(site, record, streams=job.log_paths is None)
    except KeyboardInterrupt:
        cancel(client, [Reference(record.id)], "its fsl_sub was interrupted")
        raise
    if status.state != "succeeded":
        raise _failure(record, status, repeats=job.log_paths is not None)
    return int(number)
