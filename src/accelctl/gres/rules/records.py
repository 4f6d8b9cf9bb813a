"""Faults that one line of gres.conf shows by itself."""

import re
from collections.abc import Iterator
from functools import lru_cache

from accelctl.backends.slurm.syntax.gres import SHARED
from accelctl.gres.keys import Version
from accelctl.gres.lines import CORES_KEYS, FILE_KEYS, LINKS_KEYS, MOST_DEVICES, Record, size_of
from accelctl.gres.rules.report import at, brief, report
from accelctl.model.errors import did_you_mean
from accelctl.model.finding import Finding

#: Each with the first release that has it.
FLAGS = {
    "countonly": Version(19, 5),
    **dict.fromkeys(("nvidia_gpu_env", "amd_gpu_env", "opencl_env", "no_gpu_env"), Version(21, 8)),
    **dict.fromkeys(("intel_gpu_env", "one_sharing", "all_sharing"), Version(22, 5)),
    "explicit": Version(23, 2),
    "env_uuid": Version(26, 5),
}
ENV_FLAGS = frozenset(("nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env", "no_gpu_env"))
_NOT_A_CARD = re.compile(r"/dev/(nvidiactl|nvidia-uvm.*|nvidia-modeset|nvidia-nvswitch.*|kfd|dri|nvidia-caps(/.*)?)")
_MISSPELT_CARD = re.compile(r"/dev/(?!nvidia(0|[1-9][0-9]*)$)nv(id|di)[^/]*")


@lru_cache(256)
def flags_of(text: str | None, version: Version) -> frozenset[str]:
    """Slurm looks for each one as a substring."""
    return frozenset(flag for flag, since in FLAGS.items() if version >= since and flag in (text or "").lower())


@lru_cache(1024)
def parse_links(text: str) -> tuple[int, ...] | None:
    """None if Slurm would ignore it."""
    parts = list(filter(None, text.split(",")))
    if not all(re.fullmatch(r"[-+]?[0-9]{1,9}", part) and -2 <= int(part) <= 1023 for part in parts):
        return None
    links = tuple(map(int, parts))
    return links if links.count(-1) == 1 else None


def _is_no_card(file: str) -> bool:
    return "/dev/" not in file or bool(_NOT_A_CARD.fullmatch(file) or _MISSPELT_CARD.fullmatch(file))


def _files(record: Record) -> Iterator[Finding]:
    statement = record.statement
    place, listed = at(statement, *FILE_KEYS), statement.get(*FILE_KEYS) or ""
    if record.files is None:
        cause = f"has more than {MOST_DEVICES:,} files" if size_of(listed) else "is not a list of files"
        message = f"{brief(listed)!r} {cause}, so slurmd will not start"
        yield report("error", "file-list", place, message, "write it like /dev/nvidia[0,2-3]")
    elif any(mark in listed for mark in "*?{}$;") or not all(file.startswith("/") for file in record.files):
        message = f"Slurm takes {brief(listed)} as written, and slurmd exits when it finds no such file"
        yield report("error", "file-list", place, message, "give whole paths, like /dev/nvidia[0,2-3]")
    elif record.is_multiple and (len(record.files) < 2 or statement.get("file", "files") is not None):
        message = "MultipleFiles takes two or more paths and excludes File, so slurmd will not start"
        yield report("error", "multiple-files", place, message, "use File for whole cards, MultipleFiles for a slice")
    elif record.name == "gpu" and not record.is_multiple and (odd := next(filter(_is_no_card, record.files), None)):
        message = f"{brief(odd)} does not look like a GPU's device file; jobs may get no device, or the wrong one"
        yield report("warning", "not-a-gpu-file", place, message, "name /dev/nvidiaN, or /dev/dri/renderDN for AMD")


def _count(record: Record) -> Iterator[Finding]:
    place = at(record.statement, "count")
    if record.number is None:
        message = f"Count={brief(record.statement.get('count') or '')} is not a number, so slurmd will not start"
        yield report("error", "bad-value", place, message, "write a whole number, perhaps with K, M, G, T or P")
    elif record.files and record.number != len(record.devices) and record.name not in SHARED:
        message = f"Count is {record.number:,}, but the line has {len(record.devices)} device(s); slurmd will not start"
        yield report("error", "count-differs-from-files", place, message, "list every device in File, and drop Count")


def _links(record: Record) -> Iterator[Finding]:
    place = at(record.statement, *LINKS_KEYS)
    if record.links is not None and parse_links(record.links) is None:
        message = f"Links={brief(record.links)} needs exactly one -1 and counts up to 1023; Slurm ignores it"
        yield report("warning", "links-invalid", place, message, "give a count for each GPU, with -1 for this one")
    elif record.links is not None and len(record.devices) > 1:
        message = f"{len(record.devices)} devices share one Links list, so Slurm takes them all for the same GPU"
        yield report("warning", "links-invalid", place, message, "give each device its own line")


def _flags(record: Record, version: Version) -> Iterator[Finding]:
    place, known = at(record.statement, "flags"), flags_of(record.flags, version)
    for flag in filter(None, (record.flags or "").split(",")):
        if not flags_of(flag, version):
            since = FLAGS.get(flag.lower())
            fix = f"it needs Slurm {since}" if since else did_you_mean(flag, FLAGS).strip().lower() or "remove it"
            yield report("warning", "unknown-flag", place, f"Slurm {version} silently ignores the flag {flag}", fix)
    if "no_gpu_env" in known and len(known & ENV_FLAGS) > 1:
        message = "no_gpu_env excludes the other env flags, so slurmd will not start"
        yield report("error", "flags-conflict", place, message, "keep one or the other")


def _ignored_keys(record: Record) -> Iterator[Finding]:
    statement = record.statement
    if record.name in SHARED and (key := next((key for key in ("type", *CORES_KEYS) if statement.get(key)), None)):
        message = f"{record.name} takes its Type and Cores from the GPU, and ignores its own"
        yield report("info", "key-ignored", at(statement, key), message, "remove them")
    elif statement.get("cpus") is not None:
        meaning = "ignored beside Cores" if statement.get("cores") else "read as Cores, not as CPU numbers"
        yield report(
            "info", "cpus-deprecated", at(statement, "cpus"), f"CPUs is deprecated, and {meaning}", "use Cores"
        )


def check_record(record: Record, version: Version) -> Iterator[Finding]:
    if record.statement.rest:
        return
    if record.name is None:
        if record.autodetect is None or len(record.statement.pairs) > 2:
            message = "the line has no Name, so Slurm ignores the devices on it"
            yield report("error", "name-missing", at(record.statement), message, "add Name=gpu")
        return
    yield from _files(record)
    yield from _count(record)
    yield from _links(record)
    yield from _flags(record, version)
    yield from _ignored_keys(record)
