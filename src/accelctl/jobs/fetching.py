"""Brings a job's `--output` paths home."""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from accelctl.jobs.client import Client
from accelctl.jobs.records import Record
from accelctl.model.errors import BadInput, Error
from accelctl.model.progress import Progress, ignore
from accelctl.runner.system import files

_LEDGER_VERSION = 1


class Fetched(NamedTuple):
    paths: tuple[str, ...] = ()
    #: Outputs that the job did not make.
    missing: tuple[str, ...] = ()
    #: Files of the user's that were left alone, each with the path at which the job's version lies.
    kept: Mapping[str, str] = {}
    #: What did not come, each with the reason.
    refused: Mapping[str, str] = {}
    #: Outputs of other jobs that gave way to this one's, each with its job.
    replaced: Mapping[str, str] = {}


def _in_place(record: Record) -> Fetched:
    paths = [os.path.join(record.workdir, path) for path in record.job.outputs]
    return Fetched(tuple(filter(os.path.lexists, paths)), tuple(path for path in paths if not os.path.lexists(path)))


def _download(client: Client, record: Record, top: str, force: bool, progress: Progress) -> Fetched:
    from accelctl.runs.download import download

    found = client.backend_of(record.handle).store.outputs(
        record.handle.run_dir, record.workdir, list(record.job.outputs)
    )
    ledger = f"{client.settings.state_dir}/fetched/{zlib.crc32(os.fsencode(os.path.realpath(top))):08x}.json"
    earlier: dict[str, str] = {}
    makers: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError, KeyError):  # without it, every file here counts as the user's
        if (stored := files.read_json(ledger))["version"] == _LEDGER_VERSION:
            earlier.update(stored["files"])
            makers.update(stored["jobs"])
    try:
        os.makedirs(top, exist_ok=True)
        done = download(found, record.id, record.job.outputs, top, earlier, force, progress)
        replaced = {name: makers[name] for name in sorted(done.replaced) if makers.get(name, "") not in ("", record.id)}
        # Only a job with a copy of its own can give its files a second time.
        makers.update(
            dict.fromkeys(done.digests, record.id if record.workdir.startswith(record.handle.run_dir) else "")
        )
    except OSError as error:
        raise Error(f"cannot fetch {record.id} into {top}: {files.describe_os_error(error)}.") from None
    finally:
        with suppress(OSError):
            files.make_private_folder(os.path.dirname(ledger))
            files.write_json(ledger, {"version": _LEDGER_VERSION, "files": earlier, "jobs": makers}, durable=False)

    def here(name: str) -> str:
        return os.path.normpath(os.path.join(top, name))

    return Fetched(
        tuple(here(name) for name in record.job.outputs if name not in found.missing and name not in done.refused),
        tuple(map(here, found.missing)),
        {here(name): here(beside) for name, beside in done.kept.items()},
        {here(name): reason for name, reason in done.refused.items()},
        {here(name): maker for name, maker in replaced.items()},
    )


def fetch(
    client: Client, record: Record, to: str | None = None, force: bool = False, progress: Progress = ignore
) -> Fetched:
    """A job on this machine or its scheduler writes its outputs in place, so they are only looked for."""
    if to and not record.origin:
        raise BadInput(f"{record.id} ran in {record.workdir}, so its outputs are already there.")
    if not record.job.outputs:
        return Fetched()
    top = os.path.abspath(to) if to else record.origin
    fetched = _download(client, record, top, force, progress) if top else _in_place(record)
    unseen = tuple(name for name in record.job.outputs if top and os.path.normpath(f"{top}/{name}") in fetched.missing)
    if record.final and not fetched.refused and (not record.fetched or unseen != record.unseen):
        with suppress(Error):  # they are home even if that cannot be noted, and `clean` then errs on the safe side
            client.store.save(record._replace(fetched=True, unseen=unseen))
    return fetched


def has_unfetched(client: Client, record: Record) -> bool:
    if not record.fetched or not record.unseen:
        return bool(record.job.outputs) and not record.fetched
    store = client.backend_of(record.handle).store
    return bool(store.outputs(record.handle.run_dir, record.workdir, list(record.unseen)).entries)


def problems(job_id: str, fetched: Fetched) -> list[str]:
    by_maker: dict[str, list[str]] = {}
    for path, maker in fetched.replaced.items():
        by_maker.setdefault(maker, []).append(path)
    return [
        *(
            f"{job_id} replaced {len(paths):,} file(s) from {maker}, such as {paths[0]}; "
            f"until it is cleaned, `accelctl fetch {maker} --to DIR` brings them again"
            for maker, paths in by_maker.items()
        ),
        *(f"{job_id} has not made {path}" for path in fetched.missing),
        *(
            f"{path} is yours, so it was kept, and {job_id}'s version is {beside}"
            for path, beside in fetched.kept.items()
        ),
        *(
            f"{path} was not fetched: {why}; try `accelctl fetch {job_id} --to DIR`"
            for path, why in fetched.refused.items()
        ),
    ]
