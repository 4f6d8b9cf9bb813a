"""Puts the wanted GPU lines into gres.conf, slurm.conf and cgroup.conf."""

import re
from collections.abc import Mapping, Sequence

from accelctl.backends.slurm.syntax import conf
from accelctl.backends.slurm.syntax.conf import Statement
from accelctl.backends.slurm.syntax.gres import Entry
from accelctl.gres import lines
from accelctl.gres.desired import GPU_NAMES, DesiredNode, record_text
from accelctl.gres.editing import Editor
from accelctl.gres.generate import for_nodes
from accelctl.gres.lines import NodeLine, Record
from accelctl.gres.rules.syntax import YES
from accelctl.gres.site import Cluster, View, detector_of, read_cluster
from accelctl.gres.tree import Tree
from accelctl.hardware.catalogue import Catalogue
from accelctl.hardware.names import identify
from accelctl.model import hostlist
from accelctl.model.errors import BadInput


def _is_granted(view: View, wish: DesiredNode) -> bool:
    present = tuple(record_text(record) for record in view.records if (record.name or "").lower() in wish.replaced)
    return (
        present == wish.records
        and (view.detector or "off") == (wish.detector or "off")
        and bool(view.detector or not view.autodetect)
    )


def _is_replaced(record: Record, wish: DesiredNode | None) -> bool:
    return wish is not None and (record.name is None or record.name.lower() in wish.replaced)


def _what_remains(
    record: Record, wishes: Mapping[str, DesiredNode], views: Mapping[str, View]
) -> list[Statement] | None:
    """The lines that take its place; None if it stays as it is."""
    statement = record.statement
    if record.hosts is None:
        if not any(_is_replaced(record, wish) for wish in wishes.values()):
            return None
        name = (record.name or "").lower()
        users = [
            node
            for node, view in views.items()
            if view.line.counts(name) and not _is_replaced(record, wishes.get(node))
        ]
        narrowed = conf.parse(f"NodeName={hostlist.fold(users)} {statement.raw.lstrip()}", statement.file)[0]
        return [conf.without(narrowed, "autodetect")] if users else []
    untouched = [
        host
        for host in record.hosts
        if host not in wishes or not (_is_replaced(record, wishes[host]) or record.autodetect)
    ]
    if len(untouched) == len(record.hosts):
        return None
    # Another resource stays, but the AutoDetect on its line is one of the GPU settings.
    stripped = [
        host for host in record.hosts if host in wishes and not _is_replaced(record, wishes[host]) and record.autodetect
    ]
    parts = ((untouched, statement), (stripped, conf.without(statement, "autodetect")))
    return [conf.with_value(line, "NodeName", hostlist.fold(hosts)) for hosts, line in parts if hosts]


def _new_lines(wish: DesiredNode, inherited: str | None) -> list[str]:
    """`inherited` is the AutoDetect that the node has from the line for all nodes."""
    detector = wish.detector or "off"
    return [*([f"AutoDetect={detector}"] if detector != inherited else []), *wish.records]


def merge_gres(
    tree: Tree, cluster: Cluster, wishes: Mapping[str, DesiredNode], owner: str | None = None
) -> dict[str, str]:
    """The new texts of the files that change. With an `owner`, the file is read by that node alone."""
    site = cluster.site
    is_common = tree is site.gres and not site.own_gres
    views = (cluster if is_common else read_cluster(site._replace(gres=tree, own_gres={}))).by_node()
    views = {owner: views[owner]} if owner else views
    unmet = {
        name: wishes[name] for name, view in views.items() if name in wishes and not _is_granted(view, wishes[name])
    }
    editor, first = Editor(tree), None
    for record in lines.records(tree):
        if (remains := _what_remains(record, unmet, views)) is not None:
            editor.replace(record.statement, remains)
            first = first or record.statement
    common = tree.setting("autodetect")
    inherited = detector_of(common.value, site.version) if common else "off"
    if owner and unmet:
        wanted = unmet[owner].detector or "off"
        if common and inherited != wanted:
            editor.replace(common, [conf.with_value(common, "AutoDetect", wanted)])
        editor.insert(_new_lines(unmet[owner], wanted if common else "off"), first)
    else:
        editor.insert(for_nodes({name: _new_lines(wish, inherited) for name, wish in unmet.items()}), first)
    return editor.texts()


#: These may give one value for each node of their line.
_BY_POSITION = ("NodeHostname", "NodeAddr", "BcastAddr", "Port")
_GPU_FEATURE = re.compile(r"sm_[0-9]+|vram[0-9]+gb|.+_or_better")


def _gres(line: NodeLine, wish: DesiredNode) -> str:
    """Other resources keep their places."""
    gone = [at for at, entry in enumerate(line.entries) if entry.name.lower() in wish.replaced]
    entries = [entry for at, entry in enumerate(line.entries) if at not in gone]
    place = gone[0] if gone else len(entries)
    return ",".join(entry.text for entry in (*entries[:place], *wish.entries, *entries[place:]))


def _features(line: NodeLine, wish: DesiredNode, catalogue: Catalogue) -> str:
    """Features stay, except those that describe a card which has been taken out."""

    def models(entries: Sequence[Entry]) -> set[str]:
        return {
            model.smi_name for each in entries if each.name == "gpu" for model in identify(each.type, catalogue).models
        }

    old, new = models(line.entries), models(wish.entries)
    is_swapped = old and old.isdisjoint(new) and (new or not wish.entries)

    def is_outdated(feature: str) -> bool:
        named = {model.smi_name for model in identify(feature, catalogue).models}
        return bool(_GPU_FEATURE.fullmatch(feature) or (named & old and not named & new))

    kept = [each for each in line.features if not is_swapped or each in wish.features or not is_outdated(each)]
    return ",".join([*kept, *(each for each in wish.features if each not in kept)])


def _for_some(line: NodeLine, chosen: Sequence[int]) -> Statement:
    """The line for only the nodes at these positions."""
    statement = conf.with_value(line.statement, "NodeName", hostlist.fold_in_order([line.names[at] for at in chosen]))
    for key in _BY_POSITION:
        given = line.statement.get(key.lower()) or (
            line.default.get("port") if key == "Port" and line.default else None
        )
        if given is None:
            continue
        values = hostlist.expand(f"[{given}]" if key == "Port" and "[" not in given else given)
        if 1 < len(values) < len(line.names):
            raise BadInput(f"{statement.file}:{statement.line}: {key} has fewer values than there are nodes.")
        if len(values) > 1:
            own = [values[at] for at in chosen]
            statement = conf.with_value(statement, key, hostlist.fold_in_order(own))
    return statement


def _with(statement: Statement, line: NodeLine, gres: str, features: str) -> Statement:
    if gres != ",".join(entry.text for entry in line.entries):
        can_drop = not gres and line.default is None
        statement = conf.without(statement, "gres") if can_drop else conf.with_value(statement, "Gres", gres)
    if features != ",".join(line.features):
        statement = conf.with_value(statement, "Features", features, "Feature")
    return statement


def _node_line(editor: Editor, line: NodeLine, wishes: Mapping[str, DesiredNode], catalogue: Catalogue) -> None:
    present = ",".join(entry.text for entry in line.entries), ",".join(line.features)
    values = {
        wish: (_gres(line, wish), _features(line, wish, catalogue))
        for wish in {wishes[name] for name in line.names if name in wishes}
    }
    groups: dict[tuple[str, str], list[int]] = {}
    for at, name in enumerate(line.names):
        groups.setdefault(values[wishes[name]] if name in wishes else present, []).append(at)
    if groups.keys() - {present}:
        parts = {
            wanted: _for_some(line, chosen) if len(groups) > 1 else line.statement for wanted, chosen in groups.items()
        }
        editor.replace(line.statement, [_with(part, line, *wanted) for wanted, part in parts.items()])


def merge_slurm(tree: Tree, wishes: Mapping[str, DesiredNode], catalogue: Catalogue) -> dict[str, str]:
    """The new texts of the files that change."""
    editor, listed = Editor(tree), tree.words("grestypes")
    for line in lines.node_lines(tree):
        _node_line(editor, line, wishes, catalogue)
    wanted = {entry.name for wish in set(wishes.values()) for entry in wish.entries}
    types = ",".join([*listed, *(name for name in GPU_NAMES if name in wanted and name not in listed)])
    if setting := tree.setting("grestypes"):
        editor.replace(
            setting, [setting if types == ",".join(listed) else conf.with_value(setting, "GresTypes", types)]
        )
    elif types:
        first = next((each for each in tree.statements if each.key == "nodename" and each.file == tree.path), None)
        editor.insert([f"GresTypes={types}"], first)
    return editor.texts()


def merge_cgroup(tree: Tree, proposal: Tree) -> dict[str, str]:
    editor, setting = Editor(tree), tree.setting("constraindevices")
    if proposal.value("constraindevices").lower() not in YES:
        return {}
    if not setting:
        editor.insert(["ConstrainDevices=yes"])
    elif setting.value.lower() not in YES:
        editor.replace(setting, [conf.with_value(setting, "ConstrainDevices", "yes")])
    return editor.texts()
