"""What a client needs done on a Grid Engine login node, each in one call."""

import os
import re
from contextlib import suppress
from typing import Dict, List, Optional

from ...probe import facts
from ...store import rundir
from ...system import commands, files
from ...system.files import Json
from ...task import allocation
from .. import seen_gpus

Changes = Dict[str, Optional[str]]

#: The rest of what qconf says of each queue instance and host would make a large site's answer megabytes long.
_WANTED = re.compile(
    r"(?m)^(?:qname|hostname|qtype|pe_list|slots|subordinate_list|complex_values|x?projects|x?user_lists|"
    r"[hs]_(?:rt|vmem|data|rss)|pe_name|allocation_rule)\s.*\n"
)
#: These describe the place where a job was submitted, and Grid Engine or the runner sets them anew.
_NOT_CARRIED = re.compile(
    r"SGE_.*|SLURM_(?!CONF).*|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|PE(_HOSTFILE)?|QUEUE|REQ(UEST|NAME)|RESTARTED|"
    r"ARC|ENVIRONMENT|HOSTNAME|TMP(DIR)?|CUDA_VISIBLE_DEVICES|" + allocation.VARIABLE
)


def cell_file(changes: Changes, name: str) -> str:
    path = os.path.join(changes["SGE_ROOT"] or "", changes["SGE_CELL"] or "default", "common", name)
    try:
        return (files.read_bytes(path) or b"").decode("utf-8", "replace").strip()
    except OSError:
        return ""


def _each(option: str, names: List[str]) -> List[str]:
    return [word for name in names for word in (option, name)]


def _default_options(changes: Changes) -> str:
    """The site's sge_request, and then the user's."""
    own = b""
    with suppress(OSError):
        own = files.read_bytes(os.path.expanduser("~/.sge_request")) or b""
    return cell_file(changes, "sge_request") + "\n-hard\n" + own.decode("utf-8", "replace")


def read(timeout: float, changes: Changes, root: str, queue: Optional[str]) -> Json:
    """The `replies` by subject, with the user's `identity`. With a `queue`, they say which instances it means."""
    replies: Json = {}

    def ask(**calls: List[str]) -> None:
        calls = {subject: call for subject, call in calls.items() if len(call) > 1}
        replies.update(zip(calls, commands.run_all(list(calls.values()), timeout, changes)))
        for subject in calls:
            replies[subject]["out"] = re.sub(r" *\\\n\s*", " ", replies[subject]["out"])

    def names(subject: str) -> List[str]:
        return list(replies[subject]["out"].split()) if replies[subject]["code"] == 0 else []

    me = facts.identity()
    ask(
        complexes=["qconf", "-sc"],
        config=["qconf", "-sconf"],
        queues=["qconf", "-sq", "*@*"],
        host_names=["qconf", "-sel"],
        parallel_names=["qconf", "-spl"],
        projects=["qconf", "-sprjl"],
        quotas=["qconf", "-srqsl"],
        user=["qconf", "-suser", me["user"]],
        allowed=["qselect", "-U", me["user"]],
        selected=["qselect", "-q", queue] if queue else [],
    )
    if replies["complexes"]["code"] == 0:
        rows = [line.split() for line in replies["complexes"]["out"].splitlines() if not line.startswith("#")]
        shown = [row[0] for row in rows if len(row) > 5 and (row[5] != "NO" or "STRING" in row[2] or "gpu" in row[0])]
        ask(
            hosts=["qconf", *_each("-se", ["global", *names("host_names")])],
            parallel=["qconf", *_each("-sp", names("parallel_names"))],
            load=["qstat", "-xml", "-f", "-q", "*", "-u", "$user", "-s", "s", "-F", ",".join([*shown, "mem_total"])],
        )
        lists = re.findall(r"(?m)^x?user_lists +(.*)", replies.get("parallel", {}).get("out", ""))
        ask(lists=["qconf", *_each("-su", sorted(set(" ".join(lists).replace(",", " ").split()) - {"NONE"}))])
    for subject in {"queues", "hosts", "parallel"}.intersection(replies):
        replies[subject]["out"] = "".join(_WANTED.findall(replies[subject]["out"]))
    cluster = cell_file(changes, "cluster_name")
    texts = {"sge_request": _default_options(changes), "cluster_name": cluster}
    return dict(texts, replies=replies, identity=me, seen_gpus=seen_gpus.read(root, cluster))


def carry_environment(run_dir: str) -> None:
    """Stores this environment for the job. `qsub -V` would show it to every user, and break values with newlines."""
    path = run_dir + "/environment.json"
    stored, spec = files.read_json(path), rundir.read_spec(run_dir)
    inherited = os.environ.items() if spec["gridengine"]["inherits_env"] else ()
    own = {name: value for name, value in inherited if not _NOT_CARRIED.fullmatch(name)}
    own["SGE_O_WORKDIR"] = spec["workdir"]
    files.write_json(path, dict(stored, values=dict(own, **stored["values"])))
