"""What the kernel says of this machine, on Linux and on macOS."""

import os
import sys
from typing import List, Optional

_IS_MACOS = sys.platform == "darwin"


def read_proc(path: str) -> bytes:
    """Nothing where there is no such file."""
    try:
        with open("/proc/" + path, "rb", buffering=0) as stream:
            return stream.read()
    except OSError:
        return b""


def _sysctl(name: bytes) -> bytes:
    import ctypes

    value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    failed = ctypes.CDLL(None).sysctlbyname(name, value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def host_id() -> str:
    """Tells apart machines that share a home. A Mac takes a new name from each network that it joins."""
    if _IS_MACOS:
        import ctypes

        uuid, patience = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(5, 0)
        if ctypes.CDLL(None).gethostuuid(uuid, patience) == 0:
            return "mac-" + uuid.raw[-6:].hex()
    return os.uname().nodename


def boot_id() -> str:
    found = _sysctl(b"kern.bootsessionuuid") if _IS_MACOS else read_proc("sys/kernel/random/boot_id")
    return found.decode().strip("\0\n")


def memory_mb() -> int:
    # Some builds of Python for macOS do not know SC_PHYS_PAGES.
    if _IS_MACOS:
        return int.from_bytes(_sysctl(b"hw.memsize"), sys.byteorder) // 2**20
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20


def memory_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    return int((read_proc("vmstat").partition(b"oom_kill ")[2].split() or [b"0"])[0])


def affinity() -> Optional[List[int]]:
    """The CPUs that this process may use. None where it cannot be bound to any."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
