"""What a client needs done on a Slurm login node, each in one call."""

import re
from typing import Dict, List, Optional

from ...probe import facts
from ...system import commands
from ...system.files import Json
from .. import seen_gpus

Changes = Dict[str, Optional[str]]

NODES = ["scontrol", "-a", "-d", "-o", "show", "node"]
CONFIG = ["scontrol", "show", "config"]
_PARTITIONS = ["scontrol", "-a", "-o", "show", "partition"]
_QOS = ["sacctmgr", "-nP", "show", "qos", "format=Name,Flags,Preempt,UsageFactor,MaxTRESPU,MaxTRESPA,MaxJobsPU"]
_DATABASE_PATIENCE = 5


def _accounting(timeout: float, changes: Changes, user: str, cluster: str, asks_database: bool) -> Json:
    """A site may keep any of this to itself. Slurm then has the last word when the job is submitted."""
    query = ["scontrol", "-o", "show", "assoc_mgr", "users=" + user, "flags=users,assoc,qos"]
    found: Json = {"accounting": commands.run_all([query], timeout, changes)[0]["out"]}
    if asks_database:
        own = ["sacctmgr", "-nP", "show", "assoc", "user=" + user, "cluster=" + cluster]
        queries = [[*own, "format=Account,Partition,QOS,DefaultQOS"], _QOS]
        found["database"] = [reply["out"] for reply in commands.run_all(queries, _DATABASE_PATIENCE, changes)]
    return found


def read(timeout: float, changes: Changes, root: str, reservation: Optional[str], known: List[str]) -> Json:
    """Describes the cluster. Its database is slow, so it is not asked if the cluster is among those `known`."""
    calls = [NODES, _PARTITIONS, CONFIG]
    if reservation:
        calls.append(["scontrol", "-o", "show", "reservation", reservation])
    found: Json = dict(zip(("nodes", "partitions", "config", "reservation"), commands.run_all(calls, timeout, changes)))
    config = dict(re.findall(r"(?m)^(\w+) *= *(\S+)", found["config"]["out"]))
    me, cluster = facts.identity(), config.get("ClusterName", "")
    if "slurmdbd" in config.get("AccountingStorageType", ""):
        found.update(_accounting(timeout, changes, me["user"], cluster, cluster not in known))
    return dict(found, identity=me, seen_gpus=seen_gpus.read(root, cluster))


def job_id_in(printed: str) -> Optional[str]:
    """Reads the output of `sbatch --parsable`."""
    found = re.search(r"(?m)^([0-9]+)(;\S+)?$", printed)
    return found.group(1) if found else None


def _listed(job_id: str, fields: str, timeout: float, changes: Changes) -> List[List[str]]:
    query = ["squeue", "--noheader", "--states=all", "--jobs=" + job_id, "--format=" + fields]
    rows = [line.split("|") for line in commands.run_all([query], timeout, changes)[0]["out"].splitlines()]
    return [row for row in rows if len(row) == fields.count("|") + 1]


def submit(call: List[str], timeout: float, changes: Changes, for_queries: Changes, then_cancel: bool) -> Json:
    """Runs sbatch, and adds to its reply what the site made of the job.

    That is `given`: the job's partitions, account, QOS, time limit, and whether it may share its nodes.
    """
    reply = commands.run_all([call], timeout, changes)[0]
    job_id = job_id_in(reply["out"])
    if job_id:
        try:
            reply["given"] = next(iter(_listed(job_id, "%P|%a|%q|%l|%h", timeout, for_queries)), None)
        finally:
            if then_cancel:
                commands.run_all([["scancel", job_id]], timeout, for_queries)
    return reply


def withdraw(job_id: str, timeout: float, changes: Changes) -> bool:
    """Cancels a job that has not started. Returns whether it is sure that none of the job has run, or will."""
    if any(row != ["PENDING", ""] for row in _listed(job_id, "%T|%N", timeout, changes)):
        return False
    commands.run_all([["scancel", "--state=PENDING", job_id]], timeout, changes)
    rows = _listed(job_id, "%T|%N", timeout, changes)
    return bool(rows) and all(row == ["CANCELLED", ""] for row in rows)
