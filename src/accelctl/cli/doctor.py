"""accelctl doctor"""

import argparse

from accelctl.cli.findings import print_findings
from accelctl.cli.parser import add_json_flag
from accelctl.cli.progress import showing_progress
from accelctl.cli.stack.flags import add_file_flag, add_node_flags, node_options
from accelctl.cli.terminal import say
from accelctl.model.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--on", metavar="TARGET", help="inspect that host, or a compute node of that cluster")
    add_file_flag(
        parser, "--python", metavar="PATH", help="the Python or environment to inspect (default: the one on PATH)"
    )
    add_file_flag(parser, "--log", help="diagnose the error messages in this file; - reads the standard input")
    add_file_flag(parser, "--save", help="also write a snapshot of the machine, free of secrets, for a bug report")
    add_file_flag(parser, "--from", dest="snapshot", help="diagnose a saved snapshot in place of a machine")
    add_json_flag(parser)
    add_node_flags(parser)


def run(args: argparse.Namespace) -> int:
    from accelctl.doctor import examining

    names_machine = args.on or args.python or any(node_options(args).values())
    if args.snapshot and names_machine:
        raise BadInput("--from stands in for a machine, so it takes no --on or --python.")
    log = None if args.log is None else examining.read_log(args.log)
    stored = None
    if args.snapshot:
        stored = examining.load(args.snapshot) or {}
    elif log is None or names_machine or args.save:
        with showing_progress() as progress:
            stored = examining.take(args.on, args.python, node_options(args), progress)
    findings = examining.judge(stored, log, None if args.log == "-" else args.log, args.snapshot or "the snapshot")
    if args.save:
        examining.save(stored, args.save)
        say(f"the snapshot is in {args.save}; `accelctl doctor --from` reads it")
    code = print_findings(findings, args.json)
    if not args.json and stored is not None and all(finding.severity == "info" for finding in findings):
        print("No fault was found.")
    return code
