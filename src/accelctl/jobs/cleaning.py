"""Removes the records and logs of jobs that have ended."""

import time
from contextlib import suppress
from typing import NamedTuple

from accelctl.jobs.cancelling import cancel
from accelctl.jobs.client import Client
from accelctl.jobs.fetching import has_unfetched
from accelctl.jobs.records import Record
from accelctl.jobs.watcher import Watcher
from accelctl.model.errors import BadInput, Error
from accelctl.model.job import Reference
from accelctl.runs.store import RunStore


class Cleaned(NamedTuple):
    removed: list[str]
    #: Each with the reason.
    kept: dict[str, str]


def _why_kept(client: Client, record: Record, needed_by: str | None, force: bool) -> str | None:
    if not record.final:
        return "it has not ended; to cancel and remove it, name it and add --force"
    if needed_by:
        return f"{needed_by} has not ended and depends on it"
    try:
        if not force and has_unfetched(client, record):
            return f"its outputs have not been fetched; use `accelctl fetch {record.id}` or --force"
    except Error as error:
        return str(error)
    return None


def clean(client: Client, named: list[str], older_than: float | None, force: bool, dry_run: bool) -> Cleaned:
    """With no names, looks at every job."""
    existing = client.store.ids()
    if unknown := sorted(set(named) - set(existing)):
        raise BadInput(f"there is no job {unknown[0]}. `accelctl jobs --all` lists those that there are.")
    chosen = set(named or existing)
    relevant = chosen | client.store.live_ids()
    records, unreadable = client.store.read_all([each for each in existing if each in relevant])
    watcher = Watcher(client, records).look()
    doomed = [record.id for record in records if force and record.id in named and not watcher[record.id].record.final]
    if doomed and not dry_run:
        cancel(client, [Reference(each) for each in doomed])
        watcher.look()
        doomed = []
    records = [watcher[record.id].record for record in records]
    live = [record for record in records if not record.final and record.id not in doomed]
    children = {each.on.job: record.id for record in live for each in record.job.after}

    cleaned = Cleaned([], {})
    remote_stores: set[RunStore] = set()
    for record in records:
        ended = record.final and (record.final.ended or record.submitted)
        if record.id not in chosen or (older_than and (not ended or time.time() - ended < older_than)):
            continue
        reason = None if record.id in doomed else _why_kept(client, record, children.get(record.id), force)
        if not reason and not dry_run:
            try:
                store = client.backend_of(record.handle).store
                store.remove(record.handle.run_dir)
                client.store.remove(record.id, record.handle.native_ids)
                if store.remote_name:
                    remote_stores.add(store)
            except Error as error:
                reason = str(error)
        if reason:
            cleaned.kept[record.id] = reason
        else:
            cleaned.removed.append(record.id)
    for store in remote_stores:
        with suppress(Error):
            store.prune()
    for job_id in chosen.intersection(unreadable):
        if force and named:
            cleaned.removed.append(job_id)
            if not dry_run:
                client.store.remove(job_id)
        else:
            cleaned.kept[job_id] = unreadable[job_id]
    return cleaned
