"""What the controller holds of each node's health."""

import re
from typing import NamedTuple

from accelctl.backends.slurm.syntax.fields import names_in, number_at, records
from accelctl.backends.slurm.syntax.gres import SHARED, gpu_counts, parse_entries


class NodeState(NamedTuple):
    name: str
    #: Such as IDLE, DRAIN and INVALID_REG.
    flags: frozenset[str]
    reason: str
    #: Its GPUs and shares of them, by `name` or `name:type`.
    gres: dict[str, int]
    gpus_in_use: bool
    features: tuple[str, ...]
    #: When its slurmd started, by the node's clock; None before it has registered.
    started: int | None

    @property
    def is_out_of_service(self) -> bool:
        return bool(self.flags & {"DOWN", "DRAIN", "FAIL"})

    @property
    def is_set_down(self) -> bool:
        """By a person or a health check, and not for being silent, off or in a reboot."""
        is_plain = self.flags - {"NOT_RESPONDING", "CLOUD", "MAINTENANCE", "RESERVED", "COMPLETING"} == {"DOWN"}
        return is_plain and self.reason not in ("", "Not responding")

    @property
    def is_invalid(self) -> bool:
        return bool(self.flags & {"INVALID_REG", "INVAL"})

    @property
    def is_off(self) -> bool:
        return bool(self.flags & {"POWERED_DOWN", "POWERING_DOWN", "POWER", "FUTURE"})

    @property
    def responds(self) -> bool:
        return not self.flags & {"NOT_RESPONDING", "UNKNOWN"}


def gpu_resources(text: str) -> dict[str, int]:
    """Shares go by name alone, since Slurm gives them their GPUs' types."""
    counts = {f"gpu:{kind}" if kind else "gpu": number for kind, number in gpu_counts(text).items()}
    for entry in parse_entries(text):
        if entry.number and entry.name in SHARED:
            counts[entry.name] = counts.get(entry.name, 0) + entry.number
    return counts


def _state(line: str) -> NodeState:
    (fields,) = records(line, "NodeName")
    state = fields.get("State", "")
    reason = re.search(r" Reason=(.*?)(?: \[[^\[\]@]*@[^\[\]]*\].*)?$", line.rstrip())
    return NodeState(
        name=fields["NodeName"],
        flags=frozenset(re.findall(r"[A-Z_]+", state.replace("*", "+NOT_RESPONDING"))),
        reason=reason[1] if reason else "",
        gres=gpu_resources(fields.get("Gres", "")),
        gpus_in_use=bool(gpu_resources(fields.get("GresUsed", ""))),
        features=names_in(fields.get("AvailableFeatures")),
        started=number_at(fields, "SlurmdStartTime"),
    )


def parse_node_states(text: str) -> dict[str, NodeState]:
    """From `scontrol -d -o show node`, with SLURM_TIME_FORMAT=%s."""
    states = [_state(line) for line in text.split("\n") if line.startswith("NodeName=")]
    return {state.name: state for state in states}
