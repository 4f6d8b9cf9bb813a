"""accelctl stack plan"""

import argparse

from accelctl.backends.base import Backend, host_of
from accelctl.cli.stack.flags import node_options
from accelctl.cli.terminal import print_fields, print_json, printable
from accelctl.doctor import choosing, examining, installing
from accelctl.doctor.choosing import Stated
from accelctl.doctor.rules.frameworks import pip_command
from accelctl.environments import planning
from accelctl.environments.machines import Facts
from accelctl.environments.planning import StackPlan
from accelctl.environments.wanted import StackRequest, parse_stack_request
from accelctl.jobs.client import Client


def wanted_by(args: argparse.Namespace) -> StackRequest:
    system_cuda = bool(args.system_cuda or args.toolkit_dir or getattr(args, "cudnn", None))
    return parse_stack_request(args.framework)._replace(pypi_only=args.pypi_only, system_cuda=system_cuda)


def facts_for(client: Client, backend: Backend, args: argparse.Namespace) -> Facts:
    options = {**node_options(args), "gpu": None}
    if not backend.traits.is_cluster:
        examining.refuse_job_options(options)
    stated = Stated(**{name: value for name, value in vars(args).items() if name in Stated._fields})
    return choosing.for_target(backend, client.settings, stated, options)


def print_plan(plan: StackPlan) -> None:
    fields = {"Framework": f"{plan.framework} {plan.version}", "Runs on": plan.device.upper(), "CUDA": plan.cuda}
    print_fields({**fields, "cuDNN": plan.cudnn, "Python": plan.python, "With pip": pip_command(plan)})
    print("\n".join(["", "Why:", *(f"  {printable(reason)}" for reason in plan.reasons)]))


def run(args: argparse.Namespace) -> int:
    wanted, client = wanted_by(args), Client(may_prompt=True)
    backend = client.open_one(args.on or "local")
    facts = facts_for(client, backend, args)
    if wanted.system_cuda:
        wanted = installing.with_toolkit(host_of(backend), wanted, facts, args.toolkit_dir, is_required=False)
    plan = planning.plan(wanted, facts.machine)
    if args.json:
        print_json(plan._asdict())
    else:
        print_plan(plan)
    return 0
