"""accelctl stack clean"""

import argparse

from accelctl.backends.base import host_of
from accelctl.cli.parser import duration_of
from accelctl.cli.terminal import print_json, printable, say
from accelctl.jobs.client import Client
from accelctl.runner.environments import cleaning


def run(args: argparse.Namespace) -> int:
    seconds = duration_of(args.older_than, "--older-than")
    host = host_of(Client(may_prompt=True).open_one(args.on or "local"))
    cleaned = host.call(cleaning.clean, host.root, seconds, args.dry_run)
    if args.json:
        print_json(cleaned)
        return 0
    print(f"{'Would remove' if args.dry_run else 'Removed'} {len(cleaned['removed']):,} environment(s)")
    print("".join(f"  {printable(prefix)}\n" for prefix in cleaned["removed"]), end="")
    for prefix, reason in cleaned["kept"].items():
        say(f"kept {prefix}: {reason}")
    return 0
