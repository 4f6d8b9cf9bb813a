"""accelctl stack verify"""

import argparse
from collections.abc import Sequence

from accelctl.cli.findings import print_findings
from accelctl.cli.parser import duration_of
from accelctl.cli.progress import showing_progress
from accelctl.cli.stack.flags import node_options
from accelctl.cli.terminal import print_table, printable
from accelctl.doctor import verifying
from accelctl.doctor.trials import DeviceResult
from accelctl.doctor.verifying import Check
from accelctl.environments.wanted import parse_stack_request
from accelctl.jobs.session import Session


def _row(result: DeviceResult) -> list[object]:
    product = " / ".join(" ".join(f"{value:g}" for value in row) for row in result.product)
    peak = result.catalogue_tflops and f"{result.catalogue_tflops:g}"
    identity = [f"{result.framework} {result.version}", result.device, result.model]
    return [*identity, product, "ok" if result.ok else "WRONG", f"{result.tflops:.3g} ({result.precision})", peak]


def print_devices(devices: Sequence[DeviceResult]) -> None:
    if devices:
        print_table(
            ("FRAMEWORK", "DEVICE", "MODEL", "PRODUCT", "RESULTS", "TFLOP/S", "CATALOGUE"), list(map(_row, devices))
        )


def run(args: argparse.Namespace) -> int:
    seconds = duration_of(args.timeout, "--timeout")
    check = Check(args.python, args.framework and parse_stack_request(args.framework).framework, args.cpu, seconds)
    session = Session(may_prompt=True)
    with showing_progress() as progress:
        done = verifying.on_target(session, session.open_one(args.on or "local"), check, node_options(args), progress)
    if not args.json:
        print_devices(done.devices)
    devices = [each._asdict() for each in done.devices]
    code = print_findings(
        done.findings, args.json, ok=done.ok, host=done.seen.host, python=done.seen.python, devices=devices
    )
    if done.ok and not args.json:
        print(printable(f"Verified {done.seen.python} on {done.seen.host}."))
    return code
