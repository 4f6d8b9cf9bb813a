"""accelctl cloud"""

import argparse
from collections.abc import Callable

from accelctl.backends.registry import open_cloud
from accelctl.cli.machines.showing import format_age
from accelctl.cli.parser import add_command, add_json_flag, verbs_under
from accelctl.cli.progress import showing_progress
from accelctl.cli.terminal import confirm, print_json, print_table, printable, say, warn
from accelctl.jobs.client import Client
from accelctl.machines import inventory, setup, sweep
from accelctl.model.units import format_money


def configure(parser: argparse.ArgumentParser) -> None:
    verbs = verbs_under(parser)

    def verb(name: str, summary: str, act: Callable[[Client, argparse.Namespace], int]) -> argparse.ArgumentParser:
        made = add_command(verbs, name, summary)
        made.set_defaults(act=act)
        made.add_argument("--on", metavar="TARGET", help="a Google Cloud target (default: your default one, else gcp)")
        if act is not _list:
            made.add_argument("--dry-run", action="store_true", help="say what would be done, and change nothing")
        add_json_flag(made)
        return made

    add = verb("setup", "check the project, and create the bucket and accounts that jobs need", _setup).add_argument
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--read", metavar="gs://BUCKET", action="append", default=[], help="let jobs read this bucket, for --input")
    add("--service-account", metavar="EMAIL", help="prepare this account of yours to run jobs")
    verb("list", "list everything of ours in every zone, with its age and cost so far", _list)
    verb("sweep", "remove your dead and overdue job resources", _sweep)


def _shown(steps: list[setup.Step]) -> list[dict[str, str]]:
    return [{"what": step.what, "command": step.command} for step in steps]


def _setup(client: Client, args: argparse.Namespace) -> int:
    backend = open_cloud(args.on, client.settings)
    steps = setup.survey(backend, args.service_account, args.read)
    missing, unseen = ([step for step in steps if step.is_missing == wanted] for wanted in (True, False))
    outcome = setup.Outcome([], [])
    if missing:
        say("\n  ".join([f"for jobs, {backend.project.id} needs this:", *(step.what for step in missing)]))
    if missing and not args.dry_run:
        if not args.yes:
            confirm("Go ahead?", "--yes")
        with showing_progress() as progress:
            progress("setting up", 0, None)
            outcome = setup.carry_out(backend.google, steps)
    left = missing if args.dry_run else outcome.for_admin
    if args.json:
        names = {key: getattr(backend.project, key) for key in ("bucket", "job_account", "watcher_account")}
        names = {"project": backend.project.id, **names}
        print_json({**names, "done": _shown(outcome.done), "left": _shown(left), "unchecked": _shown(unseen)})
    elif left:
        if not args.dry_run:
            say("you lack the right to do all of it. Ask an admin of the project to run this:")
        print(printable("\n".join(step.command for step in steps if step in left or step in unseen)))
    else:
        if unseen:
            warn(f"you may not see whether {len(unseen)} of the settings are in place; --json lists them")
        print(f"{backend.project.id} is ready for jobs. Their files go to gs://{backend.project.bucket}.")
        if outcome.done:
            say("Google can take a few minutes to honour new rights")
    return int(bool(outcome.for_admin))


def _list(client: Client, args: argparse.Namespace) -> int:
    found = inventory.take(client, open_cloud(args.on, client.settings))
    for problem in found.problems:
        warn(problem)
    if args.json:
        print_json([item._asdict() for item in found.items])
    elif found.items:
        rows = [
            [
                *(item.kind, item.name, item.job, item.place, item.hardware, item.state),
                format_age(item.created),
                format_money(item.hourly_cost) if item.kind in ("vm", "tpu") else None,
                None if item.kind == "queued" else format_money(item.cost),
            ]
            for item in found.items
        ]
        print_table(("KIND", "NAME", "JOB", "PLACE", "HARDWARE", "STATE", "AGE", "AN HOUR", "SO FAR"), rows)
    else:
        say("there is nothing of ours in the project")
    return int(bool(found.problems))


def _sweep(client: Client, args: argparse.Namespace) -> int:
    with showing_progress() as progress:
        swept = sweep.sweep(client, open_cloud(args.on, client.settings), args.dry_run, progress)
    for problem in swept.problems:
        warn(problem)
    if args.json:
        print_json({"removed": [each._asdict() for each in swept.removed], "problems": swept.problems})
    else:
        verb = "Would remove" if args.dry_run else "Removed"
        lines = [f"{verb} {each.kind} {each.name} in {each.place}: {each.reason}" for each in swept.removed]
        print(printable("\n".join(lines)) or "Nothing to remove")
    return int(bool(swept.problems))


def run(args: argparse.Namespace) -> int:
    code: int = args.act(Client(), args)
    return code
