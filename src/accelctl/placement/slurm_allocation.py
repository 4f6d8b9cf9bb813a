"""What Slurm would allocate to a job, which its limits count in place of what the job asks for."""

import re
from collections.abc import Sequence

from accelctl.model.gpu import MOST_GPUS
from accelctl.model.job import Job
from accelctl.placement.slurm_site import Site
from accelctl.slurm_syntax.site import Node, Partition

_MIB = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}


def _native_amount(job: Job, option: str) -> int | None:
    """The number, or the MiB, that the job gives one of sbatch's options."""
    matches = (re.fullmatch(rf"(?i){option}=([0-9]{{1,12}})([KMGT]?)B?", word) for word in job.native)
    return next((int(int(found[1]) * _MIB[found[2].upper()]) for found in matches if found), None)


def gives_whole_nodes(partition: Partition, site: Site) -> bool:
    return partition.whole_nodes or site.config.whole_nodes


def allocated(job: Job, partition: Partition, nodes: Sequence[Node], site: Site) -> Job:
    """Returns the job with the GPUs, CPUs and memory that it would hold on the smallest of `nodes`."""
    defaults, gpus = site.defaults(partition), job.gpu.number if job.gpu else 0
    cpus = job.cpus or gpus * (_native_amount(job, "--cpus-per-gpu") or defaults.cpus_per_gpu or 0) or 1
    visible = [node for node in nodes if not node.is_hidden]
    if visible and (gives_whole_nodes(partition, site) or "--exclusive" in job.native):
        cpus = max(cpus, min(node.cpus for node in visible))
        fewest = min(sum(gres.total for gres in node.gpus) for node in visible)
        gpus = max(gpus, fewest) if gpus and fewest < MOST_GPUS else gpus
    memory = (
        job.memory_mb
        or gpus * (_native_amount(job, "--mem-per-gpu") or 0)
        or cpus * (_native_amount(job, "--mem-per-cpu") or 0)
        or gpus * (defaults.memory_per_gpu or 0)
        or cpus * (defaults.memory_per_cpu or 0)
        or defaults.memory
    )
    return job._replace(gpu=job.gpu and job.gpu._replace(number=gpus), cpus=cpus, memory_mb=memory)
