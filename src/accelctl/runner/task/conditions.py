"""What a process passes to its children besides its environment. A job gets its submitter's, not the dispatcher's."""

import os
import resource
import threading
from contextlib import suppress

from ..system import linux
from ..system.files import Json

_LIMITS = ("RLIMIT_AS", "RLIMIT_CORE", "RLIMIT_DATA", "RLIMIT_MEMLOCK", "RLIMIT_NOFILE", "RLIMIT_NPROC", "RLIMIT_STACK")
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
