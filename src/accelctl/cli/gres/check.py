"""accelctl gres check"""

import argparse

from accelctl.cli.findings import print_findings
from accelctl.cli.gres.discover import say_unknowns
from accelctl.cli.progress import showing_progress
from accelctl.cli.terminal import say
from accelctl.gres.admin.checking import check_site
from accelctl.settings import config


def run(args: argparse.Namespace) -> int:
    with showing_progress() as progress:
        checked = check_site(config.load(), args.directory, args.slurm_version, args.inventory, args.live, progress)
    totals, version = checked.gpu_totals, str(checked.version)
    code = print_findings(checked.findings, args.json, slurm_version=version, gpu_totals=totals)
    say_unknowns(checked.unknowns)
    errors, warnings = (sum(each.severity == kind for each in checked.findings) for kind in ("error", "warning"))
    declared = ", ".join(f"{number:,} {kind}" for kind, number in totals.items()) or "none"
    say(f"{errors:,} error(s) and {warnings:,} warning(s) for Slurm {version}. GPUs declared: {declared}")
    return code
