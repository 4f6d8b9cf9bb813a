"""The CUDA libraries that the loader would find, and the toolkits that are installed."""

import glob
import os
import re
from typing import List, Optional

from ..system.files import Json
from .reading import first, names_in, program, text_of

_NAME = r"lib(?:cuda|nvidia-ml|cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|nvJitLink|nccl|nvrtc)\.so[.\d]*"
#: A driver's library is many times this size.
_LARGEST_STUB = 1 << 20


def _is_stub(path: str) -> bool:
    if "stubs" in path.split("/"):
        return True
    is_small = "/libcuda.so" in path and os.path.getsize(path) < _LARGEST_STUB
    return is_small and bool(re.search(r"(?i)stub (version|library)", text_of(path)))


def _library(path: str, origin: str) -> Json:
    real = os.path.realpath(path)
    return {"path": path, "real": real, "origin": origin, "stub": _is_stub(real) or _is_stub(path)}


def search_path(library_path: str, ldconfig: str, prefix: str) -> List[Json]:
    """In the loader's order. `prefix` is the Python's, where conda keeps libraries."""
    folders = [(folder, "LD_LIBRARY_PATH") for folder in re.split("[:;]", library_path) if folder]
    folders += [(prefix + "/lib", "conda")] if os.path.isdir(prefix + "/conda-meta") else []
    usual = (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64")
    paths = [(os.path.join(folder, name), origin) for folder, origin in folders for name in names_in(folder)]
    paths += [(path, "system") for path in re.findall(r"64[^)]*\) => (\S+)", ldconfig)]
    paths += [(os.path.join(folder, name), "system") for folder in usual for name in names_in(folder)]
    found: List[Json] = []
    for path, origin in paths:
        if re.fullmatch(_NAME, path.rpartition("/")[2]) and os.path.isfile(path):
            found += [] if any(each["path"] == path for each in found) else [_library(path, origin)]
    return found


def cudnn_version(*includes: str) -> str:
    for header in (os.path.join(folder, name) for folder in includes for name in ("cudnn_version.h", "cudnn.h")):
        parts = dict(re.findall(r"#define\s+CUDNN_(MAJOR|MINOR|PATCHLEVEL)\s+(\d+)", text_of(header)))
        if len(parts) == 3:
            return "{MAJOR}.{MINOR}.{PATCHLEVEL}".format(**parts)
    return ""


def _toolkit_version(folder: str) -> Optional[str]:
    stated = text_of(folder + "/version.json") or text_of(folder + "/version.txt")
    version = first(r'(?s)(?:"cuda"\s*:.*?"version"\s*:\s*"|CUDA Version )(\d+\.\d+)', stated)
    coded = version is None and first(r"#define CUDA_VERSION\s+(\d+)", text_of(folder + "/include/cuda.h", 1 << 16))
    if coded:
        return f"{int(coded) // 1000}.{int(coded) % 1000 // 10}"
    return version or first(r"libcudart\.so\.(\d+\.\d+)", " ".join(reversed(names_in(folder + "/lib64"))))


def toolkit(folder: str) -> Optional[Json]:
    folder = os.path.realpath(os.path.expanduser(folder))
    version = _toolkit_version(folder)
    includes = (folder + "/include", os.environ.get("CUDNN_ROOT", folder) + "/include", "/usr/include")
    return {"path": folder, "cuda": version, "cudnn": cudnn_version(*includes)} if version else None


def toolkits() -> List[Json]:
    """The one that a build would take comes first."""
    nvcc = program("nvcc")
    named = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")]
    named.append(nvcc and os.path.dirname(os.path.dirname(os.path.realpath(nvcc))))
    found: List[Json] = []
    for folder in filter(None, [*named, *sorted(glob.glob("/usr/local/cuda*")), "/opt/cuda"]):
        described = toolkit(folder)
        found += [described] if described and described not in found else []
    return found
