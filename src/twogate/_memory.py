"""Running out of memory: how much there is, and how libraries say that it is gone."""

import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The words of PyTorch, CUDA, XLA, ONNX Runtime, C++, the C library, the loader and Python.
_EXHAUSTED = re.compile(
    "(can't|cannot|failed to|could not) allocate|out of memory|not enough memory|bad.alloc"
    "|failed to map segment|can't start new thread|paging file is too small",
    re.IGNORECASE,
)


def memory_limit() -> float:
    """The bytes that this process can never exceed, as far as the system tells."""
    limits = [math.inf]
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX starts with its own size, and then has the bytes of physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            limits.append(status[1])
    else:
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        for name in _CGROUP_LIMITS:
            with suppress(OSError, ValueError):
                limits.append(int(Path(name).read_bytes()))
    return min(limit for limit in limits if limit > 0)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_EXHAUSTED.search(str(error)))
