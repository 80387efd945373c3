"""The list of suites, and how one is started. Nothing heavy is imported before that."""

import importlib
import os

from benchmarks.speed.results import Table

# name: (module, function, whether it runs on all threads)
SUITES = {
    "gru_inference": ("peers", "gru_inference", False),
    "gru_training": ("peers", "gru_training", False),
    "lstm_inference": ("peers", "lstm_inference", False),
    "lstm_training": ("peers", "lstm_training", False),
    "narrow_inference": ("narrow", "narrow_inference", False),
    "narrow_training": ("narrow", "narrow_training", False),
    "small_hidden": ("options", "small_hidden", False),
    "onednn": ("onednn", "onednn", False),
    "sweep": ("peers", "sweep", False),
    "stream_step": ("peers", "stream_step", False),
    "networks": ("networks", "networks", False),
    "frameworks": ("frameworks", "frameworks", False),
    "gru_cell": ("peers", "gru_cell", False),
    "enable_cost": ("unchanged", "enable_cost", False),
    "projects": ("unchanged", "projects", False),
    "variants": ("options", "variants", False),
    "hard_inputs": ("options", "hard_inputs", False),
    "gru_inference_threaded": ("peers", "gru_inference", True),
    "gru_training_threaded": ("peers", "gru_training", True),
    "threading": ("options", "threading", True),
    "training_memory": ("memory", "training_memory", False),
    "footprint": ("memory", "footprint", False),
}


def run_suite(name: str) -> Table:
    module, function, all_threads = SUITES[name]
    if not all_threads:  # JAX sizes its pool by the affinity, and has no other setting for it
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    threads = len(os.sched_getaffinity(0))
    suite = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)
    for library in ("torch", "twogate"):
        importlib.import_module(library).set_num_threads(threads)
    return suite(threads)
