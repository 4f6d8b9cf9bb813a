"""What programs ask about the site."""

import copy
from typing import TYPE_CHECKING, Any

from fsl_sub._errors import translated
from fsl_sub.exceptions import BadConfiguration, GridOutputError

if TYPE_CHECKING:
    from accelctl.fsl.site import Installation


def _site() -> "Installation":
    from accelctl.fsl.site import Installation

    with translated(BadConfiguration):
        return Installation()


def read_config() -> dict[str, Any]:
    """As `fsl_sub --show_config` prints it."""
    return copy.deepcopy(dict(_site().config.values))


def has_queues(method: str | None = None) -> dict[str, Any] | bool:
    """The configured queues; True for a cluster that has no fsl_sub.yml; False with no cluster."""
    site = _site()
    return site.has_queues and method in (None, site.config.method) and (dict(site.config.queues) or True)


def has_coprocessor(coproc: str) -> bool:
    with translated(GridOutputError):
        return _site().has_coprocessor(coproc)


def _section(table: dict[str, Any], name: str, kind: str) -> dict[str, Any]:
    if name not in table:
        raise BadConfiguration(f"fsl_sub.yml has no {kind} {name!r}.")
    return dict(table[name])


def method_config(method: str) -> dict[str, Any]:
    return _section(read_config()["method_opts"], method, "method")


def coprocessor_config(coprocessor: str) -> dict[str, Any]:
    return _section(read_config()["coproc_opts"], coprocessor, "coprocessor")


def queue_config(queue: str | None = None) -> dict[str, Any]:
    queues: dict[str, Any] = read_config()["queues"]
    return queues if queue is None else _section(queues, queue, "queue")
