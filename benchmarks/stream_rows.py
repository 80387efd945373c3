"""The time that `twogate stream` takes over a table's row, beyond the network's own step.

python benchmarks/stream_rows.py [ROWS]

docs/streams.md has the results.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

import twogate as tg
from twogate.api.streaming import stream_lines
from twogate.tasks.base import ChainModel

TARGET = 1.0  # milliseconds
WARM_UP = 120  # rows, after which a stream keeps as many as it ever will
SMALL = {"hidden": 16, "epochs": 1, "progress": False}


def readings(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(500, 90, (rows, 8)).round(2)).add_prefix("x")
    hours = pd.date_range("2024-01-13", periods=rows, freq="h")
    return table.assign(time=hours, sky=rng.choice(["sun", "rain", "fog"], rows))


def cases(rows: int) -> Iterator[tuple[str, ChainModel, str]]:
    """A name, a model, and the text that it is to be fed."""
    table, training = readings(WARM_UP + rows), readings(600)
    model = tg.train("forecast", training, target="x0", window=24, horizon=6, **SMALL)
    european = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M", "index": False}
    yield "forecaster, ISO dates", model, table.to_csv(index=False)
    yield "forecaster, `13.01.2024 00:00` and `512,5`", model, table.to_csv(**european)
    gaps = table[table.index % 10 != 9]
    yield "forecaster, every tenth hour absent", model, gaps.to_csv(index=False)
    training = training.assign(run=training.index // 20, kind=training.index // 20 % 2)
    model = tg.train("classify", training, id="run", label="kind", **SMALL)
    table = table.assign(run=table.index % 5)
    yield "classifier", model, table.to_csv(index=False)
    yield "classifier, `512,5`", model, table.to_csv(**european)


def row_milliseconds(model: ChainModel, text: str) -> float:
    """The mean, in processor time."""
    times = []
    for answer in stream_lines(model, text.splitlines()):
        assert answer.error is None, answer.error
        times.append(time.process_time())
    return 1e3 * float(np.diff(times[WARM_UP:]).mean())


def step_milliseconds(model: ChainModel, steps: int = 1000) -> float:
    stream, x = model.stream(), np.ones(len(model.input_names))
    stream.process(np.tile(x, (WARM_UP, 1)))
    start = time.process_time()
    for _ in range(steps):
        stream.step(x)
    return 1e3 * (time.process_time() - start) / steps


def main(rows: int = 2000) -> None:
    tg.set_num_threads(1)
    print("| Stream | Network, ms | Beyond it, ms |\n|---|---|---|")
    slowest = 0.0
    for name, model, text in cases(rows):
        network = step_milliseconds(model)
        beyond = row_milliseconds(model, text) - network
        slowest = max(slowest, beyond)
        print(f"| {name} | {network:.2f} | {beyond:.2f} |", flush=True)
    if slowest > TARGET:
        raise SystemExit(f"A row took {slowest:.2f} ms, and the target is {TARGET:g}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
