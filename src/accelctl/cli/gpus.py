"""accelctl gpus"""

import argparse

from accelctl.cli.parser import add_json_flag
from accelctl.cli.terminal import print_json, print_table, say, warn
from accelctl.jobs.client import Client
from accelctl.jobs.gpu_counts import GpuCount, list_gpus
from accelctl.model.hostlist import fold


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--on", metavar="T[,T]", help="default: the default target and every configured one")
    add_json_flag(parser)


def _row(count: GpuCount) -> list[object]:
    memory = f"{count.memory_gb:g}G" if count.memory_gb else "?"
    free, total = ("?", "?") if count.total is None else (count.free, count.total)
    return [count.target, count.model, memory, free, total, ", ".join(count.labels), fold(count.hosts)]


def run(args: argparse.Namespace) -> int:
    counts, problems = list_gpus(Client(may_prompt=True), args.on)
    if args.json:
        print_json([count._asdict() for count in counts])
    elif counts:
        print_table(("TARGET", "MODEL", "MEMORY", "FREE", "TOTAL", "CALLED", "HOSTS"), list(map(_row, counts)))
    else:
        say("no GPUs were found")
    for problem in problems:
        warn(problem)
    return 0
