"""One node's share of a task that runs on several. The supervisor on the first node has the last word."""

import os
import signal
import socket
import subprocess
import sys
from typing import Dict, Optional

from . import allocation, batch, exits, files, launch, processes, rundir, signals
from .files import Json
from .usage import Sampler

_POLL = 0.2


def rendezvous(run_dir: str, spec: Json, master: str) -> Dict[str, str]:
    """Called on the first node, whose port must be free."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    given = files.read_json(run_dir + "/environment.json") or {"values": {}}
    return {
        "ACCELCTL_NUM_NODES": str(spec["nodes"]),
        "MASTER_ADDR": given["values"].get("MASTER_ADDR", master),
        "MASTER_PORT": given["values"].get("MASTER_PORT", str(port)),
    }


def first_failure(run_dir: str, task: int, attempt: int) -> Optional[Json]:
    failure: Optional[Json] = files.read_json(_failure_file(run_dir, task, attempt))
    return failure


def _failure_file(run_dir: str, task: int, attempt: int) -> str:
    return rundir.task_file(run_dir, task, f"failure-{attempt}")


def _run(run_dir: str, spec: Json, task: int, rank: int, alarm: signals.Alarm) -> Json:
    note = rundir.task_file(run_dir, task, f"step-{rank}")
    command = launch.prepared(run_dir, spec, launch.own_command(spec, task), note)
    inbox = signals.Inbox((signal.SIGCHLD, *signals.STOPPING, *signals.FORWARDED))
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        code, reason = exits.explain_spawn_error(command[0], error)
        print("accelctl: " + reason, file=sys.stderr)
        return {"exit_code": code, "reason": reason}
    sampler = Sampler(rundir.usage_file(run_dir, task, rank), None) if spec["gpu_count"] else None
    while child.poll() is None:
        for number in set(inbox.wait(_POLL)) - {signal.SIGCHLD}:
            processes.signal_group(child.pid, number)
        alarm.ring_if_due(child.pid)
    if sampler is not None:
        sampler.finish()
    return exits.ending(child.returncode, launch.preparation_failure(spec, note))


def run_share(run_dir: str) -> int:
    spec = rundir.read_spec(run_dir)
    task, attempt = int(os.environ["ACCELCTL_TASK_ID"]), int(os.environ["ACCELCTL_ATTEMPT"])
    rank, host = int(os.environ["SLURM_NODEID"]), os.environ["SLURMD_NODENAME"]
    os.environ["ACCELCTL_NODE_RANK"] = str(rank)
    # torchrun reads its options from these.
    os.environ.setdefault("PET_NODE_RANK", str(rank))
    for option, ours in (("NNODES", "ACCELCTL_NUM_NODES"), ("MASTER_ADDR",) * 2, ("MASTER_PORT",) * 2):
        os.environ.setdefault("PET_" + option, os.environ[ours])
    os.environ.pop(allocation.VARIABLE, None)  # it describes the first node
    refusal = batch.wrong_gpus(run_dir, spec, host)
    alarm = signals.Alarm(spec["warning"])
    refused: Json = {"exit_code": rundir.NEVER_RAN, "reason": refusal}
    ended = refused if refusal else _run(run_dir, spec, task, rank, alarm)
    if ended["exit_code"]:
        failure = dict(ended, reason="on {} (rank {}), {}".format(host, rank, ended["reason"]))
        files.write_json(_failure_file(run_dir, task, attempt), failure, replace=False)
    # After the warning, another node may be saving a checkpoint, and srun would kill it on our failure.
    return 0 if alarm.is_due() else int(ended["exit_code"])
