"""What the client needs to know about a host and about the user there."""

import os
import sys
from contextlib import suppress

from ..system import linux
from ..system.files import Json
from ..task import allocation

SLURM_CONFIGS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf/slurm.conf",
    "/usr/local/etc/slurm.conf",
)
_SCHEDULER_PREFIXES = ("SLURM_", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SGE_")


def _has_slurm() -> bool:
    if os.environ.get("SLURM_CONF") or os.environ.get("SLURM_CONF_SERVER"):
        return True
    # sbatch on PATH proves nothing, but a site that builds its own keeps the file under the same prefix.
    programs = [os.path.join(folder, "sbatch") for folder in os.get_exec_path()]
    prefixes = [os.path.dirname(os.path.dirname(os.path.realpath(path))) for path in programs if os.path.exists(path)]
    return any(map(os.path.exists, [*SLURM_CONFIGS, *(prefix + "/etc/slurm.conf" for prefix in prefixes)]))


def gather() -> Json:
    sge = "gridengine" if os.environ.get("SGE_ROOT") else None
    wanted = ("CUDA_VISIBLE_DEVICES", "JOB_ID")
    return {
        "host": os.uname().nodename,
        "host_id": linux.host_id(),
        "arch": os.uname().machine,
        "python": sys.executable,
        "python_tag": sys.implementation.cache_tag,
        "cpus": len(linux.affinity() or ()) or os.cpu_count() or 1,
        "memory_mb": linux.memory_mb(),
        "scheduler": "slurm" if _has_slurm() else sge,
        "allocation": allocation.current(),
        "variables": {
            name: value for name, value in os.environ.items() if name in wanted or name.startswith(_SCHEDULER_PREFIXES)
        },
    }


def identity() -> Json:
    """Asked only where it is needed, since names may come from a directory server."""
    import grp
    import pwd

    user = str(os.getuid())
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name
    groups = []
    for number in {os.getgid(), *os.getgroups()}:
        with suppress(KeyError):
            groups.append(grp.getgrgid(number).gr_name)
    return {"user": user, "groups": groups, "is_root": os.getuid() == 0}
