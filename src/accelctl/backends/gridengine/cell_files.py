"""Reads a cell's description from the output of qconf, qselect and qstat. Pure."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from accelctl.backends.gridengine.placement.cell import Cell, Complex, Instance, ParallelEnv
from accelctl.backends.gridengine.syntax import (
    Record,
    parse_amount,
    parse_records,
    parse_time,
    parse_values,
    xml_elements,
)

_ARCHES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "ppc64le"}
_MEMORY_LIMITS = ("h_vmem", "s_vmem", "h_data", "s_data", "h_rss", "s_rss")
#: The longest that a network file system is likely to hide a new accounting record, beyond the site's own delay.
_ACCOUNTING_SLACK = 2
#: The defaults that say nothing of where or how a job runs. The others could undo the plan.
_KEPT_DEFAULTS = ("-P", "-A", "-g", "-jc", "-jsv", "-ac", "-js", "-p", "-R", "-m", "-M")
#: In seconds. The runner needs some time to start and end a job.
_SHORTEST_DEFAULT_TIME = 60


def parse_complexes(text: str) -> dict[str, Complex]:
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
    return {
        row[0]: Complex(row[0], row[1], row[2].upper(), row[4].upper(), row[5].upper(), parse_amount(row[6]) or 0)
        for row in rows
        if len(row) > 6
    }


def _names(record: Record, key: str) -> tuple[str, ...]:
    return tuple(name for name in record.get(key, "").replace(",", " ").split() if name.upper() != "NONE")


def _amounts(values: Record) -> dict[str, float]:
    return {name: amount for name, text in values.items() if (amount := parse_amount(text)) is not None}


def _is_on(resource: Complex, value: str) -> bool:
    """Whether a boolean is true. Some sites use a number that is not booked for the same purpose."""
    is_switch = resource.kind == "BOOL" or (resource.kind == "INT" and resource.consumable == "NO")
    return is_switch and (value.lower() == "true" or bool(parse_amount(value)))


def _instance(queue: Record, host: Record, everywhere: Record, load: Record, kinds: Mapping[str, Complex]) -> Instance:
    levels = [parse_values(each.get("complex_values", "")) for each in (queue, host, everywhere)]
    reported = {key[1:]: value for key, value in load.items() if key.startswith("=")}
    strings = {name for name, each in kinds.items() if "STRING" in each.kind}
    capacity = _amounts({"slots": queue.get("slots", "0"), "mem_total": reported.get("mem_total", "")})
    for level in levels[:2]:
        capacity.update({name: min(size, capacity.get(name, size)) for name, size in _amounts(level).items()})
    limits = _amounts({name: queue.get(name, "") for name in _MEMORY_LIMITS})
    # For a limit that is not booked, qstat shows the limit itself.
    free = _amounts({name: value for name, value in reported.items() if name in capacity or name not in limits})
    for name in limits.keys() & free.keys():
        if free[name] >= limits[name] * 0.999:
            del free[name]
    values = {**levels[2], **levels[1], **levels[0], **reported}
    return Instance(
        queue=queue["qname"],
        host=queue.get("hostname", ""),
        kinds=_names(queue, "qtype"),
        parallel_envs=_names(queue, "pe_list"),
        time_limit=min(filter(None, (parse_time(queue.get(key, "")) for key in ("h_rt", "s_rt"))), default=None),
        limits={name: limit for name, limit in limits.items() if limit > 0},
        capacity=capacity,
        free=free,
        texts={"hostname": queue.get("hostname", ""), **{name: values[name] for name in strings & values.keys()}},
        flags=frozenset(name for name, value in values.items() if name in kinds and _is_on(kinds[name], value)),
        stated=frozenset(name for level in levels for name in level if name in kinds),
        state=load.get("state", ""),
        arch=_ARCHES.get(load.get("arch", "").rpartition("-")[2]),
        projects=tuple(filter(None, (_names(each, "projects") for each in (queue, host)))),
        barred_projects=(*_names(queue, "xprojects"), *_names(host, "xprojects")),
    )


def _instances(said: Record, kinds: Mapping[str, Complex]) -> tuple[Instance, ...]:
    queues = parse_records(said["queues"], "qname")
    hosts = {each["hostname"]: each for each in parse_records(said["hosts"], "hostname")}
    loads = {each.get("name"): each for each in xml_elements(said["load"], "Queue-List")}
    allowed = set(said["allowed"].split())
    subordinates = {
        f"{name}@{each.get('hostname')}"
        for each in queues
        for name in re.findall(r"[^\s,=:()]+", each.get("subordinate_list", ""))
        if name != each["qname"]
    }
    found = []
    for queue in queues:
        host = queue.get("hostname", "")
        name = f"{queue['qname']}@{host}"
        instance = _instance(queue, hosts.get(host, {}), hosts.get("global", {}), loads.get(name, {}), kinds)
        found.append(instance._replace(is_allowed=name in allowed, is_subordinate=name in subordinates))
    return tuple(found)


def _parallel_envs(said: Record, identity: Mapping[str, Any]) -> tuple[ParallelEnv, ...]:
    me = {identity["user"], *(f"@{group}" for group in identity["groups"])}
    mine = {each["name"] for each in parse_records(said["lists"], "name") if me.intersection(_names(each, "entries"))}

    def is_allowed(record: Record) -> bool:
        only = _names(record, "user_lists")
        return (not only or not mine.isdisjoint(only)) and mine.isdisjoint(_names(record, "xuser_lists"))

    return tuple(
        ParallelEnv(
            each["pe_name"],
            int(parse_amount(each.get("slots", "")) or 0),
            each.get("allocation_rule", ""),
            is_allowed(each),
        )
        for each in parse_records(said["parallel"], "pe_name")
    )


def read_defaults(sge_request: str, complexes: Mapping[str, Complex]) -> tuple[dict[str, str], dict[str, str]]:
    """Reads from sge_request the options that a job keeps, and the hard requests by their resources' full names."""
    words: list[str] = []
    for line in sge_request.splitlines():
        with suppress(ValueError):
            words += shlex.split(line, comments=True)
    names = {name: each.name for each in complexes.values() for name in (each.shortcut, each.name)}
    options: dict[str, str] = {}
    requests: dict[str, str] = {}
    is_soft = False
    for option, value in pairwise(words):
        is_soft = option == "-soft" or (is_soft and option != "-hard")
        if option == "-clear":
            options, requests = {}, {}
        elif option in _KEPT_DEFAULTS:
            options[option] = value
        elif option == "-l" and not is_soft:
            entries = (entry.partition("=") for entry in value.split(","))
            requests.update({names[name]: amount or "true" for name, _, amount in entries if name in names})
    if (parse_time(requests.get("h_rt", "")) or 0) < _SHORTEST_DEFAULT_TIME:
        requests.pop("h_rt", None)
    return options, {name: value for name, value in requests.items() if name not in ("s_rt", "qname", "slots")}


def _accounting_delay(params: Record) -> int | None:
    if params.get("accounting", "true").lower() in ("false", "0"):
        return None
    delay = parse_time(params.get("accounting_flush_time") or params.get("flush_time", ""))
    return (15 if delay is None else delay) + _ACCOUNTING_SLACK


def parse_site(found: Mapping[str, Any], arch: str) -> Cell:
    """From what `runner.schedulers.gridengine.queries.read` gives. To qconf, an empty list is an error."""
    replies = found["replies"]
    subjects = ("complexes", "config", "queues", "hosts", "load", "allowed", "parallel", "lists", "projects")
    said = dict.fromkeys((*subjects, "quotas", "user", "selected"), "")
    said.update({subject: reply["out"] for subject, reply in replies.items() if reply["code"] == 0})
    complexes = parse_complexes(said["complexes"])
    defaults, requests = read_defaults(found["sge_request"], complexes)
    config = dict(re.findall(r"(?m)^(\w+)[ \t]+(.*)", said["config"] + "\n" + said["user"]))
    own_project = next(iter(_names(config, "default_project")), None)
    return Cell(
        complexes=complexes,
        instances=_instances(said, complexes),
        parallel_envs=_parallel_envs(said, found["identity"]),
        projects=tuple(said["projects"].split()),
        default_project=defaults.get("-P") or own_project,
        max_tasks=int(parse_amount(config.get("max_aj_tasks", "")) or 0),
        may_reschedule=not re.search(r"(?i)FORBID_RESCHEDULE(?!=(false|0))", config.get("qmaster_params", "")),
        accounting_delay=_accounting_delay(parse_values(config.get("reporting_params", ""))),
        has_quotas=bool(said["quotas"].strip()),
        kept_defaults=tuple(word for pair in defaults.items() for word in pair),
        default_requests=requests,
        default_amounts=_amounts({**requests, "h_rt": str(parse_time(requests.get("h_rt", "")))}),
        seen_gpus=found.get("seen_gpus", {}),
        selected=frozenset(said["selected"].split()) if "selected" in replies else None,
        cluster=found["cluster_name"],
        arch=arch,
    )
