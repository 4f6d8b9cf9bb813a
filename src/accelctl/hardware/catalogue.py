"""The table of GPU models, with the user's additions and corrections."""

import csv
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from accelctl.model.errors import BadInput, did_you_mean
from accelctl.model.gpu import GpuModel
from accelctl.settings.config import Settings

_TABLE = os.path.join(os.path.dirname(__file__), "gpu_models.csv")
_FIGURES = ("memory_gb", "fp64_tflops", "fp32_tflops", "fp16_tflops")
#: Sites shorten these, as in `a100-sxm`.
_SHORT_FORMS = {"pcie": "pci", "sxm2": "sxm", "sxm3": "sxm", "sxm4": "sxm", "sxm6": "sxm", "ada": "lovelace"}


class Entry(NamedTuple):
    model: GpuModel
    #: A name means this model if it has all of `needs` and nothing beyond `allows`.
    needs: frozenset[str]
    allows: frozenset[str]
    #: Another family's name, under which sites also list this model.
    also_called: str = ""


class Catalogue(NamedTuple):
    entries: tuple[Entry, ...]
    #: What the user says that a site's names mean.
    aliases: Mapping[str, str]
    vocabulary: frozenset[str]

    @property
    def models(self) -> tuple[GpuModel, ...]:
        return tuple(entry.model for entry in self.entries)


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _entry(model: GpuModel, more_words: str = "", also_called: str = "") -> Entry:
    allows = set(words_of(" ".join((model.name, model.smi_name, model.architecture, more_words))))
    allows |= {short for word, short in _SHORT_FORMS.items() if word in allows}
    allows.discard(f"{model.memory_gb:g}gb")
    return Entry(model, frozenset(words_of(model.family)), frozenset(allows), also_called)


def _listed(row: dict[str, Any], corrections: Mapping[str, Any]) -> Entry:
    row.update({key: float(row[key]) for key in _FIGURES}, capability=float(row["capability"] or 0) or None)
    model = GpuModel(**{key: corrections.get(key, row[key]) for key in GpuModel._fields})
    return _entry(model, row["more_words"], row["also_called"])


def _added(name: str, values: Mapping[str, Any], settings: Settings, listed: list[str]) -> Entry:
    vendor = values.get("vendor", "nvidia").lower()
    required = ["memory_gb", "fp32_tflops", *(["capability"] if vendor == "nvidia" else [])]
    if missing := [key for key in required if key not in values]:
        problem = f"{settings.path}: [models.{name}] is a new model, so it needs {', '.join(missing)}."
        raise BadInput(problem + did_you_mean(name, listed))
    defaults: dict[str, Any] = {"smi_name": name, "architecture": "", "capability": None, "host_arch": "x86_64"}
    defaults.update(fp64_tflops=0.0, fp16_tflops=0.0, name=name, family=name)
    return _entry(GpuModel(**{**defaults, **values, "vendor": vendor}))


def load(settings: Settings) -> Catalogue:
    with open(_TABLE, encoding="utf-8", newline="") as table:
        entries = [_listed(row, settings.models.get(row["name"], {})) for row in csv.DictReader(table)]
    listed = [entry.model.name for entry in entries]
    entries += [
        _added(name, values, settings, listed) for name, values in settings.models.items() if name not in listed
    ]
    return Catalogue(tuple(entries), settings.gpu_names, frozenset().union(*(entry.allows for entry in entries)))
