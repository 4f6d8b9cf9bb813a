"""accelctl wait"""

import argparse

from accelctl.cli import outcome
from accelctl.cli.parser import add_duration, add_json_flag
from accelctl.cli.terminal import print_json, say
from accelctl.jobs.session import Events, Session
from accelctl.model.status import exit_code_of

#: As timeout(1) does.
_STILL_GOING = 124


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="+", help="the exit code is that of the first that did not succeed")
    add_duration(parser, "--timeout", help=f"give up after this long, with code {_STILL_GOING}")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    session = Session()
    references = [session.resolve(each) for each in args.ids]
    statuses = session.follow(references, Events(tell=say), args.timeout)
    are_home = True
    for reference, status in zip(references, statuses, strict=True):
        outcome.report_end(status)
        if status.finished and reference.task is None:
            are_home &= outcome.bring_home(session, reference.job)
    if args.json:
        print_json([status._asdict() for status in statuses])
    if not all(status.finished for status in statuses):
        return _STILL_GOING
    return next(filter(None, map(exit_code_of, statuses)), int(not are_home))
