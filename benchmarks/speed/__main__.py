"""Runs each suite in a process of its own, prints the results, and can write them to the docs."""

import argparse
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed import report
from benchmarks.speed.suites import SUITES, run_suite
from benchmarks.speed.timing import fma_peak
from twogate.core.engine import instruction_set, narrow_instructions


def describe_machine() -> tuple[str, str]:
    """The processor's short name, with its family and model; and the rest."""
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = " ".join(re.sub(r"\(\w+\)", "", cpu.get("model name", "Processor")).split()[:2])
    peers = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "jax", "onnxruntime", "openvino", "tract")
    )
    narrow = ", ".join(f"{kind} on `{used}`" for kind, used in narrow_instructions().items())
    return f"{name} {cpu.get('cpu family')}/{cpu.get('model')}", (
        f"{len(os.sched_getaffinity(0))} cores, `{instruction_set()}` kernels ({narrow}), "
        f"FMA peak {fma_peak() / 1e9:.0f} GFLOP/s a core; {peers}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; all by default")
    parser.add_argument("--write-docs", action="store_true", help="with these suites' results")
    arguments = parser.parse_args()
    if set(arguments.suites) - set(SUITES):
        parser.error("name suites from the list in --help")
    (processor, machine), tables = describe_machine(), {}
    print(f"{processor}: {machine}")
    for name in arguments.suites or SUITES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            table = tables[name] = process.submit(run_suite, name).result()
        if table.rows:
            print(f"\n{name}\n{report.markdown(table.columns, table.rows)}", flush=True)
    print(f"\n{report.verdicts(tables)}")
    if arguments.write_docs:
        report.write_docs(tables, processor, machine, whole=not arguments.suites)


if __name__ == "__main__":
    main()
