"""accelctl fetch"""

import argparse

from accelctl.cli.parser import add_json_flag
from accelctl.cli.progress import showing_progress
from accelctl.cli.terminal import print_json, printable, say, warn
from accelctl.jobs.client import Client
from accelctl.jobs.fetching import fetch, problems
from accelctl.jobs.watcher import watch


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a job (j12)")
    to = parser.add_argument("--to", metavar="DIR", help="default: the directory that the job was sent from")
    vars(to)["path_kind"] = "directory"
    parser.add_argument("--force", action="store_true", help="replace files here even if you have changed them")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    client = Client()
    reference = client.resolve(args.id)
    record = watch(client, [reference]).look()[reference.job].record
    with showing_progress() as progress:
        fetched = fetch(client, record, args.to, args.force, progress)
    if args.json:
        print_json(fetched._asdict())
    else:
        for path in fetched.paths:
            print(printable(path))
    if not record.job.outputs:
        say(f"{record.id} has no outputs: --output names them when a job is submitted")
    elif not record.final:
        warn(f"{record.id} has not ended, so its outputs may be incomplete")
    for problem in problems(record.id, fetched):
        warn(problem)
    return 1 if fetched.missing or fetched.refused else 0
