"""`--stack`: the environment that a job runs in."""

import shlex
from typing import cast

from accelctl.backends.base import Backend
from accelctl.environments import building, machines
from accelctl.environments.building import Build
from accelctl.environments.fit import Machine
from accelctl.environments.machines import Facts
from accelctl.environments.snapshot import Snapshot
from accelctl.environments.wanted import parse_stack_request
from accelctl.hardware import catalogue, cuda
from accelctl.model.job import Job
from accelctl.model.plan import Plan
from accelctl.model.progress import Progress
from accelctl.runner.cloud.stack import VARIABLE as CLOUD_VARIABLE
from accelctl.runner.spec import CloudSpec
from accelctl.settings import config

#: Those of Ubuntu 22.04, the oldest of Google's images. uv fetches the Python where an image lacks it.
_CLOUD_PLATFORM, _CLOUD_GLIBC, _CLOUD_PYTHON = "x86_64", (2, 35), (3, 11)


def _rented_machine(backend: Backend, job: Job, plan: Plan) -> Facts:
    """Describes a machine that will not exist until the job runs."""
    gpus = cuda.distinct(gpu for card in plan.cards for gpu in cuda.gpus_of(card))
    machine = Machine(gpus, None, job.tpu, pythons=(_CLOUD_PYTHON,), glibc=_CLOUD_GLIBC, platform=_CLOUD_PLATFORM)
    return Facts(machine, Snapshot(backend.target.name, _CLOUD_PLATFORM), {})


def with_stack(backend: Backend, job: Job, plan: Plan) -> tuple[Job, Plan, Build]:
    """Chooses it for every card that the plan admits, and changes nothing. It is entered after the job's own set-up."""
    root, wanted = backend.store.root, parse_stack_request(job.stack or "")
    if backend.hosts:
        facts = machines.for_cards(backend, plan.cards, catalogue.load(config.load()))
        machines.check_buildable(facts)
        stack = building.plan_build(root, wanted, facts, job.packages)
        activation = f"source {shlex.quote(stack.current)}/bin/activate"
    else:
        stack = building.plan_build(root, wanted, _rented_machine(backend, job, plan), job.packages)
        activation = f'source "${CLOUD_VARIABLE}/bin/activate"'
        details = {**stack.details, "uv": building.uv_path(root, _CLOUD_PLATFORM)}
        spec: CloudSpec = {**cast(CloudSpec, plan.spec), "stack": details}
        plan = plan._replace(spec=spec)
    chosen = stack.plan.requirements[0] + (f" with CUDA {stack.plan.cuda}" if stack.plan.cuda else "")
    return (
        job._replace(setup=(*job.setup, activation)),
        plan._replace(choice=f"{plan.choice}, in {chosen}", warnings=(*plan.warnings, *stack.plan.warnings)),
        stack,
    )


def build(backend: Backend, stack: Build, progress: Progress) -> tuple[str, ...]:
    """Builds the environment on each host, and returns warnings. A rented machine builds its own, and needs only uv."""
    if not backend.hosts:
        building.send_uv(backend.store, _CLOUD_PLATFORM, progress)
        return ()
    if len(backend.hosts) == 1:
        return building.ensure_built(backend.hosts[0], stack, progress).warnings
    from accelctl.google.access import all_of

    return all_of(lambda host: building.ensure_built(host, stack, progress), backend.hosts)[0].warnings
