"""Submits a job whose queue and options a site's fsl_sub.yml has chosen. Pure."""

from accelctl.backends.base import runner_spec
from accelctl.backends.gridengine import arrays, labels, submission
from accelctl.backends.job_script import Launcher
from accelctl.model.errors import BadInput
from accelctl.model.job import Job
from accelctl.model.plan import Form, Handle, Plan


def queue_options(job: Job) -> list[str]:
    return [*(["-q", job.queue] if job.queue else []), *(["-P", job.account] if job.account else [])]


def build(job: Job, handle: Handle, launcher: Launcher) -> tuple[Plan, list[Form]]:
    """`job.native` is a list of qsub's words. The site's sge_request holds, as it does for the site's own jobs."""
    layout = arrays.layout_of(handle)
    if layout.gaps:
        raise BadInput(f"Grid Engine takes one range of tasks, such as 2-10:2, and {job.tasks} is not that.")
    options = [*queue_options(job), *job.native, "-hard", *(["-l", f"h_rt={job.time_limit}"] if job.time_limit else [])]
    for flag, kinds in (("-hold_jid", ("any", "ok")), ("-hold_jid_ad", ("each",))):
        if holds := submission.native_holds(job.after_native, *kinds):
            options += [flag, ",".join(holds)]
    options += [*submission.array_options(job, layout, 0), "-N", labels.label(job.name, handle.token, 0)]
    command = ("qsub", *options, "-notify", "-wd", "/", *submission.batch_options(job, handle.run_dir, 0))
    own_limit = job.time_limit and submission.with_lead(job.time_limit)
    spec = {
        **runner_spec(job._replace(time_limit=own_limit), (), submission.GRACE),
        "unfit_gpus": [],
        "gridengine": {"deadlines": {}, "after_native": [], "inherits_env": job.inherits_env},
    }
    scripts = {submission.script_name(0): launcher.task_script("gridengine", handle.run_dir)}
    choice = f"in {job.queue or 'any queue'}, as fsl_sub.yml says"
    return Plan(handle, "", False, spec, scripts=scripts), [Form("verbatim", (command,), choice)]
