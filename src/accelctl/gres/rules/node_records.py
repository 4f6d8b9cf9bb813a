"""Faults that show when one node's records are put together."""

from collections.abc import Iterator
from functools import lru_cache

from accelctl.backends.slurm.syntax.gres import SHARED
from accelctl.gres.detection import Pairing
from accelctl.gres.inventory import Topology, format_numbers, parse_numbers
from accelctl.gres.keys import Version
from accelctl.gres.lines import CORES_KEYS, FILE_KEYS, LINKS_KEYS, Record
from accelctl.gres.rules.records import ENV_FLAGS, flags_of, parse_links
from accelctl.gres.rules.report import at, brief, cited, gpus, report
from accelctl.gres.site import Configuration, View
from accelctl.model.finding import Finding, Severity

_VENDOR_FLAGS = {"/dev/nvidia": "nvidia_gpu_env", "/dev/dri/": "amd_gpu_env"}


def _consistency(name: str, records: list[Record]) -> Iterator[Finding]:
    for key, has in (("File", [bool(r.files) for r in records]), ("Type", [r.type is not None for r in records])):
        if any(has) and not all(has):
            lacking, having = records[has.index(False)].statement, records[has.index(True)].statement
            message = f"this {name} line has no {key}, but {cited(having)} has, so slurmd will not start"
            yield report("error", "records-mixed", at(lacking), message, f"give every {name} line a {key}")
    is_bare = not any(record.files or (record.type and name not in SHARED) for record in records)
    if len(records) > 1 and is_bare:
        message = f"a second {name} line with neither File nor Type is a duplicate, so slurmd will not start"
        yield report(
            "error", "duplicate-records", at(records[1].statement), message, "keep one line, or give each a File"
        )
    seen: dict[str, Record] = {}
    for record in records:
        for file in () if record.is_multiple else record.files or ():
            if file in seen:
                message = f"{file} is already a {name} at {cited(seen[file].statement)}, so slurmd will not start"
                yield report(
                    "error", "duplicate-file", at(record.statement, *FILE_KEYS), message, "list each device once"
                )
                break
            seen[file] = record
    devices: dict[frozenset[str], Record] = {}
    for record in (record for record in records if record.is_multiple):
        if (first := devices.setdefault(frozenset(record.files or ()), record)) is not record:
            message = f"{cited(first.statement)} has the same files, so two jobs will be given one device"
            yield report(
                "warning", "duplicate-file", at(record.statement, *FILE_KEYS), message, "list each device once"
            )


def _flags_agree(view: View, version: Version) -> Iterator[Finding]:
    """Slurm compares each line's flags with those last set, if they were for the same name."""
    earlier: tuple[Record, frozenset[str]] | None = None
    for record in view.records if version >= (21, 8) else ():
        flags = flags_of(record.flags, version) - {"all_sharing"}
        flags = flags if version >= (23, 2) else flags & ENV_FLAGS
        follows = earlier if earlier and earlier[0].name == record.name else None
        if record.flags is None or (not flags and version < (23, 2)):
            if record.name == "gpu" and not follows:
                earlier = record, ENV_FLAGS - {"no_gpu_env"}
            continue
        if follows and follows[1] != flags:
            message = f"its Flags differ from those at {cited(follows[0].statement)}, so slurmd will not start"
            fix = f"give every {record.name} line of a node the same Flags"
            yield report("error", "flags-conflict", at(record.statement, "flags"), message, fix)
            return
        earlier = record, flags


def _vendor_flag(view: View, version: Version) -> Iterator[Finding]:
    records = [record for record in view.named("gpu") if record.files]
    if not records or version < (21, 8):
        return
    first, given = records[0], flags_of(records[0].flags, version)
    wanted = next((flag for start, flag in _VENDOR_FLAGS.items() if first.devices[0].startswith(start)), None)
    if not wanted or given & {wanted, "no_gpu_env"} or (wanted == "amd_gpu_env" and given & {"intel_gpu_env"}):
        return
    place, fix = at(first.statement, "flags"), f"put Flags={wanted} on every gpu line"
    if given & ENV_FLAGS - {"opencl_env"} or (not given & ENV_FLAGS and first.flags and version >= (23, 2)):
        message = f"with Flags={brief(first.flags or '')}, jobs do not get the variable that tells them their GPUs"
        yield report("warning", "vendor-flag", place, message, fix)
    elif not given & ENV_FLAGS and not view.detects and wanted == "amd_gpu_env":
        message = "jobs get every vendor's device variable; ROCm applies two of them in turn, and can lose GPUs"
        yield report("warning", "vendor-flag", place, message, fix)
    elif not given & ENV_FLAGS and not view.detects:
        yield report("info", "vendor-flag", place, "jobs get every vendor's device variable", fix)


@lru_cache(256)
def socket_fault(cores: frozenset[int], topology: Topology, version: Version) -> tuple[Severity, str] | None:
    """For cores that the node has: the end of a sentence that starts with them."""
    sockets = topology.sockets_of(cores)
    if len(cores) != len(sockets) * topology.cores_per_socket:
        fault, since = f"is part of a socket of {topology.cores_per_socket} cores", Version(24, 11)
    elif 1 < len(sockets) < topology.sockets:
        fault, since = f"spans {len(sockets)} of {topology.sockets} sockets", Version(25, 11)
    else:
        return None
    if version >= since:
        return "error", f"{fault}, so the node will be invalid"
    return "info", f"{fault}, which Slurm {version} accepts, but from {since} makes the node invalid"


def _cores(record: Record, topology: Topology, view: View, version: Version) -> Iterator[Finding]:
    place, text = at(record.statement, *CORES_KEYS), brief(record.cores or "")
    cores = parse_numbers(record.cores or "")
    if not cores or max(cores) >= topology.cores:
        cause = f"goes beyond the node's last core, {topology.cores - 1}" if cores else "is not a list of numbers"
        outcome = "the node will be invalid" if version >= (24, 11) or view.detects else "Slurm drops the affinity"
        inside = topology.sockets_of(core for core in cores or () if core < topology.cores)
        example = format_numbers(topology.cores_of(inside[:1] or [0]))
        fix = f"give one socket in Slurm's core numbers, not CPU numbers, such as Cores={example}; or omit Cores"
        severity: Severity = "error" if "invalid" in outcome else "warning"
        yield report(severity, "cores-out-of-range", place, f"Cores={text} {cause}, so {outcome}", fix)
    elif fault := socket_fault(cores, topology, version):
        socket = format_numbers(topology.cores_of(topology.sockets_of(cores)[:1]))
        fix = f"give exactly one socket of the node's line in slurm.conf, such as Cores={socket}; or omit Cores"
        yield report(fault[0], "cores-not-a-socket", place, f"Cores={text} {fault[1]}", fix)


def _affinities(view: View, site: Configuration, records: list[Record]) -> Iterator[Finding]:
    bound = [record for record in records if record.cores is not None]
    if view.line.states_processor or not site.is_fragment:
        for record in bound:
            yield from _cores(record, view.line.topology, view, site.version)
    if bound and not view.detects and (loose := next((record for record in records if record.cores is None), None)):
        message = (
            f"this line has no Cores, but {cited(bound[0].statement)} has; Slurm logs an error and binds it nowhere"
        )
        yield report("warning", "cores-on-some", at(loose.statement), message, "give Cores on every line, or on none")


def _links(view: View, pairing: Pairing, version: Version) -> Iterator[Finding]:
    total = len(pairing.slots)
    records = [slot.record for slot in pairing.slots if slot.record and len(slot.record.devices) == 1]
    rows: dict[int, tuple[Record, tuple[int, ...]]] = {}
    for record in records:
        if not (links := parse_links(record.links or "")):
            continue
        place, own = at(record.statement, *LINKS_KEYS), links.index(-1)
        if len(links) != total:
            is_fatal = view.detects or (len(links) > total and version >= (22, 5))
            outcome = "the node will be invalid" if is_fatal else "Slurm silently misjudges which GPUs are linked"
            message = f"Links has {len(links)} entries, but slurm.conf declares {gpus(total)}, so {outcome}"
            fix = f"give {total} entries, in PCI order"
            yield report("error" if is_fatal else "warning", "links-length", place, message, fix)
        elif clash := next((row for at_, row in rows.items() if at_ == own or row[1][own] != links[at_]), None):
            message = (
                f"its Links contradict those at {cited(clash[0].statement)}, so Slurm misjudges which GPUs are linked"
            )
            yield report(
                "warning", "links-invalid", place, message, "give each GPU its own -1, and both ends one count"
            )
        else:
            rows[own] = record, links


def check_node_records(view: View, site: Configuration, pairing: Pairing) -> Iterator[Finding]:
    for name in dict.fromkeys(record.name.lower() for record in view.records if record.name):
        records = view.named(name)
        yield from _consistency(name, records)
        yield from _affinities(view, site, records) if name not in SHARED else ()
    yield from _flags_agree(view, site.version)
    yield from _vendor_flag(view, site.version) if pairing.slots else ()
    yield from _links(view, pairing, site.version)
