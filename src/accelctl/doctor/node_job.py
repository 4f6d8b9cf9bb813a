"""Runs one of the runner's stack roles on a cluster's compute node, as a short job."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from accelctl.backends.base import Backend, host_of
from accelctl.environments import calling
from accelctl.jobs import cancelling, planning, request
from accelctl.jobs.session import Events, Session
from accelctl.model.errors import Error
from accelctl.model.job import Reference
from accelctl.model.progress import Progress

_ANY_PYTHON = (
    'for p in "$0" python3 /usr/libexec/platform-python; do command -v "$p" >/dev/null && exec "$p" '
    '"$@"; done; exit 127'
)


def perform(
    session: Session,
    backend: Backend,
    role: str,
    details: Mapping[str, Any],
    options: Mapping[str, Any],
    progress: Progress,
) -> Iterator[calling.Event]:
    """`options` are job options. Unless they say otherwise, the job takes any one GPU if the cluster has some."""
    host, given = host_of(backend), {name: value for name, value in options.items() if value is not None}
    defaults = {"name": f"accelctl-{role}", "time": "10m", "workdir": host.expand("~")}
    if "gpu" not in given and not details.get("cpu") and backend.offers():
        defaults["gpu"] = "any"
    # A node's Python need not be the login node's.
    python, *start = calling.command(host, role)
    command = ["/bin/sh", "-c", _ANY_PYTHON, python, *start, json.dumps(details)]
    wanted = request.build(command, {**defaults, **given}, lambda name: f"--{name}")
    record = session.submit(planning.plan_on(backend, wanted.job, ()))
    reference, activity = Reference(record.id), f"waiting for {record.id} on a node of {backend.target.name}"
    printed = {"out": bytearray(), "err": bytearray()}
    events = Events(
        output=lambda kind, data: printed[kind].extend(data), each_round=lambda _: progress(activity, 0, None)
    )
    try:
        (status,) = session.follow([reference], events)
    except KeyboardInterrupt:
        cancelling.cancel(session, [reference], "it was cancelled with Ctrl-C")
        raise
    progress(activity, 1, 1)
    if status.state != "succeeded":
        raise Error(
            f"the job {record.id} did not finish its look at the node: {status.reason}. See `accelctl why {record.id}`."
        )
    return calling.events_in(bytes(printed["out"]).splitlines())
