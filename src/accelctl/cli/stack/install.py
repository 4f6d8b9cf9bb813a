"""accelctl stack install"""

import argparse
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from tempfile import TemporaryDirectory

from accelctl.backends.base import Backend, host_of
from accelctl.cli.findings import print_findings
from accelctl.cli.progress import showing_progress
from accelctl.cli.stack.flags import node_options
from accelctl.cli.stack.plan import facts_for, print_plan, wanted_by
from accelctl.cli.stack.verify import print_devices
from accelctl.cli.terminal import confirm, print_json, printable, say, warn
from accelctl.doctor import drivers, examining, installing, verifying
from accelctl.doctor.drivers import DriverPlan
from accelctl.doctor.installing import Installation
from accelctl.environments import building, machines, requirements
from accelctl.environments.building import Build
from accelctl.environments.machines import Facts
from accelctl.environments.wanted import StackRequest
from accelctl.hardware import catalogue
from accelctl.jobs.session import Session
from accelctl.model.errors import BadInput
from accelctl.model.finding import Finding
from accelctl.transport.host import LocalHost


def _read_driver_flag(args: argparse.Namespace) -> bool:
    """Whether to install one. Afterwards `args.driver` is a version or None."""
    if isinstance(args.driver, str) and not args.framework and args.driver[:2].isalpha():
        args.framework, args.driver = args.driver, True  # `--driver torch`
    installs = args.driver is True
    args.driver = None if installs else args.driver
    if not args.framework and not installs:
        raise BadInput("name a framework (torch, jax or tensorflow), or install only the driver with --driver.")
    if args.source and not args.from_source:
        raise BadInput("--source needs --from-source.")
    return installs


def _order(backend: Backend, wanted: StackRequest, facts: Facts, own: Sequence[str], args: argparse.Namespace) -> Build:
    host, cudnn = host_of(backend), None
    machines.check_buildable(facts)
    if wanted.system_cuda or (wanted.from_source and facts.machine.gpus):
        wanted = installing.with_toolkit(host, wanted, facts, args.toolkit_dir, is_required=wanted.system_cuda)
    if args.cudnn and wanted.toolkit:
        with showing_progress() as progress, TemporaryDirectory() as scratch:
            place = LocalHost(scratch) if args.dry_run else host
            toolkit, cudnn = installing.unpack_cudnn(place, args.cudnn, wanted.toolkit, progress)
        wanted = wanted._replace(toolkit=toolkit)
    source = args.source if host.ssh or ":" in (args.source or "") else examining.anchored(args.source)
    return building.order(host.root, wanted, facts, own, cudnn, source)


def _print_dry_run(order: Build | None, driver: DriverPlan | None, as_json: bool) -> None:
    script = order and order.details["source"] and order.details["source"]["script"]
    if as_json:
        asked = driver and {**driver.driver._asdict(), "commands": driver.commands}
        print_json({**(order.plan._asdict() if order else {}), "driver": asked, "build_script": script})
        return
    if driver:
        print(
            f"These would install {driver.driver}, as root:"
            if driver.commands
            else f"Driver {driver.seen.driver} will do."
        )
        print("".join(f"  {printable(line)}\n" for line in driver.commands))
    if order:
        print_plan(order.plan)
    if script:
        print("\n".join(["", "build.sh:", *(f"  {printable(line)}" for line in script.splitlines())]))


def _ask(agreed: bool, commands: Sequence[str], question: str) -> None:
    print("".join(f"  {printable(line)}\n" for line in commands), end="", file=sys.stderr)
    if not agreed:
        confirm(question, "--yes")


def _report(done: Installation, earlier: list[Finding], as_json: bool) -> int:
    environment = done.environment
    if not as_json:
        print_devices(done.devices)
    where = {"path": done.link, "prefix": environment.prefix, "python": environment.python}
    devices = [each._asdict() for each in done.devices]
    code = print_findings(
        [*done.findings, *earlier], as_json, **where, plan=environment.plan._asdict(), devices=devices
    )
    if not done.link:
        say(f"{environment.prefix} failed its verification, so the environment in use is the one from before")
    elif not as_json:
        print(printable(f"To use it: source {shlex.quote(done.link)}/bin/activate"))
    return code


def run(args: argparse.Namespace) -> int:
    installs_driver = _read_driver_flag(args)
    wanted = wanted_by(args)._replace(from_source=args.from_source) if args.framework else None
    own = requirements.gather(args.packages, args.requirements)
    session = Session(may_prompt=True)
    backend = session.open_one(args.on or "local")
    host, is_cluster = host_of(backend), backend.traits.is_cluster
    if installs_driver and is_cluster:
        raise BadInput("--driver is for one machine. Run it on each compute node, or name one with --on ssh:NODE.")
    facts, driver = facts_for(session, backend, args), None
    if installs_driver:
        # A driver serves every card in the machine, whichever of them this shell may see.
        whole = facts.seen._replace(variables={})
        driver = drivers.plan(
            facts.seen, facts.machine.gpus if args.gpu else (*whole.gpus, *whole._replace(cards=()).gpus)
        )
        facts = (
            facts._replace(machine=facts.machine._replace(driver=str(driver.driver.branch)))
            if driver.commands
            else facts
        )
    order = _order(backend, wanted, facts, own, args) if wanted else None
    if args.dry_run:
        _print_dry_run(order, driver, args.json)
        return 0
    link = installing.link_for(host, order.plan.framework, args.link) if order else ""
    findings: list[Finding] = []
    with showing_progress() as progress:
        if driver:
            findings = drivers.install(
                host, driver, catalogue.load(session.settings), partial(_ask, args.yes), progress
            )
        if order is None or any(finding.severity == "error" for finding in findings):
            return print_findings(findings, args.json)
        say(f"installing {order.plan.requirements[0]}" + (f" with CUDA {order.plan.cuda}" if order.plan.cuda else ""))
        for warning in order.plan.warnings:
            warn(warning)
        options = node_options(args) if is_cluster else {}
        verify = (
            None
            if args.no_verify
            else partial(verifying.on_target, session, backend, options=options, progress=progress)
        )
        done = installing.carry_out(host, order, link, verify, progress, args.upgrade)
    return _report(done, findings, args.json)
