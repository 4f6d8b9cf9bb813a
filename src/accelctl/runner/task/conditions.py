"""What a process passes to its children besides its environment. A job gets its submitter's, not the dispatcher's."""

import os
import resource
import threading
from contextlib import suppress
from typing import Dict

from ..system import linux
from ..system.files import Json

#: A job that is held to less than its submitter had of these may be killed for it.
_DEADLY = ("RLIMIT_AS", "RLIMIT_CPU", "RLIMIT_DATA", "RLIMIT_FSIZE")
_LIMITS = (*_DEADLY, "RLIMIT_CORE", "RLIMIT_MEMLOCK", "RLIMIT_NOFILE", "RLIMIT_NPROC", "RLIMIT_STACK")
_READING_UMASK = threading.Lock()


def current() -> Json:
    with _READING_UMASK:
        umask = os.umask(0o077)
        os.umask(umask)
    return {
        "umask": umask,
        "limits": {name: resource.getrlimit(getattr(resource, name)) for name in _LIMITS},
        "nice": os.nice(0),
        "cpus": linux.affinity(),
    }


def hard_limits() -> Dict[str, int]:
    """Returns the deadly limits that this process has, and that none of its descendants can raise."""
    found = {name: resource.getrlimit(getattr(resource, name))[1] for name in _DEADLY}
    return {name: hard for name, hard in found.items() if hard != resource.RLIM_INFINITY}


def is_stricter(limits: Dict[str, int], others: Dict[str, int]) -> bool:
    """Says whether some hard limit allows less than the other's does."""
    return any(name not in others or hard < others[name] for name, hard in limits.items())


def lift_soft_limits() -> None:
    for name in _DEADLY:
        number = getattr(resource, name)
        hard = resource.getrlimit(number)[1]
        with suppress(OSError, ValueError):
            resource.setrlimit(number, (hard, hard))


def adopt(conditions: Json, under_scheduler: bool) -> None:
    """As far as this process may. A scheduler sets the limits itself."""
    os.umask(conditions["umask"])
    if under_scheduler:
        return
    for name, (soft, hard) in conditions["limits"].items():
        number = getattr(resource, name)
        own_hard = resource.getrlimit(number)[1]
        for attempt in ((soft, hard), (soft, own_hard), (own_hard, own_hard)):
            with suppress(OSError, ValueError):
                resource.setrlimit(number, attempt)
                break
    with suppress(OSError):
        os.nice(conditions["nice"] - os.nice(0))
    with suppress(OSError):
        if conditions["cpus"]:
            os.sched_setaffinity(0, conditions["cpus"])
