"""gcloud's own configuration: its active named configuration, under the CLOUDSDK_* variables."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from accelctl.model.errors import BadInput, did_you_mean
from accelctl.runner.system import files
from accelctl.settings.textfile import read_text

#: An override of these APIs' endpoints includes the version.
_VERSIONED = {"compute": "compute/v1/", "storage": "storage/v1/"}


class GcloudConfig(NamedTuple):
    folder: str
    #: By `section/name`.
    stored: Mapping[str, str]
    environment: Mapping[str, str]

    def get(self, name: str) -> str | None:
        """A property such as `compute/zone`. As in gcloud, an empty variable unsets it."""
        variable = "CLOUDSDK_" + name.replace("/", "_").upper()
        return self.environment.get(variable, self.stored.get(name, "")).strip() or None

    def endpoint(self, service: str) -> str:
        """What a request's path is appended to."""
        override = self.get(f"api_endpoint_overrides/{service}")
        if not override:
            domain = self.get("core/universe_domain") or "googleapis.com"
            return f"https://{service}.{domain}/{_VERSIONED.get(service, '')}"
        if not re.fullmatch(r"https?://[^/\s]+\S*", override):
            raise BadInput(f"gcloud's api_endpoint_overrides/{service} is {override!r}, which is not an HTTP URL.")
        return override.rstrip("/") + "/"


def parse_properties(text: str, path: str) -> dict[str, str]:
    properties = {}
    section = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if header := re.fullmatch(r"\[\s*([\w.-]+)\s*\]\s*([#;].*)?", line):
            section = header[1].lower()
        elif section and (setting := re.fullmatch(r"([\w.-]+)\s*[=:]\s*(.*)", line)):
            properties[f"{section}/{setting[1].lower()}"] = setting[2]
        elif line and not line.startswith(("#", ";")):
            # The line is not shown, since it may hold a proxy's password.
            raise BadInput(f"{path}, line {number}: this is neither a [section] nor a `name = value` under one.")
    return properties


def load(configuration: str | None = None, environment: Mapping[str, str] = os.environ) -> GcloudConfig:
    home = environment.get("HOME") or os.path.expanduser("~")
    folder = environment.get("CLOUDSDK_CONFIG") or os.path.join(home, ".config", "gcloud")
    chosen = configuration or environment.get("CLOUDSDK_ACTIVE_CONFIG_NAME")
    pointer = os.path.join(folder, "active_config")
    name = chosen or (read_text(pointer).strip() if os.path.exists(pointer) else "") or "default"
    path = os.path.join(folder, "configurations", f"config_{name}")
    if os.path.exists(path):
        return GcloudConfig(folder, parse_properties(read_text(path), path), environment)
    if chosen and chosen not in ("default", "NONE"):
        known = [each.removeprefix("config_") for each in files.names_in(os.path.dirname(path))]
        raise BadInput(f"gcloud has no configuration named {chosen!r}.{did_you_mean(chosen, known)}")
    return GcloudConfig(folder, {}, environment)
