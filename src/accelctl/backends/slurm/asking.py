"""Asks a Slurm site whether it would run a job, without submitting that job."""

import os
import re
from collections.abc import Sequence

from accelctl.backends.replies import Reply, complaint, refusal_in
from accelctl.backends.slurm.commands import Commands, was_refused
from accelctl.model.errors import Unreachable
from accelctl.model.job import Job
from accelctl.model.plan import Form
from accelctl.placement.slurm_routes import Route, route_taken
from accelctl.placement.slurm_site import Site

#: These make no difference to whether a job is taken, and belong to the real one alone.
_LEFT_OUT = re.compile(r"--(comment|dependency|kill-on-invalid-dep|output|error|mail-type|mail-user|parsable)\b")
#: --test-only says these of a job that sbatch would queue.
_ONLY_WAITS = re.compile(r"(?i)nodes are busy|not available now|not usable now|down, drained|temporarily (un|dis)")


def _options(form: Form) -> list[str]:
    return [word for word in form.commands[0][1:] if word.startswith("-") and not _LEFT_OUT.match(word)]


def _check(reply: Reply) -> None:
    if was_refused(reply):
        raise refusal_in("Slurm", complaint(reply))
    if reply["code"] != 0:
        raise Unreachable(f"Slurm does not answer ({complaint(reply)}). `scontrol ping` says when it is back.")


def _test(slurm: Commands, form: Form, secrets: Sequence[str]) -> str | None:
    """Runs the form with --test-only, and gives the partition in which it would start, if Slurm says."""
    program = form.commands[0][0]
    reply = slurm.submit(
        [program, "--test-only", *_options(form), "true" if program == "srun" else "--wrap=true"], secrets
    )
    if _ONLY_WAITS.search(reply["err"]):
        return None
    _check(reply)
    found = re.search(r"to start at .* in partition (\S+)", reply["err"])
    return found[1] if found else None


def routes_given(reply: Reply, job: Job, site: Site) -> list[Route]:
    """Judges a job by the partitions, account and QOS that the site gave it."""
    partitions, account, qos = reply.get("given") or ("", "", "")
    given = job._replace(account=None if account == "(null)" else account, qos=None if qos == "(null)" else qos)
    return list(filter(None, (route_taken(name, given, site) for name in partitions.split(","))))


def _would_run(route: Route) -> bool:
    """For a route that the site has just said yes to."""
    return route.obstacle is None or route.obstacle.is_checked


def ask(slurm: Commands, form: Form, job: Job, site: Site, secrets: Sequence[str]) -> list[Route] | None:
    """The routes that the site would give the form. None if it would take the job and never run it.

    --test-only says yes to a job that would wait for ever, and does not show an account or QOS that a submit filter has
    put in. So where that decides it, a held job that does nothing is submitted, looked at and cancelled.
    """
    job = job._replace(qos=form.qos or job.qos)
    names = [name] if (name := _test(slurm, form, secrets)) else form.queues
    routes = list(filter(None, (route_taken(each, job, site) for each in names)))
    if not form.doubt or not routes or any(map(_would_run, routes)):
        return routes
    if not site.config.has_submit_filter:
        return None
    held = ["sbatch", "--parsable", *_options(form), "--hold", f"--output={os.devnull}", "--wrap=true"]
    _check(reply := slurm.submit(held, secrets, looks=True, cancels=True))
    return list(filter(_would_run, routes_given(reply, job, site))) or None
