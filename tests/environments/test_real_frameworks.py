"""Against the real package index: plans resolve to the CUDA that they name, and frameworks compute."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from shutil import rmtree

import pytest
import uv

from accelctl.environments.fit import Machine, Toolkit
from accelctl.environments.planning import plan
from accelctl.environments.tables import FRAMEWORKS, builds
from accelctl.environments.wanted import StackRequest, parse_stack_request
from accelctl.hardware.cuda import Gpu
from accelctl.hardware.versions import dotted, numbers
from accelctl.model.errors import Unsatisfiable
from tests.environments.conftest import faults

pytestmark = [pytest.mark.package_index, pytest.mark.slow]

K80, V100, A100 = (Gpu("K80", (3, 7)),), (Gpu("V100", (7, 0)),), (Gpu("A100", (8, 0)),)


def problem_with(chosen, machine, env):
    # uv names no platform between glibc 2.17 and 2.28.
    minor = (machine.glibc or (2, 31))[1]
    platform = f"{machine.platform}-manylinux_2_{28 if 17 < minor < 28 else minor}"
    flags = ["--python-version", chosen.python, "--python-platform", platform, "--no-header", "--no-annotate"]
    # Older releases need a few small packages that have no wheel.
    is_old = numbers(chosen.version) < {"tensorflow": (2, 13), "torch": (1, 8), "jax": ()}[chosen.framework]
    wheels_only = [] if is_old else ["--only-binary", ":all:"]
    command = [uv.find_uv_bin(), "pip", "compile", "-", *flags, *wheels_only]
    done = subprocess.run(command, input="\n".join(chosen.requirements), capture_output=True, text=True, env=env)
    pins = dict(re.findall(r"(?m)^(\S+)==(\S+)", done.stdout))
    if done.returncode or "does not have an extra" in done.stderr:
        return " ".join(done.stderr.split())[:300]
    found = {
        name: [
            dotted(numbers(version)[: len(numbers(stated))])
            for key, version in pins.items()
            if re.fullmatch(pattern, key)
        ]
        for name, pattern, stated in (
            ("cuda", r"nvidia-cuda-runtime.*", "0.0"),
            ("cudnn", r"nvidia-cudnn-cu\d+", chosen.cudnn),
        )
    }
    holds_cuda = chosen.framework == "torch" and numbers(chosen.version) < (1, 13)
    as_wheels = chosen.device == "gpu" and not chosen.system_cuda and not holds_cuda
    wanted = {name: [getattr(chosen, name)] * as_wheels for name in found}
    if found != wanted and not (chosen.framework == "torch" and chosen.device != "gpu"):
        return f"{found} and not {wanted}"
    return "no libtpu" if chosen.device == "tpu" and "libtpu" not in pins else None


def index_forbids(package, env):
    """Says whether the index answers 403 for a package, as a mirror with a list of allowed ones does."""
    command = [uv.find_uv_bin(), "pip", "compile", "-", "--no-deps"]
    return "403 Forbidden" in subprocess.run(command, input=package, capture_output=True, text=True, env=env).stderr


@pytest.mark.parametrize(
    ("framework", "machine"),
    [
        ("jax", Machine(A100, "580", python=(3, 12))),
        ("jax", Machine(A100, "580", python=(3, 10))),
        ("jax", Machine(V100, "580", python=(3, 12))),
        ("jax", Machine(A100, "535", python=(3, 12), glibc=(2, 17))),
        ("jax", Machine(tpu="v6e", python=(3, 12))),
        ("jax", Machine(tpu="v4", python=(3, 11), glibc=(2, 28))),
        ("tensorflow", Machine(V100, "535", python=(3, 12))),
        ("tensorflow", Machine(K80, "470", python=(3, 11))),
        ("tensorflow==2.15", Machine(A100, "535", python=(3, 11))),
        ("torch", Machine(A100, "580", python=(3, 12))),
        ("torch", Machine(V100, "580", python=(3, 12))),
    ],
)
def test_a_plan_resolves_to_the_cuda_that_it_names(online, framework, machine):
    if machine.tpu and index_forbids("libtpu", online.env):
        pytest.skip("this package index forbids libtpu, so no TPU plan can be resolved against it")
    assert (
        problem_with(plan(parse_stack_request(framework)._replace(pypi_only=True), machine), machine, online.env)
        is None
    )


def every_plan(framework):
    """Each minor release on PyPI, on its oldest and newest Python, its oldest glibc and each CPU."""
    last = {}
    for build in (
        each for each in builds(framework) if not each.variant and (each.device != "cpu" or framework != "torch")
    ):
        last.setdefault((numbers(build.version)[:2], *build[2:6], build.cuda, build.system_cuda), build)
    for build in last.values():
        pythons = [each for each in build.pythons if each >= (3, 7)]
        toolkit = Toolkit("/cuda", build.cuda, build.cudnn) if build.system_cuda else None
        driver = {13: "580", 12: "575"}.get(build.cuda[0], "470") if build.cuda else None
        gpus, tpu = () if not build.cuda else V100 if build.cuda < (11,) else A100, "v4" * (build.device == "tpu")
        for python, platform in product({*pythons[:1], *pythons[-1:]}, set(build.platforms) - {"macos"}):
            machine = Machine(gpus, driver, tpu, python, glibc=max(build.glibc, (2, 17)), platform=platform)
            try:
                yield (
                    plan(StackRequest(framework, f"=={build.version}", True, build.system_cuda, toolkit), machine),
                    machine,
                )
            except Unsatisfiable as error:
                pytest.fail(f"{build.title} is in the tables and fits nothing: {error}")


@pytest.mark.by_hand
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_plan_on_pypi_resolves(online, framework):
    plans = list(every_plan(framework))
    with ThreadPoolExecutor(4) as pool:
        problems = pool.map(lambda each: problem_with(*each, online.env), plans)
    failed = [
        (f"{each.requirements[0]}, Python {each.python}: {said}")
        for (each, _), said in zip(plans, problems, strict=True)
        if said
    ]
    print(f"{len(plans)} plans", *failed, sep="\n")
    assert plans and not failed


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "framework", ["jax", *(pytest.param(each, marks=pytest.mark.by_hand) for each in ("torch", "tensorflow"))]
)
def test_it_installs_and_computes_on_the_cpu(online, framework):
    try:
        report = online.json("stack install", framework, "--cpu", "--pypi-only")
        (device,) = report["devices"]
        assert faults(report) == [] and device["ok"] and device["tflops"] > 0
        assert (device["device"], device["product"]) == ("cpu", [[22, 28], [49, 64]])
        assert faults(online.json("stack verify", code=1)) == ["cpu-fallback"]
        assert faults(online.json("doctor", "--python", report["path"])) == []
    finally:
        rmtree(online.state / "stacks", ignore_errors=True)
