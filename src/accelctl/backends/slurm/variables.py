"""Slurm's environment variables: those that are a job's defaults, and those that must not reach it. Pure."""

import re
from collections.abc import Mapping

from accelctl.backends.slurm.native import names_gpus
from accelctl.model.errors import BadInput
from accelctl.model.gpu import Need
from accelctl.model.job import Job
from accelctl.model.units import parse_size
from accelctl.settings.targets import Target
from accelctl.slurm_syntax import options
from accelctl.slurm_syntax.gres import parse_entries

#: These say where the cluster is, and who we are.
_IDENTITY = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
#: Slurm sets these for a job or a step. In a new job, srun would read them as options.
_OF_ENCLOSING_JOB = re.compile(
    r"SLURM_(JOB|STEP|ARRAY_|HET_|PACK_|SUBMIT_|TOPOLOGY_|SRUN_COMM_|PTY_|PMI_|PMIX_MAPPING|TRES_|GPUS|CPUS_|CPU_BIND|"
    r"MEM_|NTASKS|TASK_PID|TASKS_PER|NODE|SHARDS_|SPANK_|RLIMIT_).*|"
    r"SLURM_(NNODES|NPROCS|PROCID|LOCALID|GTIDS|CLUSTER_NAME|WORKING_CLUSTER|LAUNCH_NODE_IPADDR|RESTART_COUNT|UMASK|"
    r"PRIO_PROCESS|EXPORT_ENV|GET_USER_ENV|OPEN_MODE|DISTRIBUTION|DIST_PLANESIZE|THREADS_PER_CORE|OOM_KILL_STEP|"
    r"OVERLAP|OVERCOMMIT|SCRIPT_CONTEXT|CPU_FREQ_REQ|HOSTFILE|ARBITRARY_NODELIST|DEPENDENCY)|"
    r"SRUN_(CPUS_PER_TASK|DEBUG)|SBATCH_MEM_BIND_.*"
)
_GPU_VARIABLES = ("SBATCH_GRES", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK", "SBATCH_GPUS")
#: These are read into the job, or would take from accelctl the job's output, its tasks or sbatch's reply.
_TAKEN_OVER = (
    *_GPU_VARIABLES,
    *("SBATCH_CLUSTERS", "SLURM_CLUSTERS", "SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_ERROR", "SBATCH_INPUT"),
    "SLURM_EXIT_ERROR",
)
#: A job submitted from inside another is a job in its own right, and Slurm says which devices it has.
DEVICES = ("ACCELCTL_ALLOCATION", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
#: Placement needs to know these, and srun does not read sbatch's variables. The later of two for one option wins.
_OPTIONS = {
    "SLURM_CLUSTERS": "--clusters",
    "SBATCH_CLUSTERS": "--clusters",
    "SBATCH_CONSTRAINT": "--constraint",
    "SBATCH_RESERVATION": "--reservation",
    "SBATCH_CPUS_PER_GPU": "--cpus-per-gpu",
    "SBATCH_MEM_PER_CPU": "--mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "--mem-per-gpu",
    "SBATCH_WCKEY": "--wckey",
}
_MINUTES = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?")


def for_queries(variables: Mapping[str, str]) -> dict[str, str | None]:
    """The changes to the environment after which nothing filters or reformats an answer."""
    return {name: None for name in variables if name not in _IDENTITY and not name.startswith(("SGE_", "JOB_ID"))}


def for_submitting(variables: Mapping[str, str]) -> dict[str, str | None]:
    """The changes to the environment for sbatch or srun. All else reaches them, and the job."""
    dropped = [name for name in variables if name in _TAKEN_OVER or _OF_ENCLOSING_JOB.fullmatch(name)]
    return dict.fromkeys((*dropped, *DEVICES))


def _time_limit(text: str) -> int | None:
    """In seconds, from `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. None for no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    if not (found := _MINUTES.fullmatch(text)):
        raise BadInput(f"SBATCH_TIMELIMIT={text} is not a time limit, such as 90 or 4:00:00.")
    days, *parts = found.groups()
    units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    return int(days or 0) * 86400 + sum(int(part or 0) * unit for part, unit in zip(parts, units, strict=True)) or None


def _memory(text: str) -> int | None:
    """In MiB. 0 asks for all that a node has, which sbatch is left to read."""
    try:
        return None if text == "0" else parse_size(text + "M" if text.isdecimal() else text)
    except BadInput as error:
        raise BadInput(f"SBATCH_MEM_PER_NODE: {error}") from None


def _gpus(job: Job, variables: Mapping[str, str]) -> Need | None:
    for name in _GPU_VARIABLES:
        text = variables.get(name, "")
        entries = parse_entries(text if name == "SBATCH_GRES" else text and f"gpu:{text}")
        if gpus := next((each for each in entries if names_gpus(each.name) and each.number), None):
            number = -(-gpus.number // job.nodes) if name == "SBATCH_GPUS" else gpus.number
            return Need((gpus.type or "any",), number)
    return None


def _native(job: Job, variables: Mapping[str, str], target: Target) -> tuple[str, ...]:
    """The target's options, then the variables', then the job's own. Each replaces an earlier one of its name."""
    inherited = [f"{option}={variables[name]}" for name, option in _OPTIONS.items() if variables.get(name)]
    others = [each.text for each in parse_entries(variables.get("SBATCH_GRES", "")) if not names_gpus(each.name)]
    inherited += [f"--gres={','.join(others)}"] if others else []
    if "SBATCH_EXCLUSIVE" in variables and not variables["SBATCH_EXCLUSIVE"].isalpha():
        inherited.append("--exclusive")

    def name_of(word: str) -> str:
        name = (options.read(word) or options.Option(word)).name
        return "--mem" if name.startswith("--mem-per") else name

    own = {*map(name_of, job.native), *(["--mem"] if job.memory_mb else []), *(["--cpus-per-gpu"] if job.cpus else [])}
    defaults = {name_of(word): word for word in (*target.native, *inherited)}
    return (*(word for name, word in defaults.items() if name not in own), *job.native)


def with_defaults(job: Job, variables: Mapping[str, str], target: Target) -> Job:
    """Fills in what the job leaves open, as sbatch would. A variable beats a setting."""
    queue = job.queue or variables.get("SBATCH_PARTITION") or target.queue
    stated = {word.partition("=")[0] for word in job.native}
    if not (job.time_limit or "--time" in stated) and variables.get("SBATCH_TIMELIMIT"):
        job = job._replace(time_limit=_time_limit(variables["SBATCH_TIMELIMIT"]))
    if not (job.memory_mb or any(name.startswith("--mem") for name in stated)) and variables.get("SBATCH_MEM_PER_NODE"):
        job = job._replace(memory_mb=_memory(variables["SBATCH_MEM_PER_NODE"]))
    asks_for_gpus = job.gpu or any(name.startswith(("--gres", "--gpus")) for name in stated)
    return job._replace(
        queue=queue and queue.replace(" ", ""),
        account=job.account or variables.get("SBATCH_ACCOUNT") or target.account,
        qos=job.qos or variables.get("SBATCH_QOS") or target.qos,
        gpu=job.gpu if asks_for_gpus else _gpus(job, variables),
        native=_native(job, variables, target),
    )
