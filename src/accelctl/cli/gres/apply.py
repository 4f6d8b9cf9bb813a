"""accelctl gres apply"""

import argparse
import os
import sys
from contextlib import closing
from typing import Any

from accelctl.cli.gres import changing
from accelctl.cli.progress import showing_progress
from accelctl.cli.terminal import print_json, say, warn
from accelctl.gres.admin import generating, planning, sites
from accelctl.gres.admin.access import Admin, find_controller
from accelctl.gres.admin.backups import Shelf
from accelctl.gres.admin.planning import Plan, Request
from accelctl.gres.admin.rollout import Reload, Rollout, refuse_if_changed
from accelctl.model.errors import BadInput, Error
from accelctl.settings import config
from accelctl.settings.config import Settings


def _review(plan: Plan, allowed: list[str]) -> None:
    """Line numbers are those of the files as they would be."""
    for note in plan.notes:
        warn(note)
    changing.review(plan.findings, allowed)


def _patch(args: argparse.Namespace, settings: Settings, request: Request) -> int:
    plan = planning.plan_patch(settings, request, args.config, args.slurm_version)
    diff = planning.diff_of(plan.changes, os.path.dirname(sites.find_config(args.config)), with_hosts=False)
    if args.json:
        print_json({**changing.result_of(plan.findings, plan.notes), "diff": diff})
    else:
        sys.stdout.buffer.write(os.fsencode(diff))
        sys.stdout.flush()
    _review(plan, args.allow)
    return 0


def _apply(args: argparse.Namespace, admin: Admin, request: Request) -> dict[str, Any]:
    patience, shelf = changing.patience_of(args), Shelf(admin.settings.state_dir)
    admin.lock()
    if (last := shelf.latest(admin.name, admin.config)) and last[1].is_unfinished:
        raise Error(f"the apply of {last[1].created} was interrupted. Run `accelctl gres undo` first.")
    plan = planning.plan_apply(admin, request)
    assert plan.backup
    assert plan.slurm
    result = changing.result_of(plan.findings, plan.notes)
    if not plan.changes:
        say("nothing to change, as the files already say this. `accelctl gres check --live` shows what is in effect")
        return result
    result.update(changing.show(args, plan.backup, plan.changes))
    _review(plan, args.allow)
    if args.dry_run:
        return result
    changing.agree(args, "Apply this?")
    refuse_if_changed(admin, plan.digests)
    path = shelf.add(plan.backup)
    rollout = Rollout(admin, path, plan.backup, patience)
    try:
        rollout.apply(plan.digests, plan.configs, Reload(plan.slurm, args.allow))
    finally:
        for note in rollout.notes:
            warn(note)
    say(f"applied, and every node has registered its GPUs. `accelctl gres undo` goes back; the backup is {path}")
    return {**result, "changed": True, "backup": path, "notes": [*plan.notes, *rollout.notes]}


def run(args: argparse.Namespace) -> int:
    settings = config.load()
    only = None if args.nodes is None else changing.hosts_of(args.nodes)
    request = Request(args.folder or generating.DEFAULT_FOLDER, only, changing.hosts_of(args.skip))
    if not os.path.exists(request.folder):
        raise BadInput(f"there is no {request.folder}. `accelctl gres generate` writes the folder to apply.")
    if args.patch:
        return _patch(args, settings, request)
    if args.slurm_version is not None:
        raise BadInput("--slurm-version goes with --patch. An apply asks the controller for its version.")
    with (
        showing_progress() as progress,
        closing(Admin(settings, *find_controller(settings, args.config), progress)) as admin,
    ):
        result = _apply(args, admin, request)
    if args.json:
        print_json(result)
    return 0
