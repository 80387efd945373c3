"""Writes the results into the documentation: tables between marker comments, and a chart."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.results import Table

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "docs/performance.md", ROOT / "README.md"]
CHART = ROOT / "docs/images/speed.png"
HEADLINE = {
    "gru_inference": "GRU inference",
    "gru_training": "GRU training",
    "lstm_inference": "LSTM inference",
    "lstm_training": "LSTM training",
}
COLOURS = ["#0b5fa5", "#7fb3dd", "#c2610c", "#efb583"]


def markdown(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [columns, ["---", *["---:"] * (len(columns) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def verdicts(tables: Mapping[str, Table]) -> str:
    rows = [row for table in tables.values() for row in table.verdicts]
    return markdown(["measure", "result", "target", ""], rows)


def _headline(tables: Mapping[str, Table]) -> str:
    shapes = tables["gru_inference"].ratios
    rows = [[shape, *(f"{tables[n].ratios[shape]:.2f}" for n in HEADLINE)] for shape in shapes]
    return markdown([tables["gru_inference"].columns[0], *HEADLINE.values()], rows)


def _chart(tables: Mapping[str, Table]) -> None:
    figure = Figure(figsize=(9, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    shapes = list(tables["gru_inference"].ratios)
    for index, (name, title) in enumerate(HEADLINE.items()):
        places = [place + 0.21 * (index - 1.5) for place in range(len(shapes))]
        ratios = list(tables[name].ratios.values())
        bars = axes.bar(places, ratios, 0.2, label=title, color=COLOURS[index])
        axes.bar_label(bars, fmt="%.1f", fontsize=7.5)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(shapes)), shapes, fontsize=8.5)
    axes.set(xlabel="batch, time, input, hidden", ylabel="the best peer's time over ours")
    axes.set_title("Speed on one thread (above 1, twogate is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="upper left")
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART)


def write_docs(tables: Mapping[str, Table], machine: str) -> None:
    blocks = {name: markdown(t.columns, t.rows) for name, t in tables.items() if t.rows}
    blocks |= {"machine": machine, "targets": verdicts(tables), "headline": _headline(tables)}
    for page in PAGES:
        page.write_text(
            re.sub(
                r"(<!-- bench: (\w+) -->\n).*?(<!-- end -->)",
                lambda match: (
                    f"{match[1]}{blocks[match[2]]}\n{match[3]}" if match[2] in blocks else match[0]
                ),
                page.read_text(encoding="utf-8"),
                flags=re.DOTALL,
            ),
            encoding="utf-8",
        )
    _chart(tables)
