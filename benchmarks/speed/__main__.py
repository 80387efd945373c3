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
from twogate.core.engine import instruction_set


def describe_machine() -> str:
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    peak = fma_peak() / 1e9
    peers = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "jax", "onnxruntime", "openvino", "tract")
    )
    return (
        f"Measured on {cpu.get('model name')} (family {cpu.get('cpu family')}, model "
        f"{cpu.get('model')}), {len(os.sched_getaffinity(0))} cores, "
        f"`{instruction_set()}` kernels, FMA peak {peak:.0f} GFLOP/s a core; {peers}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; all by default")
    parser.add_argument("--write-docs", action="store_true", help="needs all the suites")
    arguments = parser.parse_args()
    if set(arguments.suites) - set(SUITES) or (arguments.suites and arguments.write_docs):
        parser.error("name suites from the list in --help, or pass --write-docs alone")
    machine, tables = describe_machine(), {}
    print(machine)
    for name in arguments.suites or SUITES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            table = tables[name] = process.submit(run_suite, name).result()
        if table.rows:
            print(f"\n{name}\n{report.markdown(table.columns, table.rows)}", flush=True)
    print(f"\n{report.verdicts(tables)}")
    if arguments.write_docs:
        report.write_docs(tables, machine)


if __name__ == "__main__":
    main()
