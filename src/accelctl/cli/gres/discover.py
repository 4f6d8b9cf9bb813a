"""accelctl gres discover"""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing

from accelctl.cli.progress import showing_progress
from accelctl.cli.terminal import print_json, print_table, say, warn
from accelctl.gres.admin import discovery, generating
from accelctl.gres.admin.hosts import Fleet, failure_of
from accelctl.gres.inventory import Hardware, Inventory, to_json
from accelctl.gres.rules.report import nodes
from accelctl.model.errors import BadInput


def say_unknowns(unknowns: Mapping[str, Sequence[str]]) -> None:
    groups: dict[str, list[str]] = {}
    for name, missing in unknowns.items():
        groups.setdefault(", ".join(missing), []).append(name)
    for missing, names in groups.items():
        say(f"{nodes(names)}: the source cannot tell: {missing}")


def _description(hardware: Hardware) -> tuple[str, ...]:
    cards = Counter(gpu.name or "unnamed" for gpu in hardware.gpus)
    slices = Counter(part.profile or "unnamed" for gpu in hardware.gpus for part in gpu.slices)
    gpus, mig = (", ".join(f"{number} x {name}" for name, number in each.items()) for each in (cards, slices))
    memory = f"{hardware.memory_mb / 1024:.0f}G" if hardware.memory_mb else ""
    return gpus or "none", mig, " x ".join(map(str, hardware.topology or ())), memory


def _print(inventory: Inventory) -> None:
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, hardware in inventory.nodes.items():
        groups.setdefault(_description(hardware), []).append(name)
    groups.update({("unreachable", "", "", ""): list(inventory.unreachable)} if inventory.unreachable else {})
    rows = [[nodes(names), *description] for description, names in groups.items()]
    print_table(("NODES", "GPUS", "MIG", "SOCKETS x CORES x THREADS", "MEMORY"), rows)


def run(args: argparse.Namespace) -> int:
    if not args.hosts and not args.files:
        raise BadInput("name the nodes to read, as in gpu[01-08], or give saved output with --from NODE=FILE.")
    names = discovery.node_names(",".join(args.hosts)) if args.hosts else []
    path = args.output or discovery.DEFAULT_FILE
    generating.check_inventory_path(path)
    only = names[0] if len(names) == 1 else None
    saved = discovery.read_files(args.files, only)
    # A node that an earlier inventory has is read again; one whose own output was given is not.
    described = {name for name, hardware in saved.nodes.items() if "sysfs" not in hardware.sources}
    with showing_progress() as progress, closing(Fleet(progress)) as fleet:
        found = discovery.discover([name for name in names if name not in described], fleet)
    inventory = discovery.overlaid(saved, found)
    generating.save_inventory(inventory, path)
    print_json(to_json(inventory)) if args.json else _print(inventory)
    say_unknowns(inventory.unknowns())
    if inventory.unreachable:
        warn(str(failure_of("the GPUs of these nodes are not known", inventory.unreachable)))
    say(f"saved {path}")
    return int(bool(inventory.unreachable))
