"""Process-wide settings of the native core: the instruction set and the thread count."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path

from twogate import _native
from twogate.core.arrays import positive
from twogate.core.cell import Cell
from twogate.errors import InputError

_MOST_THREADS = 1024
_threads = 0  # 0 until chosen


@functools.cache
def instruction_set() -> str:
    """Select the widest instruction set, or the one that TWOGATE_ISA names, and return it."""
    available = _native.instruction_sets()
    name = os.environ.get("TWOGATE_ISA", "").strip().lower() or available[-1]
    if name not in available:
        raise InputError(
            f"TWOGATE_ISA must be one of {', '.join(available)} on this processor, got {name!r}. "
            "Unset it to use the widest."
        )
    _native.use_instruction_set(name)
    return name


def narrow_instructions() -> dict[str, str]:
    """For each narrow precision, the instructions that its products use, such as "avx512_vnni"."""
    instruction_set()
    return _native.narrow_sets_in_use()


def trains_in_bfloat16() -> bool:
    """Whether the processor has the instructions that make bfloat16 products worth it."""
    instruction_set()
    return _native.trains_in_bfloat16()


def native_layer(
    cell: Cell, names: Sequence[str], weights: Sequence[object], bfloat16: bool = False
) -> _native.Layer:
    """The kernel for one layer, from the parameters in `names`, for each direction in turn."""
    instruction_set()
    return _native.Layer(*cell.kernel, names, weights, bfloat16)


def set_num_threads(n: int) -> None:
    """Set how many threads a call of a NumPy layer may use. Small calls always use one.

    The PyTorch layers obey `torch.set_num_threads` instead.
    """
    global _threads
    _threads = min(positive(n, "The number of threads"), _MOST_THREADS)


def num_threads() -> int:
    if not _threads:
        set_num_threads(_usable_processors())
    return _threads


def _usable_processors() -> int:
    """Those in the affinity mask, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_bytes().split()
        return min(count or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no control group, or a quota of "max"
        return count or 1
