"""Finds the site's and the user's fsl_sub.yml, and lays them over the defaults."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from accelctl.fsl import config_file
from accelctl.fsl.config_file import BadConfig, ConfigFile

Table = Mapping[str, Any]

#: Each of fsl_sub's methods, with the target that serves it.
TARGETS = {"shell": "local", "slurm": "slurm", "sge": "gridengine"}


class FslConfig(NamedTuple):
    values: Table
    #: The files that it came from; none if there are only the defaults.
    paths: tuple[str, ...] = ()

    @property
    def method(self) -> str:
        return str(self.values["method"])

    @property
    def rules(self) -> Table:
        """The method's own section."""
        return dict(self.values["method_opts"][self.method])

    @property
    def queues(self) -> Mapping[str, Table]:
        return dict(self.values["queues"])

    @property
    def coprocessors(self) -> list[str]:
        """Those that some queue has."""
        return list(dict.fromkeys(name for queue in self.queues.values() for name in queue.get("copros", ())))

    def coprocessor(self, name: str) -> Table:
        return dict(self.values["coproc_opts"].get(name, {}))

    def using(self, method: str) -> "FslConfig":
        return self._replace(values={**self.values, "method": method})


def merged(under: Table, over: Table) -> dict[str, Any]:
    tables = {
        key: merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return {**under, **over, **tables}


def _files(environ: Mapping[str, str]) -> list[ConfigFile]:
    named, fsl_dir = environ.get("FSLSUB_CONF"), environ.get("FSLDIR")
    if named and not os.path.exists(named):
        raise BadConfig(f"FSLSUB_CONF names {named}, which does not exist. Correct it, or unset the variable.")
    own = os.path.expanduser("~/.fsl_sub.yml")
    site = fsl_dir and os.path.join(fsl_dir, "etc", "fslconf", "fsl_sub.yml")
    found: list[ConfigFile] = []
    for path in dict.fromkeys(os.path.abspath(each) for each in (named, own, site) if each):
        if os.path.exists(path) and (not found or path == own) and (file := config_file.read(path)).values:
            found.append(file)
    return found


def _check(values: Table, files: Sequence[ConfigFile]) -> None:
    def fault(*key: str, problem: str) -> BadConfig:
        holders = (file for depth in range(len(key), 0, -1) for file in reversed(files) if key[:depth] in file.lines)
        holder: ConfigFile = next(holders)
        return holder.fault(key, problem)

    if values["method"] not in TARGETS:
        raise fault("method", problem=f"must be one of {', '.join(TARGETS)}, not {values['method'] or ''!r}")
    for name, queue in values["queues"].items():
        for key in config_file.QUEUE_NEEDS:
            if key not in queue or (queue[key] is None and key != "slot_size"):
                raise fault("queues", name, key, problem="is missing")
            if (queue[key] or 0) < 0:
                raise fault("queues", name, key, problem="cannot be negative")
    for name, coprocessor in values["coproc_opts"].items():
        classes = coprocessor.get("class_types", {}) if coprocessor.get("classes") else {}
        for each, described in classes.items():
            if not described.get("resource"):
                raise fault("coproc_opts", name, "class_types", each, "resource", problem="is missing")
        if classes and coprocessor.get("default_class") and coprocessor["default_class"] not in classes:
            raise fault("coproc_opts", name, "default_class", problem=f"must be one of {', '.join(classes)}")


def load(environ: Mapping[str, str] = os.environ) -> FslConfig:
    files, values = _files(environ), config_file.DEFAULTS
    for file in files:
        values = merged(values, file.values)
    _check(values, files)
    return FslConfig(values, tuple(file.path for file in files))
