"""Calls Slurm's programs."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from accelctl.backends.replies import PATIENCE, Reply, complaint
from accelctl.backends.slurm import variables
from accelctl.model.errors import BadInput, Unreachable
from accelctl.placement.slurm_nodes import hidden_nodes
from accelctl.placement.slurm_site import Site
from accelctl.runner import commands, slurm_site
from accelctl.slurm_syntax import queue, site
from accelctl.slurm_syntax.accounting import parse_accounting, with_database
from accelctl.transport.host import Host

_HIDDEN = "Access/permission denied"
_NO_SUCH_CLUSTER = re.compile(r"No cluster .* known by database|invalid entry for|can't be reached now")
_NO_REPLY = re.compile(
    r"(?i)timed out|zero bytes|connection|contact slurm|communication|message (send|receive|length)|unexpected m|"
    r"socket error|endpoint|broken pipe|temporarily|standby|try again|please retry|protocol|header lengths"
)


class Cluster(NamedTuple):
    """Which cluster the commands are for."""

    #: SLURM_CONF.
    config: str | None
    #: As --clusters names it. None is the login node's own.
    name: str | None = None


def was_refused(reply: Reply) -> bool:
    """Otherwise the controller may have queued the job, or may take it a moment later."""
    # What comes before sbatch's own verdict is from the site's plugins, which may say anything.
    verdict = re.split("Batch job submission failed:|allocation failure:", reply["err"])[-1]
    return reply["code"] in (1, 127, 255) and bool(verdict.strip()) and not _NO_REPLY.search(verdict)


def _output(reply: Reply, may_be_hidden: bool = False) -> str:
    if reply["code"] == commands.NOT_FOUND:
        raise Unreachable(f"Slurm's commands are not on PATH ({complaint(reply)}). Load them, or use --on local.")
    if reply["code"] != 0 and _NO_SUCH_CLUSTER.search(reply["err"]) and not _NO_REPLY.search(reply["err"]):
        raise BadInput(f"Slurm cannot use that cluster ({complaint(reply)}). `sacctmgr show clusters` lists them.")
    if reply["code"] != 0 and not (may_be_hidden and _HIDDEN in reply["err"]):
        raise Unreachable(f"Slurm does not answer ({complaint(reply)}). `scontrol ping` says when it is back.")
    return str(reply["out"])


class Commands:
    def __init__(self, host: Host, cluster: Cluster) -> None:
        self._host = host
        inherited = host.facts["variables"]
        #: The changes to the environment for every command but sbatch and srun.
        self.changes = {
            **variables.for_queries(inherited),
            "SLURM_CONF": cluster.config,
            "SLURM_CLUSTERS": cluster.name,
        }
        self._for_submitting = {**variables.for_submitting(inherited), "SLURM_CONF": cluster.config}

    def submitting_changes(self, secrets: Sequence[str]) -> dict[str, str | None]:
        """The changes to the environment for sbatch or srun. Slurm keeps a job's, so it must not see the `secrets`."""
        return {**self._for_submitting, **dict.fromkeys(secrets)}

    def attempt(self, call: list[str]) -> Reply:
        return self._host.call(commands.run_all, [call], PATIENCE, self.changes)[0]

    def submit(self, call: Sequence[str], secrets: Sequence[str], looks: bool = False, cancels: bool = False) -> Reply:
        """Runs sbatch or srun. If it `looks`, the reply says what the site made of the job, which it then `cancels`."""
        changes = self.submitting_changes(secrets)
        if looks:
            return self._host.call(slurm_site.submit, list(call), PATIENCE, changes, self.changes, cancels)
        return self._host.call(commands.run_all, [list(call)], PATIENCE, changes)[0]

    def withdraw(self, job_id: str) -> bool:
        """Cancels a waiting job. Returns whether it is sure never to have run."""
        return self._host.call(slurm_site.withdraw, job_id, PATIENCE, self.changes)

    def ask(self, *calls: list[str]) -> list[str]:
        """The output of queries that run side by side."""
        # Without this, squeue cuts a long list of array indexes short.
        replies = self._host.call(commands.run_all, list(calls), PATIENCE, {**self.changes, "SLURM_BITSTR_LEN": "0"})
        return [
            _output(reply, may_be_hidden=call == slurm_site.NODES) for call, reply in zip(calls, replies, strict=True)
        ]

    def list_jobs(self) -> list[queue.Row]:
        return queue.parse_rows(self.ask(queue.QUERY)[0])

    def read_site(self, reservation: str | None, databases: dict[str, Any]) -> tuple[Site, list[str] | None]:
        """Also gives what the database said, unless that is already in `databases` under the cluster's name."""
        found = self._host.call(slurm_site.read, PATIENCE, self.changes, self._host.root, reservation, list(databases))
        config, me = site.parse_config(_output(found["config"])), found["identity"]
        nodes_text, partitions_text = (_output(found[each], may_be_hidden=True) for each in ("nodes", "partitions"))
        partitions = site.parse_partitions(partitions_text)
        accounting = parse_accounting(found.get("accounting", ""), me["user"])
        if database := found.get("database") or databases.get(config.cluster):
            accounting = with_database(accounting, *database)
        read = Site(
            nodes=site.parse_nodes(nodes_text) or hidden_nodes(partitions),
            partitions=partitions,
            config=config,
            accounting=accounting,
            groups=tuple(me["groups"]),
            is_root=me["is_root"],
            host=self._host.facts["host"],
            arch=self._host.facts["arch"],
            seen_gpus=found["seen_gpus"],
            reservation=site.parse_reservation(found["reservation"]["out"]) if reservation else None,
            hides_partitions=_HIDDEN in found["partitions"]["err"],
        )
        return read, found.get("database")
