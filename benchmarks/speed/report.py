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
VERDICT_COLUMNS = ["measure", "result", "target", ""]

_BLOCK = re.compile(r"(<!-- bench: (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def markdown(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [columns, ["---", *["---:"] * (len(columns) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def verdicts(tables: Mapping[str, Table]) -> str:
    rows = [row for table in tables.values() for row in table.verdicts]
    return markdown(VERDICT_COLUMNS, rows)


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


def write_docs(tables: Mapping[str, Table], processor: str, machine: str, whole: bool) -> None:
    """Unless these are the `whole` benchmark, the other suites' results stay as they are."""
    blocks = {
        name: f"{markdown(table.columns, table.rows)}\n\n*{processor}*"
        for name, table in tables.items()
        if table.rows
    }
    if HEADLINE.keys() <= tables.keys():
        blocks["headline"] = _headline(tables)
        _chart(tables)

    def rewritten(match: re.Match[str]) -> str:
        start, name, old, end = match.groups()
        if name == "machine":
            others = [line for line in old.splitlines() if not line.startswith(f"- {processor}:")]
            return "\n".join([start + f"- {processor}: {machine}", *([] if whole else others), end])
        return f"{start}{blocks[name]}\n{end}" if name in blocks else match[0]

    for page in PAGES:
        page.write_text(_BLOCK.sub(rewritten, page.read_text(encoding="utf-8")), encoding="utf-8")
