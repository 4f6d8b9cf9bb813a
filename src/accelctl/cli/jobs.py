"""accelctl jobs"""

import argparse

from accelctl.cli.parser import add_json_flag
from accelctl.cli.status_words import task_counts, time_run
from accelctl.cli.terminal import print_json, print_table, say, warn
from accelctl.jobs.client import Client
from accelctl.jobs.watcher import RECENT, list_jobs
from accelctl.model.status import Status


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-a", "--all", action="store_true", help=f"list every finished job, not the last {RECENT}")
    add_json_flag(parser)


def _row(status: Status) -> list[object]:
    note = task_counts(status) or status.reason or ",".join(status.hosts)
    return [
        status.id,
        status.native_id,
        status.name,
        status.target,
        status.state,
        status.exit_code,
        time_run(status),
        note,
    ]


def run(args: argparse.Namespace) -> int:
    found = list_jobs(Client(), args.all)
    if args.json:
        print_json([status._asdict() for status in found.statuses])
    elif found.statuses:
        print_table(
            ("ID", "NATIVE", "NAME", "TARGET", "STATE", "EXIT", "TIME", "NOTE"), list(map(_row, found.statuses))
        )
    else:
        say("there are no jobs. Start one with: accelctl run -- CMD")
    for problem in found.problems:
        warn(problem)
    if found.hidden:
        say(f"{found.hidden:,} older finished job(s) not shown; --all lists them")
    return 0
