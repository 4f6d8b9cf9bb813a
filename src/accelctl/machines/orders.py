"""What a `create` will send, worked out in full before anything is sent. This is also the dry run."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from accelctl.google import names
from accelctl.google.client import Google
from accelctl.google.errors import GoogleError
from accelctl.google.request import Request
from accelctl.google.resources import Kind
from accelctl.machines.options import flag_of
from accelctl.model.errors import BadInput
from accelctl.settings.cloud import Capacity
from accelctl.settings.textfile import read_text

Values = Mapping[str, Any]
_CAPACITIES: dict[str, Capacity] = {
    "standard": "standard",
    "spot": "spot",
    "preemptible": "preemptible",
    "reserved": "reserved",
    "reservation-bound": "reserved",
    "flex-start": "flex_start",
}


class Creation(NamedTuple):
    kind: Kind
    name: str
    #: The value of its request label.
    mark: str
    #: For each zone, in the order in which they are tried.
    requests: Mapping[str, Request]
    #: Given Google's refusal in a zone, a better error that has the valid choices, or None.
    explain: Callable[[Google, GoogleError, str], GoogleError | None]
    warnings: tuple[str, ...] = ()


def new_mark() -> str:
    return os.urandom(8).hex()


def zones_of(google: Google, values: Values) -> list[str]:
    if "zone" in values and "zones" in values:
        raise BadInput("--zone and --zones cannot be used together. Choose one.")
    if values.get("zones") == ():
        raise BadInput("--zones is empty. Name some zones, or leave it out to use gcloud's.")
    zones = values.get("zones") or [*filter(None, [values.get("zone") or google.zone])]
    if not zones:
        raise BadInput("no zone is set. Add --zone or --zones, or run `gcloud config set compute/zone ZONE`.")
    return [names.checked_zone(zone) for zone in zones]


def capacity_of(values: Values) -> Capacity:
    switches = [name for name in ("spot", "preemptible", "reserved", "flex_start") if name in values]
    asked = {_CAPACITIES[name.replace("_", "-")]: flag_of(name) for name in switches}
    if model := values.get("provisioning_model"):
        asked[_CAPACITIES[model]] = f"--provisioning-model={model}"
    if len(asked) > 1:
        raise BadInput(f"{' and '.join(asked.values())} cannot be used together. Choose one.")
    return next(iter(asked), "standard")


def labels_of(values: Values, mark: str) -> dict[str, str]:
    return {**values.get("labels", {}), names.REQUEST_LABEL: mark}


def metadata_of(values: Values) -> dict[str, str]:
    given, paths = values.get("metadata", {}), values.get("metadata_from_file", {})
    if both := given.keys() & paths.keys():
        raise BadInput(f"{min(both)} is in both --metadata and --metadata-from-file.")
    texts = {key: read_text(os.path.expanduser(path)) for key, path in paths.items()}
    if empty := [key for key, text in texts.items() if not text]:
        raise BadInput(f"{paths[empty[0]]} is empty. For an empty value, write --metadata={empty[0]}=.")
    return {**given, **texts}
