"""Identifies a card from all that is known about it."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from accelctl.hardware.catalogue import Catalogue, words_of
from accelctl.hardware.names import identify, with_memory
from accelctl.model.gpu import Card, GpuModel

#: Drivers report less than the label says, by up to an eighth with ECC on.
LEAST_SHARE_REPORTED = 0.85


def device_card(name: str, memory_mb: int | None, catalogue: Catalogue) -> Card:
    """A device whose driver gives its name and memory."""
    card = identify(name, catalogue, "request")
    if card.mig_profile:
        return card
    exact = tuple(model for model in card.models if words_of(model.smi_name) == words_of(name))
    models = exact or card.models
    if memory_mb is None:
        return card._replace(models=models)
    measured = memory_mb / 1024
    sized = tuple(model for model in models if LEAST_SHARE_REPORTED <= measured / model.memory_gb <= 1.05)
    return Card(name, sized) if sized else Card(name, with_memory(models, round(measured)), round(measured))


def _narrow(models: tuple[GpuModel, ...], hints: list[Card]) -> tuple[GpuModel, ...]:
    """What all the hints agree on. Hints that disagree describe a node with several models, so any may be meant."""
    opinions = [hint.models for hint in hints if hint.models]
    if not opinions:
        return models

    def same(one: GpuModel, other: GpuModel) -> bool:
        return one.smi_name == other.smi_name

    mentioned = tuple(dict.fromkeys(model for opinion in opinions for model in opinion))
    pool = tuple(model for model in mentioned if any(same(model, own) for own in models)) if models else mentioned
    agreed = tuple(model for model in pool if all(any(same(model, each) for each in opinion) for opinion in opinions))
    return agreed or models or mentioned


def _says_sliced(name: str) -> bool:
    """`mig` with no profile: the node's GPUs may be slices of any size, whatever card its other names give."""
    words = set(words_of(name))
    return "mig" in words and not words & {"no", "non"}


def node_card(
    gres_type: str, features: Iterable[str], partitions: Iterable[str], arch: str | None, catalogue: Catalogue
) -> Card:
    """A cluster node's card. Its type counts most; features, then partition names, only fill in what is left open."""
    card = identify(gres_type, catalogue)
    if card.mig_profile:
        return card
    by_feature = [identify(feature, catalogue) for feature in features]
    by_partition = [identify(partition, catalogue, "partition") for partition in partitions]
    slices = [hint for hint in by_feature + by_partition if hint.mig_profile]
    if not gres_type and (slices or any(_says_sliced(hint.label) for hint in by_feature + by_partition)):
        return slices[0]._replace(label="") if len({hint.mig_profile for hint in slices}) == 1 else Card("")
    models = _narrow(card.models, [hint for hint in by_feature if not hint.mig_profile])
    # A type that names an unknown card says more than the name of a partition that it happens to be in.
    if models or not any(character.isdecimal() for character in gres_type):
        models = _narrow(models, [hint for hint in by_partition if not hint.mig_profile])
    models = tuple(model for model in models if model.host_arch == arch) or models

    sizes = {hint.stated_memory_gb: hint for hint in by_feature if hint.stated_memory_gb and not hint.models}
    memory = card.stated_memory_gb
    if memory is None and len(sizes) == 1:
        size, hint = sizes.popitem()
        # `256gb` may be the host's memory and `gpu16` a count, so they only choose among versions of a card.
        is_surely_the_cards = re.search("(?i)mem|vram|hbm", hint.label)
        if is_surely_the_cards or any(model.memory_gb == size for model in models):
            memory = size
    return Card(gres_type, with_memory(models, memory), memory)


def with_seen(
    cards: Mapping[str, Card], kinds: Mapping[str, Hashable], seen: Mapping[str, Any], catalogue: Catalogue
) -> dict[str, Card]:
    """Fills in, by host, the cards that a site leaves unclear with those that jobs have `seen` there.

    Hosts of one kind are those that the site describes alike. They are taken to have the same card, unless jobs have
    seen different ones among them.
    """
    found: dict[str, Card] = {}
    by_kind: dict[Hashable, set[Card]] = {}
    for host in seen.keys() & cards.keys():
        stated, device = cards[host], device_card(seen[host]["name"], seen[host]["memory_mb"], catalogue)
        if not stated.models or (device.models and set(device.models) < set(stated.models)):
            found[host] = device._replace(label=stated.label)
            by_kind.setdefault(kinds[host], set()).add(found[host])
        elif device.models and {each.smi_name for each in device.models}.isdisjoint(e.smi_name for e in stated.models):
            found[host] = device._replace(label=stated.label)  # a name misled us, on this host at least
    agreed = {kind: min(group) for kind, group in by_kind.items() if len(group) == 1}
    return {host: found.get(host) or agreed.get(kinds[host], card) for host, card in cards.items()}
