"""accelctl gres undo"""

import argparse
from contextlib import closing

from accelctl.cli.gres import changing
from accelctl.cli.progress import showing_progress
from accelctl.cli.terminal import print_json, say, warn
from accelctl.gres.admin import undoing
from accelctl.gres.admin.access import Admin, find_controller
from accelctl.gres.admin.backups import Shelf
from accelctl.gres.admin.rollout import Reload, Rollout
from accelctl.model.errors import Error
from accelctl.settings import config


def run(args: argparse.Namespace) -> int:
    settings, patience = config.load(), changing.patience_of(args)
    shelf = Shelf(settings.state_dir)
    if not shelf.latest(None, None):
        raise Error(f"there is no apply to undo. The backups of this user's applies are kept in {shelf.folder}.")
    with (
        showing_progress() as progress,
        closing(Admin(settings, *find_controller(settings, args.config), progress)) as admin,
    ):
        admin.lock()
        if not (last := shelf.latest(admin.name, admin.config)):
            raise Error(f"there is no apply to undo for {admin.name}:{admin.config}. --config names another cluster.")
        path, backup = last[0], undoing.without_hosts(last[1], changing.hosts_of(args.skip) - {admin.name})
        plan = undoing.plan_undo(admin, backup, args.force)
        result = {**changing.result_of(plan.findings), "backup": path, **changing.show(args, backup, plan.changes)}
        changing.review(plan.findings, args.allow)
        if not args.dry_run:
            changing.agree(args, f"Undo the apply of {backup.created}?")
            rollout = Rollout(admin, path, last[1], patience)
            try:
                rollout.undo(backup, plan.digests, Reload(plan.slurm, args.allow))
            finally:
                for note in rollout.notes:
                    warn(note)
            result.update(changed=True, notes=rollout.notes)
            say(f"the cluster is as it was before {backup.created}")
    if args.json:
        print_json(result)
    return 0
