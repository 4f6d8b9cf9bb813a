"""Runs every rule on a site."""

from collections.abc import Iterator

from accelctl.gres.detection import Models, pair
from accelctl.gres.inventory import Inventory
from accelctl.gres.rules import autodetect, counts, drift, live, records, settings, syntax
from accelctl.gres.rules.live import Observed
from accelctl.gres.rules.report import at, brief, nodes, report
from accelctl.gres.site import Cluster, View
from accelctl.gres.tree import is_not_text
from accelctl.hardware.catalogue import Catalogue
from accelctl.model.finding import Finding, Severity

#: After one of these, the counts of a node say nothing more.
_EXPLAINS_COUNTS = ("autodetect-value", "autodetect-misplaced", "duplicate-file", "duplicate-records", "records-mixed")


def _files(cluster: Cluster) -> Iterator[Finding]:
    site = cluster.site
    yield from syntax.check_file(site.slurm, "slurm.conf", site)
    yield from syntax.check_file(site.cgroup, "cgroup.conf", site)
    for tree, listed in zip(site.gres_trees, cluster.records, strict=True):
        yield from syntax.check_file(tree, "gres.conf", site)
        # A large site repeats a few lines for many nodes.
        clean: set[object] = set()
        for record in listed:
            shape = record.name, record.statement.pairs[1:]
            if shape not in clean:
                found = list(records.check_record(record, site.version))
                clean.update([] if found or record.statement.rest else [shape])
                yield from found


def _strangers(cluster: Cluster, inventory: Inventory, lacks_lines: bool) -> Iterator[Finding]:
    """Nodes that slurm.conf does not have. A line for one is harmless, unless it was meant for a node that lacks it."""
    known = cluster.by_node()
    if cluster.site.slurm.value("maxnodecount"):
        return  # they may be dynamic nodes
    for record in (record for listed in cluster.records for record in listed if record.hosts):
        if not any(host in known for host in record.hosts or ()):
            message = f"slurm.conf has no node {brief(record.statement.value)}, so nothing reads this line"
            fix = "spell the names as slurm.conf does, with their case and zeros, or remove the line"
            yield report("error" if lacks_lines else "info", "node-unknown", at(record.statement), message, fix)
    if absent := [name for name, hardware in inventory.nodes.items() if hardware.gpus and name not in known]:
        message = f"{nodes(absent)}: the inventory has GPUs there, but slurm.conf has no such node"
        yield report("warning", "node-unknown", (cluster.site.slurm.path, None), message, "add it, or correct its name")


class _NodeRules:
    def __init__(self, cluster: Cluster, inventory: Inventory, catalogue: Catalogue, garbled: list[Finding]) -> None:
        self._cluster, self._inventory, self._models = cluster, inventory, Models(catalogue)
        self._any_gpus = any(line.counts("gpu") for line in cluster.node_lines)
        self._garbled, unparsed = {(each.file, each.line) for each in garbled}, {each.file for each in garbled}
        self._is_whole = {id(tree): unparsed.isdisjoint(tree.texts) for tree in cluster.site.gres_trees}

    def _is_comparable(self, view: View) -> bool:
        """A fault that is already reported would only be reported again, in other words."""
        is_readable = self._is_whole[id(view.gres)] and all(record.is_readable for record in view.records)
        return is_readable and at(view.line.statement) not in self._garbled and settings.is_sound(view.line)

    def check(self, view: View) -> Iterator[tuple[Finding, tuple[str, ...]]]:
        """Each finding with the nodes that it is about."""
        site, pairing = self._cluster.site, pair(view)
        surveyed = {name: self._inventory.nodes[name] for name in view.names if name in self._inventory.nodes}
        guessing = None if len(surveyed) == len(view.names) else self._models
        found = list(autodetect.check_autodetect(view, site, pairing, guessing))
        if self._is_comparable(view):
            found += records.check_node_records(view, site, pairing)
            if not any(each.code in _EXPLAINS_COUNTS and each.severity == "error" for each in found):
                found += counts.check_counts(view, self._cluster, pairing, self._any_gpus)
            for name, hardware in surveyed.items():
                yield from ((each, (name,)) for each in drift.check_drift(view, site, pairing, hardware, self._models))
        yield from ((finding, view.names) for finding in found)
        for name in view.names if pairing.slots and self._inventory.unreachable else ():
            if name in self._inventory.unreachable:
                message = "its hardware could not be read, so it was not compared"
                cause = self._inventory.unreachable[name].replace(name, "it")
                yield (
                    report("warning", "node-not-read", at(view.line.statement), message, "read it again", cause),
                    (name,),
                )


def _put_off(finding: Finding) -> Finding:
    """For a node with State=FUTURE, which has no slurmd yet. Its devices may well be left to be listed later."""
    if finding.severity != "error":
        return finding
    severity: Severity = "info" if finding.code in ("gpus-not-listed", "default-gres-leaks") else "warning"
    return finding._replace(severity=severity, message=f"once it leaves State=FUTURE: {finding.message}")


def _by_node(cluster: Cluster, rules: _NodeRules, observed: Observed | None) -> Iterator[Finding]:
    """One finding serves all the nodes that have the same fault."""
    gathered: dict[Finding, list[str]] = {}
    running = {name for name, state in observed.states.items() if not state.is_off} if observed else set()
    for view in cluster.views:
        for finding, names in rules.check(view):
            is_future = view.line.state == "FUTURE" and running.isdisjoint(names)
            gathered.setdefault(_put_off(finding) if is_future else finding, []).extend(names)
        for name in view.names if observed else ():
            assert observed
            for finding in live.check_running(name, view, cluster.gres_types, observed):
                gathered.setdefault(finding, []).append(name)
    for finding, affected in gathered.items():
        yield finding._replace(message=f"{nodes(affected)}: {finding.message}")


def check(
    cluster: Cluster, catalogue: Catalogue, inventory: Inventory | None = None, observed: Observed | None = None
) -> list[Finding]:
    """In the order of their places."""
    site, inventory = cluster.site, inventory or Inventory()
    findings = list(_files(cluster))
    garbled = [each for each in findings if each.code in ("file-encoding", "include-fails", "odd-character")]
    if not any(is_not_text(text or "") for text in site.slurm.texts.values()):
        findings += settings.check_settings(cluster)
    findings += _by_node(cluster, _NodeRules(cluster, inventory, catalogue, garbled), observed)
    if not any(each.file in site.slurm.texts for each in garbled):
        lacks_lines = any(each.code == "gpus-not-listed" and each.severity == "error" for each in findings)
        findings += _strangers(cluster, inventory, lacks_lines)
    findings += live.check_controller(site, observed) if observed else ()
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.file or "", finding.line or 0))
