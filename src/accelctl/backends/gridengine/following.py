"""Follows our jobs in one cell, and clears away those that Grid Engine would keep for nothing."""

from collections.abc import Mapping, Sequence

from accelctl.backends.gridengine import arrays, jobs, labels, sightings
from accelctl.backends.gridengine.commands import Commands
from accelctl.backends.gridengine.sightings import Rows
from accelctl.model.plan import Handle
from accelctl.model.status import Observation, Sighting
from accelctl.runner import gridengine_parents, gridengine_site, ranges, rundir

#: Ids in one command, which keeps a line within what the system allows.
_BATCH = 1000


def _delete(cell: Commands, ids: Sequence[str]) -> None:
    """qdel refuses a job that has gone meanwhile, and that is as good."""
    for start in range(0, len(ids), _BATCH):
        cell.answered(["qdel", *ids[start : start + _BATCH]])


def _describe(cell: Commands, names: Sequence[str]) -> list[jobs.Fields]:
    calls = [["qstat", "-j", ",".join(names[start : start + _BATCH])] for start in range(0, len(names), _BATCH)]
    return [fields for reply in cell.answered(*calls) for fields in jobs.parse_details(reply["out"])]


def _fail_errors(cell: Commands, handles: Sequence[Handle], rows: Mapping[str, Rows]) -> None:
    """A job in an error state would stay there for ever, and so would all that wait for it."""
    broken = [(each, part, row) for each in handles for part, row in rows.get(each.token, []) if row.has_error]
    if not broken:
        return
    details = {each["job_number"]: each for each in _describe(cell, sorted({row.job_id for _, _, row in broken}))}
    layouts = {token: arrays.layout_of(each) for token, each in {each.token: each for each, _, _ in broken}.items()}
    for handle, part, row in broken:
        if part is not None:
            cause = jobs.error_cause(details.get(row.job_id, {}), next(iter(row.task_ids), None))
            tasks = layouts[handle.token].tasks_at(part, row.task_ids) if handle.tasks else [ranges.SOLE_TASK]
            reason = f"Grid Engine could not start it: {cause}"
            code = rundir.ROOT_UNUSABLE if handle.run_dir in cause else None
            cell.host.call(rundir.conclude, handle.run_dir, list(tasks), "failed", reason, code)
    spans = [(row.job_id, span) for _, _, row in broken for span in (row.tasks or "").split(",")]
    _delete(cell, [f"{job_id}.{span}" if span else job_id for job_id, span in spans])


def _drop_doomed(cell: Commands, handles: Sequence[Handle], rows: Mapping[str, Rows]) -> None:
    """Its runner would cancel a job whose parent failed, but only after it had waited for its turn."""
    released = {
        each.run_dir: each
        for each in handles
        if each.place["needs"] and any(row.is_waiting and not row.is_held for _, row in rows.get(each.token, []))
    }
    if released:
        needs = {run_dir: each.place["needs"] for run_dir, each in released.items()}
        doomed = [released[run_dir] for run_dir in cell.host.call(gridengine_parents.stop_doomed, needs)]
        _delete(cell, [job_id for each in doomed for job_id in sightings.live_ids(each, None, rows[each.token])])


def _unlisted(cell: Commands, handles: Sequence[Handle]) -> dict[str, Observation]:
    """Not listed need not mean gone: an sge_qstat file may filter the list, and clusters can share a home."""
    named = cell.host.later(gridengine_site.cell_file, cell.changes, "cluster_name")
    described = _describe(cell, [labels.pattern(each.token) for each in handles])
    hidden = {
        label[0] for each in described if (label := labels.read(each.get("job_name", ""))) and label[1] is not None
    }
    found = {token: Observation((Sighting(None, "pending", "qstat's defaults hide it"),)) for token in hidden}
    for handle in handles:
        if handle.place["cluster"] != named():
            reason = f"it is on the cluster {handle.place['cluster']}, and this is {named() or 'another'}"
            found[handle.token] = Observation((Sighting(None, "unknown", reason),))
    return found


def observe(cell: Commands, handles: Sequence[Handle]) -> dict[str, Observation]:
    rows = sightings.rows_by_token(jobs.parse_rows(cell.list_jobs()), handles)
    _fail_errors(cell, handles, rows)
    _drop_doomed(cell, handles, rows)
    found = {each.token: sightings.observation(each, rows[each.token]) for each in handles if each.token in rows}
    missing = [each for each in handles if each.token not in rows]
    return {**found, **_unlisted(cell, missing)} if missing else found


def cancel(cell: Commands, wanted: Sequence[tuple[Handle, int | None]]) -> None:
    """By label, not by a stored id, which may since have gone to another job. A renamed one heeds its stop file."""
    rows = sightings.rows_by_token(jobs.parse_rows(cell.list_jobs()))
    ids = [each for handle, task in wanted for each in sightings.live_ids(handle, task, rows.get(handle.token, []))]
    _delete(
        cell, ids + [labels.pattern(each.token) for each, task in wanted if task is None and each.token not in rows]
    )
