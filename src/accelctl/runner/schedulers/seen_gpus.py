"""Remembers the cards that jobs found on nodes which their site does not describe."""

import os
import time
from contextlib import suppress
from typing import List

from ..system import files
from ..system.files import Json

_NAME = "seen-gpus.json"
#: Cards get replaced, so a note is believed only this long, in seconds.
_LIFE = 30 * 86400


def _read_all(root: str) -> Json:
    with suppress(OSError):
        stored = files.read_table(os.path.join(root, _NAME), "version", "clusters")
        if stored and stored["version"] == 1:
            return dict(stored["clusters"])
    return {}


def read(root: str, cluster: str) -> Json:
    """Each node's card, with its `name` and `memory_mb`."""
    nodes = _read_all(root).get(cluster, {})
    return {node: card for node, card in nodes.items() if time.time() - card["seen"] < _LIFE}


def note(run_dir: str, cluster: str, node: str, devices: List[Json]) -> None:
    """Only for a node whose cards are all alike. Of two notes made at once one may be lost, which does no harm."""
    if len({device["name"] for device in devices}) != 1:
        return
    root = os.path.dirname(os.path.dirname(run_dir))
    clusters = _read_all(root)
    card = {"name": devices[0]["name"], "memory_mb": devices[0]["memory_mb"], "seen": time.time()}
    clusters.setdefault(cluster, {})[node] = card
    with suppress(OSError):
        files.write_json(os.path.join(root, _NAME), {"version": 1, "clusters": clusters}, durable=False)
