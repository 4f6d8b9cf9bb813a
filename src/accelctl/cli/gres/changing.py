"""What apply and undo have in common: showing a change, and asking about it."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from accelctl.cli.findings import print_findings
from accelctl.cli.parser import duration_of
from accelctl.cli.terminal import confirm, printable, say
from accelctl.gres.admin import discovery
from accelctl.gres.admin.backups import Backup, Change
from accelctl.gres.admin.planning import diff_of
from accelctl.gres.admin.rollout import Patience
from accelctl.gres.rules.report import nodes
from accelctl.model.errors import Error
from accelctl.model.finding import Finding


def patience_of(args: argparse.Namespace) -> Patience:
    given = {"--timeout": args.timeout, "--register-timeout": args.register_timeout}
    return Patience(*(0 if text in ("0", "0s") else duration_of(text, flag) for flag, text in given.items()))


def hosts_of(text: str | None) -> set[str]:
    return set() if text is None else set(discovery.node_names(text))


def _steps(backup: Backup, changes: Sequence[Change]) -> list[str]:
    impact = backup.impact
    if backup.phase in ("draining", "undone") and not changes:
        return [f"resume {nodes(backup.drained)}"] if backup.drained else []
    steps = {
        "drain {}": impact.changed,
        "wait until no job holds a GPU on {}": impact.emptied,
        "write the files on {}": [change.host for change in changes if not change.is_shared],
        "restart slurmctld on {}": backup.controllers if impact.restarts_controller else [],
        "restart slurmd on {}": impact.restarted,
        "run scontrol reconfigure": backup.controllers if backup.reconfigures else [],
        "verify that {} register, and resume those that were drained for this": impact.changed,
    }
    return [step.format(nodes(names)) for step, names in steps.items() if names]


def result_of(findings: Sequence[Finding], notes: Sequence[str] = ()) -> dict[str, Any]:
    """What --json prints if nothing is changed. Apply, its patch and undo all have these keys."""
    listed = [each._asdict() for each in findings]
    return {"changed": False, "diff": "", "steps": [], "findings": listed, "notes": list(notes), "backup": None}


def show(args: argparse.Namespace, backup: Backup, changes: Sequence[Change]) -> dict[str, Any]:
    """Returns the same for --json, under which the diff goes to stderr."""
    diff, steps = diff_of(changes, os.path.dirname(backup.config), with_hosts=True), _steps(backup, changes)
    print(printable(diff.replace("\r\n", "\n")), end="", file=sys.stderr if args.json else sys.stdout, flush=True)
    if steps:
        say("the steps:" + "".join(f"\n  {number}. {step}" for number, step in enumerate(steps, 1)))
    return {"diff": diff, "steps": steps}


def review(findings: Sequence[Finding], allowed: Sequence[str]) -> None:
    with redirect_stdout(sys.stderr):
        print_findings([each for each in findings if each.severity != "info"], as_json=False)
    if codes := sorted({each.code for each in findings if each.severity == "error"} - set(allowed)):
        raise Error(f"nothing was changed, because of the errors above. Fix them, or add --allow {codes[0]}.")


def agree(args: argparse.Namespace, question: str) -> None:
    if not args.yes:
        confirm(question, "--yes")
    # From here on, a closed terminal or a kill is taken like Ctrl-C, so that the cluster is put back.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
