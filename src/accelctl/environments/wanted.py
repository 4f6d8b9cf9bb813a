"""Which framework is asked for, and how it is to be had."""

import re
from typing import NamedTuple

from accelctl.environments.fit import Toolkit
from accelctl.environments.tables import FRAMEWORKS, builds, table
from accelctl.hardware.versions import numbers
from accelctl.model.errors import BadInput, Unsatisfiable, did_you_mean

_ALIASES = {"pytorch": "torch", "tf": "tensorflow", "tensorflow-gpu": "tensorflow", "tensorflow_gpu": "tensorflow"}


class StackRequest(NamedTuple):
    framework: str
    #: As typed, such as `==2.6` or `<2`.
    limit: str = ""
    pypi_only: bool = False
    #: Use an installed CUDA in place of wheels: this one, if it is known.
    system_cuda: bool = False
    toolkit: Toolkit | None = None
    from_source: bool = False

    def __str__(self) -> str:
        return self.framework + self.limit


def parse_stack_request(text: str) -> StackRequest:
    parts = re.fullmatch(r"([a-z][a-z_-]*)(\[.*\])?(.*)", re.sub(r"\s", "", text.lower()))
    if not parts or len(text) > 100:
        raise BadInput(f"{text[:100]!r} is not FRAMEWORK[==VERSION]. Write, for example, torch or tensorflow==2.18.")
    name, extras, limit = _ALIASES.get(parts[1], parts[1]), parts[2], parts[3]
    if name not in FRAMEWORKS:
        hint = did_you_mean(name, FRAMEWORKS)
        raise BadInput(f"unknown framework {name!r}.{hint} The frameworks are: {', '.join(FRAMEWORKS)}.")
    if extras or "+" in limit:
        raise BadInput(f"{text}: the plan chooses the build, so write only {name}{limit.partition('+')[0]}.")
    version = r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}"
    clause = rf"(?:[=!]={version}(?:\.[*x])?|(?:[<>]=?|~=(?=[0-9]+\.)){version})"
    if limit and not re.fullmatch(rf"{clause}(?:,{clause})*", limit):
        raise BadInput(
            f"{text!r} is not FRAMEWORK[==VERSION] with a released version. Write, for example, {name}==2.6."
        )
    return StackRequest(name, limit)


def admitted_versions(wanted: StackRequest) -> list[str]:
    """Those in the tables, the newest first. `==2.6` means any 2.6.x."""
    known = list(dict.fromkeys(build.version for build in builds(wanted.framework)))
    if not wanted.limit:
        return known
    from packaging.specifiers import SpecifierSet

    limit = re.sub(r"([=!]=[0-9]+(?:\.[0-9]+)?)(?=,|$)", r"\1.*", wanted.limit.replace(".x", ".*"))
    if admitted := [version for version in known if version in SpecifierSet(limit)]:
        return admitted
    asked = numbers(wanted.limit)
    standing = "newer than" if asked > numbers(known[0]) else "older than" if asked < numbers(known[-1]) else "not in"
    advice = "Upgrade accelctl, or ask" if standing == "newer than" else "Ask"
    raise Unsatisfiable(
        f"{wanted} is unknown: it is {standing} the tables of {table(wanted.framework)['checked']}, which have "
        f"releases from {known[-1]} to {known[0]}. {advice} for one of those."
    )
