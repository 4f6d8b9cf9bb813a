"""Receives a working directory, and lists and reads the outputs in it. Each content is kept once, by digest."""

import base64
import hashlib
import os
import shutil
import stat
import time
import zlib
from contextlib import suppress
from typing import Iterator, List, Optional, Sequence, Set, Tuple

from ..system import files
from ..system.files import Json

#: A path, its kind, and the digest of a file or the target of a link.
Entry = Tuple[str, str, str]
FILE, PROGRAM, LINK, FOLDER = "file", "program", "link", "folder"

_DAY = 86400
_KEPT_DAYS = 30


def encode(data: bytes, level: int = 1) -> str:
    return base64.b64encode(zlib.compress(data, level)).decode("ascii")


def decode(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def missing(root: str, digests: List[str]) -> List[str]:
    return sorted(set(digests) - set(files.names_in(root + "/contents")))


def receive(root: str, pieces: List[Tuple[str, str, Optional[str]]]) -> None:
    """Each piece is a draft's name, encoded bytes to add to it, and with the last of them the whole's digest."""
    files.make_private_folder(root)
    files.make_private_folder(root + "/contents")
    for name, data, digest in pieces:
        draft = f"{root}/contents/.{name}"
        try:
            with open(draft, "ab") as stream:
                stream.write(decode(data))
        except OSError as error:
            files.remove(draft)
            raise OSError(error.errno, error.strerror, root) from None
        if digest is not None:
            os.replace(draft, f"{root}/contents/{digest}")


def receive_file(draft: str, data: str) -> None:
    """Adds encoded bytes to a single file that the client is sending."""
    files.make_private_folder(os.path.dirname(draft))
    with open(draft, "ab") as stream:
        stream.write(decode(data))


def keep_file(draft: str, path: str, size: int) -> None:
    if os.path.getsize(draft) != size:
        raise OSError(f"{path} arrived damaged; run the command again")
    os.chmod(draft, 0o700)
    os.replace(draft, path)


def _copy(content: str, path: str, size: int, mode: int) -> None:
    # Contents are not synced, so a crash may have left one short, and a purge of scratch space may have taken it.
    if not os.path.exists(content) or os.stat(content).st_size != size:
        files.remove(content)
        raise OSError(f"the stored copy of {os.path.basename(path)} was damaged; submit again, and it is sent anew")
    try:
        with open(content, "rb") as source, open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as copy:
            shutil.copyfileobj(source, copy)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def lay_out(root: str, workdir: str, entries: List[Entry], sizes: List[int], source: str) -> None:
    """Copies, since a job may change its files. `source` names the tree, whose contents are then kept for next time."""
    files.make_private_folder(os.path.dirname(workdir))
    os.mkdir(workdir)
    for (name, kind, value), size in zip(entries, sizes):
        path = os.path.join(workdir, name)
        if kind == FOLDER:
            os.makedirs(path, exist_ok=True)
        elif kind == LINK:
            os.symlink(value, path)
        else:
            _copy(f"{root}/contents/{value}", path, size, 0o777 if kind == PROGRAM else 0o666)
    digests = {name: value for name, kind, value in entries if kind in (FILE, PROGRAM)}
    files.write_json(os.path.dirname(workdir) + "/sent.json", digests, durable=False)
    files.make_private_folder(root + "/trees")
    files.write_json(f"{root}/trees/{source}", sorted(set(digests.values())), durable=False)


def _is_older(path: str, seconds: float) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - os.lstat(path).st_mtime > seconds
    return False


def prune(root: str) -> None:
    """Removes contents that no recent tree has, and the markers of submissions that were given up."""
    kept: Set[str] = set()
    for name in files.names_in(root + "/trees"):
        path = f"{root}/trees/{name}"
        if _is_older(path, _KEPT_DAYS * _DAY):
            files.remove(path)
        with suppress(ValueError):
            kept.update(files.read_json(path) or ())
    contents: Sequence[str] = os.listdir(root + "/contents") if os.path.isdir(root + "/contents") else ()
    for name in set(contents) - kept:
        # A newer one may belong to a submission that is under way.
        if _is_older(f"{root}/contents/{name}", _DAY / 24):
            files.remove(f"{root}/contents/{name}")
    for name in files.names_in(root + "/runs"):
        path = f"{root}/runs/{name}"
        if files.names_in(path) == ["stop.json"] and _is_older(path, _DAY):
            files.remove_tree(path)


_BLOCK = 1 << 20


def digest_of(path: str) -> str:
    summary = hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:
        for block in iter(lambda: stream.read(_BLOCK), b""):
            summary.update(block)
    return short_digest(summary.hexdigest())


def short_digest(sha256: str) -> str:
    return sha256[:32]


def _walk(workdir: str, name: str, found: os.stat_result) -> Iterator[Json]:
    path = os.path.join(workdir, name)
    if stat.S_ISLNK(found.st_mode):
        yield {"path": name, "kind": LINK, "target": os.readlink(path)}
    elif stat.S_ISREG(found.st_mode):
        kind = PROGRAM if found.st_mode & stat.S_IXUSR else FILE
        yield {"path": name, "kind": kind, "size": found.st_size}
    elif stat.S_ISDIR(found.st_mode) and not os.access(path, os.R_OK | os.X_OK):
        yield {"path": name, "kind": FOLDER, "unreadable": "it may not be read there"}
    elif stat.S_ISDIR(found.st_mode):
        yield {"path": name, "kind": FOLDER}
        for inner in sorted(os.listdir(path)):
            with suppress(FileNotFoundError):  # a running job may remove it meanwhile
                yield from _walk(
                    workdir, os.path.normpath(os.path.join(name, inner)), os.lstat(os.path.join(path, inner))
                )


def walk(workdir: str, outputs: List[str]) -> List[Json]:
    """An output that is itself a link stands for what it points to. Links further down are not followed."""
    entries = {}
    for name in sorted(outputs):
        with suppress(FileNotFoundError, NotADirectoryError):
            entries.update({each["path"]: each for each in _walk(workdir, name, os.stat(os.path.join(workdir, name)))})
    return list(entries.values())


def describe_outputs(run_dir: str, workdir: str, outputs: List[str]) -> Json:
    """The `entries` under the outputs, a file with the digest that it was `sent` with; and the outputs `missing`."""
    sent: Json = {}
    with suppress(ValueError):  # it is not synced, and without it every file at home counts as the user's
        sent = files.read_json(run_dir + "/sent.json") or {}
    entries = []
    for entry in walk(workdir, outputs):
        try:
            content = {"digest": digest_of(os.path.join(workdir, entry["path"]))} if "size" in entry else {}
        except FileNotFoundError:
            continue
        except OSError as error:
            content = {"unreadable": f"it cannot be read there ({error.strerror})"}
        entries.append(dict(entry, sent=sent.get(entry["path"]), **content))
    return {
        "entries": entries,
        "missing": [name for name in outputs if not os.path.exists(os.path.join(workdir, name))],
    }


def read_outputs(workdir: str, spans: List[Tuple[str, int, int]]) -> List[str]:
    """For each path, offset and length, the encoded bytes: fewer if the file has since shrunk or gone."""
    pieces = []
    for name, offset, length in spans:
        data = b""
        with suppress(FileNotFoundError), open(os.path.join(workdir, name), "rb") as stream:
            stream.seek(offset)
            data = stream.read(length)
        pieces.append(encode(data))
    return pieces
