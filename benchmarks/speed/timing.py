"""Timing that survives a shared machine: contenders take turns, in short rounds."""

import ctypes
import functools
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Work = Callable[[], object]

TURN_SECONDS = 0.02
FMA_ROUNDS = 1_000_000


def _mean_seconds(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def race(contenders: Mapping[str, Work], rounds: int = 15, pause: float = 0) -> dict[str, float]:
    """Each contender's median seconds per call.

    `pause` lets one contender's threads stop spinning before the next one's turn.
    """
    calls = {}
    for name, work in contenders.items():
        work()
        calls[name] = max(1, int(TURN_SECONDS / _mean_seconds(work, 2)))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(pause)
            if calls[name] > 1 or pause:  # refill the caches, and wake the threads
                work()
            samples[name].append(_mean_seconds(work, calls[name]))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def keep_freed_memory() -> None:
    """Whether glibc returns a large array's pages between calls is luck, and can triple a time."""
    for option, limit in {-1: 2**30, -3: 2**25}.items():  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(option, limit)


def time_over(first: Work, second: Work) -> float:
    seconds = race({"first": first, "second": second})
    return seconds["first"] / seconds["second"]


def fastest(variants: list[Work]) -> Work:
    """The best of several ways to set one contender up."""
    seconds = race({str(index): work for index, work in enumerate(variants)}, rounds=3)
    return variants[int(min(seconds, key=seconds.__getitem__))]


@functools.cache
def _multiply_add() -> Callable[[int], float]:
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/fma_peak.so", Path(__file__).with_name("fma_peak.c")
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        function = ctypes.CDLL(library).multiply_add
    function.argtypes, function.restype = [ctypes.c_long], ctypes.c_double
    return function


def fma_peak() -> float:
    """Operations a second, in the best of several short loops of nothing but multiply-adds."""
    loop = functools.partial(_multiply_add(), FMA_ROUNDS)
    return loop() / min(_mean_seconds(loop, 1) for _ in range(30))


def fma_loops(count: int) -> Work:
    """`count` independent loops at once: what that many threads can gain on this machine."""
    pool, processors = ThreadPoolExecutor(count), sorted(os.sched_getaffinity(0))[:count]

    def loop(processor: int) -> float:
        os.sched_setaffinity(0, {processor})  # of this thread alone
        return _multiply_add()(10 * FMA_ROUNDS)

    return lambda: list(pool.map(loop, processors))
