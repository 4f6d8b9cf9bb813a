"""Sends a working directory's files to a host that lacks them, and has it make the job's copy."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from accelctl.model.job import Job
from accelctl.model.progress import Progress
from accelctl.runner.store import trees
from accelctl.runner.system import files
from accelctl.runs.worktree import Item, described, is_file, scan
from accelctl.transport.host import Host

#: In bytes.
_BATCH = 4 * 2**20


class Upload(NamedTuple):
    top: str
    items: Sequence[Item]
    #: The digests that the host lacks. The question travels with the next call.
    missing: Callable[[], list[str]]

    def unsent(self) -> list[Item]:
        wanted = set(self.missing())
        return list({item.value: item for item in self.items if is_file(item) and item.value in wanted}.values())


def digests_of(items: Sequence[Item]) -> list[str]:
    return [item.value for item in items if is_file(item)]


def prepare(job: Job, most_mb: int, ask: Callable[[list[str]], Callable[[], list[str]]]) -> Upload:
    """Lists the files that travel with a job. `ask` is its store's `missing`."""
    top = job.workdir
    items = scan(top, most_mb, {each.path for each in job.inputs})
    # A folder for results is usually ignored by git, and a program that writes there expects it all the same.
    wanted = {folder for path in job.outputs for folder in (path, os.path.dirname(path))} - {
        "",
        ".",
        *(item.path for item in items),
    }
    taken = [each.path for each in job.inputs] + [item.path for item in items if item.kind == trees.LINK]
    items += [
        described(folder, os.stat(os.path.join(top, folder)))
        for folder in sorted(wanted)
        if os.path.isdir(os.path.join(top, folder)) and not any(f"{folder}/".startswith(f"{each}/") for each in taken)
    ]
    return Upload(top, items, ask(digests_of(items)))


def send_missing(items: Sequence[Item], missing: Iterable[str], send_one: Callable[[Item], Item]) -> list[Item]:
    """Sends a file for each missing digest, and returns the items as they were sent.

    A file may have changed since it was listed. Then the next one with its old digest is sent too.
    """
    lacking, sent = set(missing), []
    for listed in items:
        item = send_one(listed) if is_file(listed) and listed.value in lacking else listed
        lacking.discard(item.value if is_file(item) else "")
        sent.append(item)
    return sent


def send(host: Host, upload: Upload, workdir: str, progress: Progress) -> None:
    """Has a host make the job's copy of the directory. The last of this travels with the next call."""
    unsent = upload.unsent()
    total, done, waiting = sum(item.size for item in unsent), 0, 0
    activity = f"sending {len(unsent):,} file(s) to {host.remote_name}"
    pieces: list[tuple[str, str, str | None]] = []

    def send_one(item: Item) -> Item:
        nonlocal pieces, done, waiting
        draft, summary, size = os.urandom(8).hex(), hashlib.sha256(), 0
        for block in blocks_of(os.path.join(upload.top, item.path)):
            if waiting >= _BATCH:
                progress(activity, min(done, total - 1), total)
                host.call(trees.receive, host.root, pieces)
                pieces, waiting = [], 0
            summary.update(block)
            pieces.append((draft, trees.encode(block), None))
            size, done, waiting = size + len(block), done + len(block), waiting + len(block)
        digest = trees.short_digest(summary.hexdigest())
        pieces.append((draft, trees.encode(b""), digest))
        return item._replace(size=size, value=digest)

    rows: list[trees.Row] = list(send_missing(upload.items, upload.missing(), send_one))
    if unsent:
        progress(activity, total, total)
        host.later(trees.receive, host.root, pieces)
    source = trees.short_digest(hashlib.sha256(os.fsencode(os.uname().nodename + upload.top)).hexdigest())
    host.later(trees.lay_out, host.root, workdir, rows, source)


def blocks_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as stream:
        while block := stream.read(_BATCH):
            yield block


def send_file(host: Host, source: str, path: str, progress: Progress) -> None:
    """Copies one file to a host, where it appears whole."""
    draft, size, done = f"{path}.{os.urandom(4).hex()}", os.path.getsize(source), 0
    try:
        for block in blocks_of(source):
            host.call(trees.receive_file, draft, trees.encode(block))
            done += len(block)
            progress(f"sending {os.path.basename(source)}", done, size)
        host.call(trees.keep_file, draft, path, size)
    except KeyboardInterrupt:
        host.call(files.remove, draft)
        raise
