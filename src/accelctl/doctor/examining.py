"""Gathers what the doctor judges: a machine, a saved snapshot, a log."""

import json
import os
from collections.abc import Mapping
from typing import Any

from accelctl.backends.base import host_of
from accelctl.doctor import diagnosis, messages
from accelctl.environments import snapshot
from accelctl.hardware import catalogue
from accelctl.model.errors import BadInput
from accelctl.model.finding import Finding
from accelctl.model.progress import Progress, ignore
from accelctl.runner.probe import pythons
from accelctl.runner.probe import snapshot as probes
from accelctl.runner.system import files
from accelctl.settings import config
from accelctl.settings.textfile import MOST_BYTES, read_pasted, unfenced
from accelctl.transport.host import Host, LocalHost

MOST_LOG_BYTES = 64 * 2**20


def _on_target(on: str, python: str | None, options: Mapping[str, Any], progress: Progress) -> Any:
    from accelctl.doctor import node_job
    from accelctl.environments import machines
    from accelctl.jobs.session import Session

    session = Session(may_prompt=True)
    backend = session.open_one(on)
    if not backend.traits.is_cluster:
        refuse_job_options(options)
        check_python(host_of(backend), python)
        return host_of(backend).call(probes.take, python)
    details = {"python": anchored(python) if not host_of(backend).ssh else python}
    events = node_job.perform(session, backend, "inspect", details, options, progress)
    stored = next(event["snapshot"] for event in events if isinstance(event, dict))
    machines.remember(host_of(backend), backend.target.name, snapshot.read(stored, catalogue.load(session.settings)))
    return stored


def anchored(path: str | None) -> str | None:
    """A relative path as a job that starts elsewhere must be given it."""
    return os.path.abspath(os.path.expanduser(path)) if path and ("/" in path or os.path.isdir(path)) else path


def refuse_job_options(options: Mapping[str, Any]) -> None:
    for name in (name for name, value in options.items() if value):
        raise BadInput(f"--{name} chooses a cluster's compute node, so it needs --on with a cluster.")


def check_python(host: Host, python: str | None) -> None:
    """Refuses a --python that the host lacks."""
    if python and not host.call(pythons.find, python):
        raise BadInput(f"--python: there is no Python at {python}. Name a Python, or an environment's folder.")


def take(on: str | None, python: str | None, options: Mapping[str, Any] = {}, progress: Progress = ignore) -> Any:
    """A snapshot of this machine, of a host, or of the compute node that a job with these `options` gets."""
    if on:
        return _on_target(on, python, options, progress)
    refuse_job_options(options)
    check_python(LocalHost(""), python)
    return probes.take(python)


def load(path: str) -> Any:
    text = unfenced(read_pasted(path, MOST_BYTES))
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a snapshot ({error}). `accelctl doctor --save FILE` writes one.") from None


def save(stored: Any, path: str) -> None:
    text = json.dumps(probes.without_secrets(snapshot.for_sharing(stored)), indent=1) + "\n"
    try:
        files.write_bytes(os.path.realpath(path), text.encode())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}.") from None


def read_log(path: str) -> str:
    try:
        text = read_pasted(path, MOST_LOG_BYTES, "Give its end: tail -n 5000 LOG | accelctl doctor --log -")
    except BadInput as error:
        if " " not in path or not isinstance(error.__cause__, OSError):
            raise
        raise BadInput(f"{error} To give the message itself: echo 'MESSAGE' | accelctl doctor --log -") from None
    if not text.strip():
        raise BadInput("the log is empty, so there is nothing to diagnose. Errors go to stderr: capture it with 2>&1.")
    return text


def judge(
    stored: Any, log: str | None = None, log_name: str | None = None, source: str = "the snapshot"
) -> list[Finding]:
    """Of a snapshot, a log or both. The root cause comes first."""
    logged = [] if log is None else messages.diagnose_log(log, log_name)
    if stored is None:
        return logged
    seen = snapshot.read(stored, catalogue.load(config.load()), source)
    return [*diagnosis.merged(diagnosis.faults(seen), logged), *diagnosis.summary(seen)]
