"""`twogate demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.output import JsonFlag, notes, print_json, results


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ] = Path("twogate-demo.safetensors"),
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed repeats a run.")] = 0,
    json: JsonFlag = False,
) -> None:
    """Train a GRU to add two marked numbers, then save, inspect and stream it.

    The report goes beside the model, as .html.
    """
    from twogate.api.training import demo

    notes.print("The adding problem: of 50 random numbers two are marked. What is their sum?")
    found = demo(output, seed=seed)
    if json:
        print_json(found)
        return
    results.print(
        f"\nA GRU of {found['hidden']} units, after {found['updates']:,} updates, has a mean "
        f"squared error of {found['mse']:.5f}\non new sequences. Always answering 1 has "
        f"{found['baseline_mse']:.3f}.\n"
    )
    results.print("The update gate z is the share of the state that a step keeps. Its mean:")
    for name, value in found["update_gate"].items():
        results.print(f"  {name + ' steps':<15} {value:.3f}  {_bar(value)}")
    results.print(
        f"\nSaved {found['model']}. Loaded again, and fed the report's sequence 0 step by step:"
    )
    _print_stream(found["stream"])
    results.print(f"\nOpen {found['report']} in a browser to see every gate at every step.")


def _print_stream(stream: dict[str, Any]) -> None:
    marked, last = stream["marked"], len(stream["marked"]) - 1
    results.print(f"  step  value          {'z':<27}  output")
    shown = [t for t in range(last + 1) if t in (0, last) or any(marked[max(t - 1, 0) : t + 2])]
    for t in shown:
        if t and t - 1 not in shown:
            results.print("   ...")
        z = stream["update_gate"][t]
        results.print(
            f"  {t:4}  {stream['values'][t]:.3f} {'marked' if marked[t] else '':<7}  "
            f"{z:.3f}  {_bar(z):<20}  {stream['outputs'][t]:6.3f}"
        )
    results.print(
        f"The last output is the answer: {stream['outputs'][-1]:.3f}. "
        f"The true sum is {stream['answer']:.3f}."
    )


def _bar(share: float) -> str:
    return "#" * round(20 * share)
