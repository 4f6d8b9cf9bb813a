"""Copies a job's outputs from a remote host, never outside the destination and never over the user's own changes."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from accelctl.model.progress import Progress
from accelctl.runner.store import trees
from accelctl.runner.system import files
from accelctl.runner.system.processes import is_alive
from accelctl.runs.store import Outputs

_Entry = Mapping[str, Any]
_BATCH = 4 * 2**20
_BATCH_FILES = 2000
#: The fingerprint of a folder, a pipe or a device, which not even --force replaces.
_SPECIAL = "other"


class Downloaded(NamedTuple):
    #: Each file's digest, by its path within the destination.
    digests: dict[str, str]
    #: Files of the user's that were left alone, each with the name under which the job's version lies beside it.
    kept: dict[str, str]
    #: What did not come, each with the reason.
    refused: dict[str, str]
    #: Files that an earlier fetch had brought, and that this job was not sent.
    replaced: set[str]


def _is_within(path: str, top: str) -> bool:
    return os.path.commonpath([os.path.realpath(path), top]) == top


def _why_refused(entry: _Entry, wanted: Sequence[str], top: str) -> str | None:
    name = entry["path"]
    is_plain = name == os.path.normpath(name) and not os.path.isabs(name) and os.pardir not in name.split("/")
    # Another machine's version of a file lies beside the first.
    stands_for = re.sub(r"\.(node|task)[0-9]+$", "", name) if "beside" in entry else name
    if not is_plain or not any(each == "." or f"{stands_for}/".startswith(f"{each}/") for each in wanted):
        return "it is not among the job's outputs"
    path = os.path.join(top, name)
    if not _is_within(path if entry["kind"] == trees.FOLDER else os.path.dirname(path), top):
        return "a link here would lead it out of the destination"
    return None


def _link_stays_inside(name: str, target: str) -> bool:
    """A `..` after a name could climb out through another link, so it may only lead."""
    leads_to = os.path.normpath(os.path.join(os.path.dirname(name), target))
    return (
        not os.path.isabs(target)
        and target.rstrip("/") == os.path.normpath(target)
        and leads_to.split("/")[0] != os.pardir
    )


def _fingerprint(path: str) -> str | None:
    """None if nothing is there."""
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISREG(mode):
        return trees.digest_of(path)
    return f"-> {os.readlink(path)}" if stat.S_ISLNK(mode) else _SPECIAL


def _fingerprint_there(entry: _Entry) -> str:
    return f"-> {entry['target']}" if entry["kind"] == trees.LINK else str(entry["digest"])


def _batches(entries: Sequence[_Entry]) -> Iterator[list[tuple[_Entry, int, int]]]:
    """Each with an offset and a length."""
    batch: list[tuple[_Entry, int, int]] = []
    room = _BATCH
    for entry in entries:
        for offset in range(0, entry["size"] or 1, _BATCH):
            length = min(_BATCH, entry["size"] - offset)
            if length > room or len(batch) == _BATCH_FILES:
                yield batch
                batch, room = [], _BATCH
            batch.append((entry, offset, length))
            room -= length
    if batch:
        yield batch


class _Download:
    def __init__(self, job_id: str, wanted: Sequence[str], top: str, earlier: Mapping[str, str], force: bool) -> None:
        self._job_id, self._wanted, self._top, self._earlier, self._force = job_id, wanted, top, earlier, force
        self.result = Downloaded({}, {}, {}, set())

    def _may_replace(self, name: str, present: str | None, entry: _Entry) -> bool:
        """Says whether nothing of the user's is lost if the file that is `present` under this name goes."""
        if present is None or present == entry.get("sent"):
            return True
        if present == self._earlier.get(name):
            self.result.replaced.add(name)
            return True
        return self._force and present != _SPECIAL

    def _name_for(self, entry: _Entry) -> str | None:
        """Returns where a file goes: to its own path, unless one of the user's is there. None if it need not come."""
        name, incoming = entry["path"], _fingerprint_there(entry)
        is_untouched = incoming == entry.get("sent")
        beside = f"{name}.{self._job_id}"
        for candidate in chain([name, beside], (f"{beside}-{number}" for number in range(2, 100))):
            present = _fingerprint(os.path.join(self._top, candidate))
            if is_untouched and present is not None and not self._force:
                return None  # the job did not change it, so what is here is the user's, and no fetch's
            if candidate != name:
                self.result.kept[name] = candidate
            if present == incoming:
                if not is_untouched:
                    self.result.digests[candidate] = incoming
                return None
            if self._may_replace(candidate, present, entry):
                return str(candidate)
        raise OSError("too many copies of it lie here already")

    def _install(self, entry: _Entry, draft: str, fingerprint: str) -> None:
        """The choice of name is made again, since the user may have been at work while it came."""
        if name := self._name_for(entry):
            os.replace(draft, os.path.join(self._top, name))
            self.result.digests[name] = fingerprint

    def _draft(self, entry: _Entry) -> str:
        return os.path.join(self._top, os.path.dirname(entry["path"]), f".accelctl-{os.getpid()}.part")

    def needs_content(self, entry: _Entry) -> bool:
        """Folders and links are made here and now."""
        name = entry["path"]
        reason = _why_refused(entry, self._wanted, self._top) or entry.get("unreadable")
        if not reason and entry["kind"] == trees.LINK and not _link_stays_inside(name, entry["target"]):
            return False  # such as an input, which is the remote host's own
        try:
            if reason:
                raise OSError(reason)
            os.makedirs(
                os.path.join(self._top, name if entry["kind"] == trees.FOLDER else os.path.dirname(name)), exist_ok=True
            )
            if entry["kind"] == trees.LINK:
                os.symlink(entry["target"], self._draft(entry))
                self._install(entry, self._draft(entry), _fingerprint_there(entry))
                files.remove(self._draft(entry))
            return entry["kind"] in (trees.FILE, trees.PROGRAM) and self._name_for(entry) is not None
        except OSError as error:
            self.result.refused[name] = error.strerror or str(error)
            return False

    def copy(self, found: Outputs, entries: Sequence[_Entry], progress: Progress) -> None:
        total, done = sum(entry["size"] for entry in entries), 0
        summary, draft = hashlib.sha256(), ""
        try:
            for batch in _batches(entries):
                progress(f"fetching {len(entries):,} file(s) of {self._job_id}", done, total + 1)
                spans = [(entry["path"], offset, length) for entry, offset, length in batch]
                for (entry, offset, length), piece in zip(batch, found.read(spans), strict=True):
                    draft, data = self._draft(entry), trees.decode(piece)
                    if offset == 0:
                        summary = hashlib.sha256()
                        files.remove(draft)
                    summary.update(data)
                    mode = 0o777 if entry["kind"] == trees.PROGRAM else 0o666
                    # A draft that vanished halfway must not be begun again, since its digest would still match.
                    flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | (0 if offset else os.O_CREAT)
                    with open(os.open(draft, flags, mode), "ab") as stream:
                        stream.write(data)
                    done += length
                    if offset + length == entry["size"]:
                        self._finish(entry, draft, trees.short_digest(summary.hexdigest()))
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def _finish(self, entry: _Entry, draft: str, digest: str) -> None:
        if _why_refused(entry, self._wanted, self._top) or digest != entry["digest"]:
            self.result.refused[entry["path"]] = "it changed while it was being fetched"
        else:
            self._install(entry, draft, digest)
        files.remove(draft)


def _drop_dead_drafts(top: str, entries: Sequence[_Entry]) -> None:
    """Those of a fetch that was killed, each of which may be most of a checkpoint."""
    for folder in {os.path.join(top, os.path.dirname(entry["path"])) for entry in entries}:
        with suppress(OSError):
            for name in os.listdir(folder) if _is_within(folder, top) else ():
                if (draft := re.fullmatch(r"\.accelctl-([0-9]{1,9})\.part", name)) and not is_alive(int(draft[1])):
                    files.remove(os.path.join(folder, name))


def download(
    found: Outputs,
    job_id: str,
    wanted: Sequence[str],
    top: str,
    earlier: dict[str, str],
    force: bool,
    progress: Progress,
) -> Downloaded:
    """Copies the outputs into `top`. `earlier` has the digests of files that fetches put here, and this adds to it."""
    entries = found.entries
    _drop_dead_drafts(os.path.realpath(top), entries)
    work = _Download(job_id, wanted, os.path.realpath(top), earlier, force)
    try:
        # Links come last, so that nothing is written through one.
        work.copy(
            found, [each for each in entries if each["kind"] != trees.LINK and work.needs_content(each)], progress
        )
        for each in entries:
            if each["kind"] == trees.LINK:
                work.needs_content(each)
    finally:
        earlier.update(work.result.digests)
    return work.result._replace(replaced=work.result.replaced & work.result.digests.keys())
