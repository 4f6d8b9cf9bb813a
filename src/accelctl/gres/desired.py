"""What a folder of generated files wants for each node of a real cluster."""

from collections.abc import Mapping
from typing import NamedTuple

from accelctl.backends.slurm.syntax import conf
from accelctl.backends.slurm.syntax.gres import SHARED, Entry
from accelctl.gres.inventory import parse_numbers
from accelctl.gres.lines import CORES_KEYS, NodeLine, Record
from accelctl.gres.rules.report import nodes
from accelctl.gres.site import Cluster, View
from accelctl.model.errors import BadInput

GPU_NAMES = ("gpu", *SHARED)


class DesiredNode(NamedTuple):
    entries: tuple[Entry, ...]
    features: tuple[str, ...]
    #: Each as it would stand on a line for this node alone.
    records: tuple[str, ...]
    detector: str | None

    @property
    def replaced(self) -> tuple[str, ...]:
        """A node's mps and shards stay, unless others are wanted or its GPUs go."""
        return ("gpu",) if {entry.name for entry in self.entries} == {"gpu"} else GPU_NAMES


def record_text(record: Record, *left_out: str) -> str:
    """Its pairs without those that say whom it is for, with Name first."""
    statement = record.statement
    values = {"name": "", **dict(statement.pairs)}
    kept = [key for key in values if key not in ("nodename", "autodetect", *left_out)]
    return " ".join(f"{conf.written_key(statement, key)}={conf.quoted(values[key])}" for key in kept)


def _cores_fit(view: View, real: NodeLine) -> bool:
    """Cores count in the sockets of the node's own line, which may describe it otherwise."""
    topology = real.topology
    if view.line.states_processor:
        return view.line.topology[:2] == topology[:2]
    wanted = [parse_numbers(record.cores) or frozenset({0}) for record in view.records if record.cores is not None]
    return all(
        max(cores) < topology.cores and cores == topology.cores_of(topology.sockets_of(cores)[:1]) for cores in wanted
    )


def read_wishes(
    proposal: Cluster, current: Cluster, only: set[str] | None
) -> tuple[Mapping[str, DesiredNode], list[str]]:
    """With notes for the admin."""
    real, offered = current.by_node(), proposal.by_node()
    if only is not None and (absent := only - offered.keys()):
        raise BadInput(f"{proposal.site.slurm.path} has no line for {nodes(absent)}.")
    chosen = {name: view for name, view in offered.items() if only is None or name in only}
    if unknown := chosen.keys() - real.keys():
        raise BadInput(
            f"{current.site.slurm.path} has no node {nodes(unknown)}, and apply adds none. "
            "Add the line yourself, or name the other nodes with --nodes."
        )
    wishes: dict[str, DesiredNode] = {}
    unbound: list[str] = []
    made: dict[tuple[int, bool], DesiredNode] = {}
    for name, view in chosen.items():
        keeps_cores = all(record.cores is None for record in view.records) or _cores_fit(view, real[name].line)
        unbound += [name] if not keeps_cores else []
        if (id(view), keeps_cores) not in made:
            records = [record for record in view.records if record.name in GPU_NAMES]
            made[id(view), keeps_cores] = DesiredNode(
                entries=tuple(entry for entry in view.line.entries if entry.name in GPU_NAMES),
                features=view.line.features,
                records=tuple(record_text(record, *(() if keeps_cores else CORES_KEYS)) for record in records),
                detector=view.detector if view.detects else None,
            )
        wishes[name] = made[id(view), keeps_cores]
    note = "Cores is left out, as slurm.conf does not give the sockets and cores that the node has"
    return wishes, ([f"{nodes(unbound)}: {note}"] if unbound else [])
