"""Reads a Slurm configuration from this machine or another."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from accelctl.gres import tree
from accelctl.gres.generate import NODES_FOLDER
from accelctl.gres.keys import NEWEST, Version, parse_version
from accelctl.gres.site import Configuration
from accelctl.gres.tree import Reader, Tree
from accelctl.model.errors import BadInput
from accelctl.runner.admin import slurm_admin
from accelctl.runner.probe import machine
from accelctl.runner.system import files
from accelctl.transport.host import Host


def read_here(path: str) -> str | None:
    try:
        return slurm_admin.read(path)
    except OSError as error:
        raise BadInput(f"cannot read {files.describe_os_error(error)}.") from None
    except ValueError:
        return None  # no file has a NUL in its name


def reader_on(host: Host) -> Reader:
    return lambda path: host.call(slurm_admin.read, path)


def load_site(path: str, version: Version, read: Reader, relocate: Callable[[str], str] = str) -> Configuration:
    """`path` is slurm.conf's."""
    folder = os.path.dirname(path)
    slurm, gres, cgroup = (
        tree.load(each, read, folder, relocate)
        for each in (path, os.path.join(folder, "gres.conf"), os.path.join(folder, "cgroup.conf"))
    )
    return Configuration(
        version, slurm, gres, cgroup, has_fake_gpus=read(os.path.join(folder, "fake_gpus.conf")) is not None
    )


def find_config(given: str | None) -> str:
    """The path of slurm.conf, from its folder or itself; with nothing given, this machine's."""
    if given is None:
        if found := slurm_admin.locate():
            return found
        raise BadInput("this machine has no Slurm configuration. Name the folder that holds slurm.conf.")
    is_sibling = os.path.basename(given) in ("gres.conf", "cgroup.conf")
    folder = os.path.dirname(given) if is_sibling else given
    path = os.path.normpath(given if os.path.isfile(given) and not is_sibling else os.path.join(folder, "slurm.conf"))
    if not os.path.exists(path):
        raise BadInput(f"there is no {path}. Name the folder that holds slurm.conf.")
    return path


def load_folder(path: str, version: Version) -> Configuration:
    """The folder may be a copy of the installed one, and may have a gres.conf for each node."""
    folder = os.path.dirname(path)
    if os.path.isfile(path) and not os.path.getsize(path):
        raise BadInput(f"{path} is empty. Name the folder that holds the cluster's slurm.conf.")

    def relocate(included: str) -> str:
        beside = os.path.join(folder, os.path.basename(included))
        is_installed = os.path.exists(os.path.join(os.path.dirname(included), "slurm.conf"))
        is_elsewhere = os.path.isabs(included) and (is_installed or not os.path.exists(included))
        return beside if is_elsewhere and os.path.isfile(beside) else included

    own = {name: own_gres_path(folder, name) for name in sorted(files.names_in(os.path.join(folder, NODES_FOLDER)))}
    trees = {name: tree.load(each, read_here, folder, relocate) for name, each in own.items() if os.path.isfile(each)}
    return load_site(path, version, read_here, relocate)._replace(own_gres=trees)


def own_gres_path(folder: str, node: str) -> str:
    return os.path.join(folder, NODES_FOLDER, node, "gres.conf")


def version_for(given: str | None, *others: str | None) -> Version:
    """The one given, else the first of the others that is known, else this machine's, else the newest."""
    text = given if given is not None else next(filter(None, others), None)
    text = machine.slurm_version(is_configured=slurm_admin.locate() is not None) if text is None else text
    return NEWEST if text is None else parse_version(text)


def generated_for(path: str) -> str | None:
    """The version that a generated slurm.conf names."""
    found = re.match(r"# Written by accelctl gres generate for Slurm ([0-9]{2}\.[0-9]{2})\.", read_here(path) or "")
    return found[1] if found else None


class Copy(NamedTuple):
    """One host's files. Each is the very tree of the original where it has the same paths and bytes."""

    slurm: Tree
    gres: Tree
    cgroup: Tree


def digests_of(original: Configuration | Copy) -> dict[str, str | None]:
    trees = (original.slurm, original.gres, original.cgroup)
    return {path: slurm_admin.digest(text) for each in trees for path, text in each.texts.items()}


def read_copy(host: Host, site: Configuration, expected: Mapping[str, Any], path: str) -> Copy:
    """`expected` are the site's digests, and `path` is the host's own slurm.conf."""
    if path != site.slurm.path:
        found = load_site(path, site.version, reader_on(host))
        return Copy(found.slurm, found.gres, found.cgroup)
    real = host.call(slurm_admin.digests, list(expected))

    def own(original: Tree) -> Tree:
        is_same = all(real[each] == expected[each] for each in original.texts)
        return original if is_same else tree.load(original.path, reader_on(host), site.folder)

    return Copy(own(site.slurm), own(site.gres), own(site.cgroup))


def find_copy(host: Host, site: Configuration) -> str | None:
    """The path of a node's slurm.conf; None if it has its files from the controller, or has none."""
    cached = host.later(slurm_admin.locate, slurm_admin.CACHE)
    path = host.call(slurm_admin.locate, os.path.abspath(site.slurm.path))
    return None if slurm_admin.CACHE in (path, site.is_configless and cached()) else path


def labelled(original: Tree, node: str) -> Tree:
    """So that findings say whose file it is."""

    def label(path: str) -> str:
        return f"{node}:{path}"

    return Tree(
        label(original.path),
        {label(path): text for path, text in original.texts.items()},
        tuple(each._replace(file=label(each.file)) for each in original.statements),
        {key: each._replace(file=label(each.file)) for key, each in original.settings.items()},
        tuple((each._replace(file=label(each.file)), cause) for each, cause in original.failed_includes),
    )
