"""Asks Grid Engine about any one job, for `why`."""

import os
import re
from collections.abc import Callable

from accelctl.backends.gridengine import jobs, reasons
from accelctl.backends.gridengine.commands import Commands
from accelctl.backends.gridengine.jobs import Fields
from accelctl.backends.gridengine.syntax import parse_amount, parse_time, parse_values
from accelctl.model.errors import BadInput
from accelctl.model.gpu import Need
from accelctl.model.job import Job
from accelctl.model.plan import Inspection
from accelctl.model.status import State, Status
from accelctl.placement.gridengine_fit import MIB
from accelctl.placement.gridengine_gpus import Gpus
from accelctl.placement.gridengine_site import Site, is_limit, whole
from accelctl.runner import exits
from accelctl.runner.gridengine_parents import has_succeeded, parse_accounts

_LIMIT_ENFORCED, _KILLED = "37", "100"
_SIGNALS = range(129, 160)


def asked_for(fields: Fields, site: Site, gpus: Gpus) -> Job:
    requests = parse_values(fields.get("hard_resource_list", ""))
    found = re.search(r"range: ([0-9]{1,9})", fields.get("parallel_environment", ""))
    slots = int(found[1]) if found else 1

    def total(name: str) -> float:
        resource = site.complexes[name]
        return (parse_amount(requests.get(name, "")) or 0) * (
            slots if resource.consumable == "YES" or is_limit(resource) else 1
        )

    number = whole(total(gpus.counter.name)) if gpus.counter else 0
    models = requests.get(gpus.model.name, "") if gpus.model else ""
    names = tuple(models.split("|")) if re.fullmatch(r"[\w.+|-]+", models) else ("any",)
    memory = [total(name) for name in requests if re.search("mem|rss", name) and name in site.complexes]
    return Job(
        name=fields.get("job_name", ""),
        workdir=fields.get("cwd", "/"),
        gpu=Need(names, number) if number else None,
        cpus=slots,
        memory_mb=round(max(memory, default=0) / MIB) or None,
        time_limit=parse_time(requests.get("h_rt", "")),
        queue=fields.get("hard_queue_list"),
        account=fields.get("project"),
    )


def outcome(account: Fields) -> tuple[State, int | None, str | None]:
    """From one of qacct's records."""
    if has_succeeded(account):
        return "succeeded", 0, None
    failure, _, words = (part.strip() for part in account.get("failed", "0").partition(":"))
    code = int(parse_amount(account.get("exit_status", "").partition(" ")[0]) or 0)
    if failure == _LIMIT_ENFORCED:
        requests = parse_values(account.get("category", ""))
        most, used = parse_amount(requests.get("h_vmem", "")), parse_amount(account.get("maxvmem", "").rstrip("B"))
        if most and used and used >= most:
            return "failed", code, "it ran out of memory"
        if "h_rt" in requests or not most:
            return "timeout", code, "it reached its time limit"
        return "failed", code, "it went over a limit on its time or memory"
    if failure not in ("0", _KILLED):
        return "failed", code or None, f"Grid Engine says that it failed: {words}"
    return "failed", code, exits.ending(128 - code if code in _SIGNALS else code, None)["reason"]


def _from_accounting(cell: Commands, target: str, native_id: str) -> Inspection | None:
    job_id, _, task = native_id.partition(".")
    accounts = parse_accounts(cell.attempt(["qacct", "-j", job_id, *(["-t", task] if task else [])])[0]["out"])
    if not accounts:
        return None
    account = min(accounts, key=has_succeeded)
    state, code, reason = outcome(account)
    name, task = account.get("jobname", ""), account.get("taskid", "")
    hosts = tuple(account.get("hostname", "").split())
    status = Status(f"{target}:{native_id}", name, target, state, native_id, code, reason, hosts)
    # Accounting does not say where the logs went, so these are the usual places.
    folders = dict.fromkeys((account.get("cwd", "."), cell.host.expand("~")))
    suffix = job_id + f".{task}" * task.isdecimal()
    paths = tuple(os.path.join(folder, f"{name}.{kind}{suffix}") for folder in folders for kind in "oe")
    return Inspection(status, (), log_paths=paths)


def inspect(
    cell: Commands, target: str, native_id: str, describe_site: Callable[[], tuple[Site, Gpus]] | None
) -> Inspection | None:
    """With `describe_site`, it also says what a waiting job asks for."""
    if not re.fullmatch(r"[1-9][0-9]{0,9}(\.[1-9][0-9]{0,9})?", native_id):
        raise BadInput(f"{native_id!r} is not a Grid Engine job id such as 12345, or 12345.7 for a task.")
    job_id, _, task = native_id.partition(".")
    fields = next(iter(jobs.parse_details(cell.answered(["qstat", "-j", job_id])[0]["out"])), None)
    listed = [row for row in jobs.parse_rows(cell.list_jobs(fields["owner"])) if row.job_id == job_id] if fields else []
    rows = [row for row in listed if not task or int(task) in row.task_ids]
    if not (fields and rows):
        return _from_accounting(cell, target, native_id)
    row = max(rows, key=lambda each: (each.has_error, each.is_waiting))
    status = Status(f"{target}:{native_id}", row.name, target, "pending" if row.is_waiting else "running", native_id)
    if not row.is_waiting:
        hosts = tuple(dict.fromkeys(each.host for each in rows if each.host))
        return Inspection(status._replace(hosts=hosts, reason="it is suspended" if row.is_suspended else None), ())
    # These only check, and change nothing. The scheduler's own remarks are turned off on most sites.
    if_empty, as_it_is = (
        reply["out"] + reply["err"] for reply in cell.answered(*(["qalter", "-w", level, job_id] for level in "vp"))
    )
    finding = reasons.explain(row, fields, if_empty, as_it_is, sum(not each.is_waiting for each in listed))
    return Inspection(status, (finding,), asked_for(fields, *describe_site()) if describe_site else None)
