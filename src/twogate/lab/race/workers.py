"""Runs side by side: each on one thread, so that the number of workers changes no result.

The pool is loky's, since `multiprocessing` would run the caller's script again in each worker, or
fork beneath PyTorch's threads.
"""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import loky

from twogate.core import engine
from twogate.data.messages import flag
from twogate.errors import TwogateError
from twogate.lab.race.benchmark import Benchmark, Result
from twogate.training.options import TrainingOptions

# One thread each, and no import from the working directory.
_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONSAFEPATH"], "1"
)
_POLL_SECONDS = 0.2
_progress: Any = None  # in a worker, the queue of (run's number, share done) to the caller


class Monitor(Protocol):
    """Called in the caller's own thread."""

    def advance(self, number: int, share: float) -> None: ...

    def finish(self, number: int, result: Result) -> None: ...


def run_all(
    benchmark: Benchmark, runs: Mapping[int, TrainingOptions], jobs: int, monitor: Monitor
) -> None:
    # A daemon, such as a worker of the caller's own pool, may start no processes.
    if min(jobs, len(runs)) > 1 and not multiprocessing.current_process().daemon:
        return _run_in_pool(benchmark, runs, min(jobs, len(runs)), monitor)
    with _one_thread():
        for number, options in runs.items():
            monitor.finish(number, benchmark.run(options, partial(monitor.advance, number)))
    return None


@contextmanager
def _one_thread() -> Iterator[None]:
    import torch  # only now, so that a worker is deaf to Ctrl-C before this slow import

    threads = torch.get_num_threads(), engine.num_threads()
    torch.set_num_threads(1)
    engine.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads[0])
        engine.set_num_threads(threads[1])


def _run_in_pool(
    benchmark: Benchmark, runs: Mapping[int, TrainingOptions], jobs: int, monitor: Monitor
) -> None:
    context = loky.backend.get_context("loky")
    progress, pickled = context.SimpleQueue(), pickle.dumps(benchmark)
    start = {"initializer": _start_worker, "initargs": (progress, os.getpid())}
    pool = loky.ProcessPoolExecutor(jobs, context=context, env=_ENVIRONMENT, **start)
    try:
        waiting = {pool.submit(_run, pickled, *run): run[0] for run in runs.items()}
        while waiting:
            done, _ = wait(waiting, _POLL_SECONDS, FIRST_COMPLETED)
            while not progress.empty():
                monitor.advance(*progress.get())
            for future in sorted(done, key=lambda future: future.exception() is not None):
                monitor.finish(waiting.pop(future), future.result())
    except loky.BrokenProcessPool as error:
        raise TwogateError(
            "A process of the race ended unexpectedly. If memory ran out, run the race again with "
            f"fewer {flag('jobs')}."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
        progress.close()


def _start_worker(progress: Any, caller: int) -> None:
    def exit_with_caller() -> None:
        if sys.platform == "win32" and (parent := multiprocessing.parent_process()):
            parent.join()  # there, getppid goes on naming a parent that has ended
        else:
            while os.getppid() == caller:
                time.sleep(_POLL_SECONDS)
        os._exit(1)

    global _progress
    _progress = progress
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller alone
    threading.Thread(target=exit_with_caller, daemon=True).start()
    logging.disable()  # the caller has read the same data, and shown these
    warnings.simplefilter("ignore")


def _run(pickled: bytes, number: int, options: TrainingOptions) -> Result:
    benchmark: Benchmark = pickle.loads(pickled)
    with _one_thread():
        return benchmark.run(options, lambda share: _progress.put((number, share)))
