"""Carries out a plan. The record comes first, so that no job can exist without one."""

import time
from collections.abc import Callable
from contextlib import suppress

from accelctl.jobs import handover, staging
from accelctl.jobs.client import Client
from accelctl.jobs.planning import Planned, plan_on
from accelctl.jobs.store import Record, needs_of
from accelctl.model.errors import Error, NotQueued, Unreachable
from accelctl.model.plan import Handle
from accelctl.model.progress import Progress, Warn, unreported
from accelctl.runner import parents, rundir

_TRIES = 3


def build_stack(planned: Planned, progress: Progress) -> tuple[str, ...]:
    """On the host that queues the job, since compute nodes are often offline. Returns warnings."""
    if planned.stack is None or planned.failed_parent:
        return ()
    from accelctl.jobs.stack import for_job

    return for_job.build(planned.backend, planned.stack, progress)


def _write_run_dir(planned: Planned, job_id: str, progress: Progress) -> None:
    """On a far host, this travels with the call that starts the job."""
    backend, plan, job = planned.backend, planned.plan, planned.job
    build_stack(planned, progress)
    backend.host.install_runner()
    staging.carry_out(backend.host, planned.staging, progress)
    spec, variables = {**plan.spec, "id": job_id}, dict((*job.env, *job.secrets))
    backend.host.later(
        rundir.create, plan.handle.run_dir, spec, variables, backend.passes_environment, dict(plan.scripts)
    )


def _hand_over(planned: Planned, job_id: str, progress: Progress, warn: Warn) -> tuple[str, ...]:
    _write_run_dir(planned, job_id, progress)
    if planned.failed_parent:
        reason = parents.failure_reason(planned.failed_parent)
        planned.backend.host.call(rundir.stop, planned.plan.handle.run_dir, "cancelled", reason)
        planned.backend.host.call(rundir.forget_environment, planned.plan.handle.run_dir)
    elif planned.job.interactive:
        planned.backend.attach(planned.plan)
    else:
        return planned.backend.start(planned.plan, warn)
    return ()


def _find_or_fence(planned: Planned, error: BaseException) -> tuple[str, ...] | None:
    """After a failed hand-over: the native ids if the job got through; else None, and then it never will."""
    backend, handle = planned.backend, planned.plan.handle
    was_cut_off = handle.is_far and isinstance(error, Unreachable | KeyboardInterrupt)
    if was_cut_off and not isinstance(error, KeyboardInterrupt):
        seen = backend.observe([handle]).get(handle.token)
        if seen and seen.whole:
            return seen.native_ids
    return None if backend.host.call(rundir.fence, handle.run_dir, handover.NEVER_SUBMITTED, was_cut_off) else ()


def _drop_strays(planned: Planned, handles: list[Handle]) -> None:
    """They are fenced, so this only keeps the queue tidy."""
    with suppress(Error):
        planned.backend.cancel([(handle, None) for handle in handles])


def _placed(record: Record, planned: Planned) -> Record:
    return record._replace(handle=planned.plan.handle, workdir=planned.staging.workdir, origin=planned.staging.origin)


def _new_record(planned: Planned) -> Record:
    job = planned.job
    record = Record(
        id="",
        name=job.name,
        handle=planned.plan.handle,
        command=job.command,
        workdir=job.workdir,
        submitted=time.time(),
        submitter=handover.this_process(),
        after=job.after,
        outputs=job.outputs,
        ports=job.ports,
        interactive=job.interactive,
        needs=needs_of(job),
    )
    return _placed(record, planned)


def submit(
    client: Client,
    planned: Planned,
    progress: Progress = unreported,
    begun: Callable[[Record], None] = lambda _: None,
    warn: Warn = lambda _: None,
) -> Record:
    """If this raises, nothing runs and no record is left, or else the error names the record.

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
                is_worth_retrying = isinstance(error, NotQueued) or (
                    record.handle.is_far and isinstance(error, Unreachable)
                )
                if not is_worth_retrying or len(fenced) == _TRIES:
                    raise
                planned = plan_on(planned.backend, planned.job, planned.parents)._replace(
                    failed_parent=planned.failed_parent
                )
                record = client.store.save(_placed(record, planned))
            except BaseException:
                _drop_strays(planned, fenced)
                client.store.remove(record.id)
                raise
    record = handover.accepted(record, native_ids)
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
