"""Carries out a plan. The record comes first, so that no job can exist without one."""

import time
from collections.abc import Callable
from contextlib import suppress

from accelctl.jobs import records
from accelctl.jobs.client import Client
from accelctl.jobs.planning import Planned, plan_on
from accelctl.jobs.records import Record
from accelctl.model.errors import Error, NotQueued, Unreachable
from accelctl.model.plan import Handle
from accelctl.model.progress import Progress, Warn
from accelctl.runner.spec import Spec
from accelctl.runner.task import verdicts
from accelctl.runs.store import NewRun

_TRIES = 3


def build_stack(planned: Planned, progress: Progress) -> tuple[str, ...]:
    """Builds the job's environment where it is queued, since compute nodes are often offline. Returns warnings."""
    if planned.stack is None or planned.failed_parent:
        return ()
    from accelctl.environments import for_job

    return for_job.build(planned.backend, planned.stack, progress)


def _new_run(planned: Planned, job_id: str) -> NewRun:
    plan, job = planned.plan, planned.job
    spec: Spec = {**plan.spec, "id": job_id, "requires": [key for key, value in plan.spec.items() if value]}
    variables = dict((*job.env, *job.secrets))
    inherits = planned.backend.traits.is_cluster
    staging = planned.staging
    return NewRun(plan.handle.run_dir, spec, variables, inherits, dict(plan.scripts), staging.upload, staging.links)


def _hand_over(planned: Planned, job_id: str, progress: Progress, warn: Warn) -> tuple[str, ...]:
    store, run_dir = planned.backend.store, planned.plan.handle.run_dir
    store.create(_new_run(planned, job_id), progress)
    if planned.failed_parent:
        store.stop(run_dir, verdicts.parent_failed(planned.failed_parent))
        store.finish([run_dir])
    elif planned.job.interactive:
        planned.backend.attach(planned.plan)
    else:
        return planned.backend.start(planned.plan, warn)
    return ()


def _find_or_fence(planned: Planned, error: BaseException) -> tuple[str, ...] | None:
    """After a failed hand-over: the native ids if the job got through; else None, and then it never will."""
    backend, handle = planned.backend, planned.plan.handle
    was_cut_off = bool(backend.store.remote_name) and isinstance(error, Unreachable | KeyboardInterrupt)
    if was_cut_off and not isinstance(error, KeyboardInterrupt):
        seen = backend.observe([handle]).get(handle.token)
        if seen and seen.whole:
            return seen.native_ids
    return None if backend.store.fence(handle.run_dir, records.NEVER_SUBMITTED, was_cut_off) else ()


def _drop_strays(planned: Planned, handles: list[Handle]) -> None:
    """They are fenced, so this only keeps the queue tidy."""
    with suppress(Error):
        planned.backend.cancel([(handle, None) for handle in handles])


def _placed(record: Record, planned: Planned) -> Record:
    return record._replace(handle=planned.plan.handle, workdir=planned.staging.workdir, origin=planned.staging.origin)


def _new_record(planned: Planned) -> Record:
    job = planned.job.without_secrets()
    return _placed(Record("", job, planned.plan.handle, job.workdir, time.time(), records.this_process()), planned)


def submit(client: Client, planned: Planned, progress: Progress, begun: Callable[[Record], None], warn: Warn) -> Record:
    """Queues a planned job. If this raises, nothing runs and no record is left, or the error names the record.

    `begun` is told of the job once it is queued or, for a shell, before it takes the terminal. `warn` is told if the
    scheduler took the job in another form than was planned.
    """
    record = client.store.add(_new_record(planned))
    if planned.job.interactive:
        begun(record)
    fenced: list[Handle] = []
    warnings: list[str] = []
    native_ids: tuple[str, ...] | None = None
    while native_ids is None:
        try:
            native_ids = _hand_over(planned, record.id, progress, warnings.append)
        except (Error, OSError, KeyboardInterrupt) as error:
            try:
                native_ids = _find_or_fence(planned, error)
            except Error:
                unsure = f"The job may have been queued; `accelctl show {record.id}` will say."
                raise Error(f"{error}\n{unsure}".strip()) from None
            if native_ids is not None:
                break
            fenced.append(record.handle)
            try:
                link_dropped = planned.backend.store.remote_name and isinstance(error, Unreachable)
                if not (link_dropped or isinstance(error, NotQueued)) or len(fenced) == _TRIES:
                    raise
                planned = plan_on(planned.backend, planned.job, planned.parents)._replace(
                    failed_parent=planned.failed_parent
                )
                record = client.store.save(_placed(record, planned))
            except BaseException:
                _drop_strays(planned, fenced)
                client.store.remove(record.id)
                raise
    record = records.accepted(record, native_ids)
    # The job is queued, so the user must get its id. A watcher finds the rest by the job's token.
    with suppress(Error):
        client.store.save(record)
        client.store.note_numbers(record.id, native_ids)
    if fenced:
        _drop_strays(planned, fenced)
    for warning in warnings:
        warn(warning)
    if not planned.job.interactive:
        begun(record)
    return record
