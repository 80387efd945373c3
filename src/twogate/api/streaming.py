"""Answering lines of text, each as it arrives."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from twogate.api.models import Model, network_of
from twogate.core.arrays import Array, floats
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.data.reading import Reading
from twogate.data.tables.loading import JSON_OBJECT
from twogate.data.tables.rows import NOT_TEXT, SOURCE, Row, split, whole_rows
from twogate.errors import InputError
from twogate.formats.rewrites import as_chain
from twogate.graph.model import Graph
from twogate.graph.sizes import listed
from twogate.tasks.base import ChainModel, TaskModel

if TYPE_CHECKING:
    from twogate.tasks.forecast.streaming import ForecastStream
    from twogate.tasks.supervised.model import SupervisedModel
    from twogate.tasks.supervised.streaming import SequenceStreams

_PLACE = re.compile(rf"^{SOURCE}, lines? [^:]*: ")  # an answer has its own line number


class Answer(NamedTuple):
    """What came of one line. A header has only a note, and a bad line only an error."""

    line: int
    output: Array | None = None  # NaN until a model with a fixed window has enough steps
    note: str | None = None
    error: str | None = None


def stream_lines(model: Model, lines: Iterable[str], **options: Any) -> Iterator[Answer]:
    """Feed `model` one row per line, in constant memory. A bad line leaves the state as it was.

    A row holds the model's inputs, or one token. After a header, a trained task takes the rows of a
    table like the one that it was trained on. To a model of texts, each line is a whole text.
    A graph's row is its step's inputs, flattened and in order. Empty lines are passed over.
    """
    reading = Reading.of(**options)
    if reading.sheet:
        raise InputError("--sheet is for workbooks, and a stream is text. Leave it out.")
    if (task := _supervised(model)) and task.chain.takes_tokens:
        yield from _texts(task, lines)
        return
    session = _GraphSession(model) if isinstance(model, Graph) else _Session(model)
    for number, line in whole_rows(
        lines, lambda: len(session.header.cells) if session.header else 0
    ):
        try:
            if number < (reading.header or 0):
                continue
            row = split(line, session.header, reading)
            if any(row.cells) and (answer := session.answer(number, row)):
                yield answer
        except InputError as error:
            yield Answer(number, error=_PLACE.sub("", str(error)))


def _supervised(model: object) -> "SupervisedModel[Any] | None":
    has_cases = isinstance(model, ChainModel) and hasattr(model, "per_step")
    return cast("SupervisedModel[Any]", model) if has_cases else None


def _texts(model: "SupervisedModel[Any]", lines: Iterable[str]) -> Iterator[Answer]:
    from twogate.tasks.supervised.texts import Texts

    assert isinstance(model._inputs, Texts)
    answers = "labels' probabilities" if model.task == "classify" else "targets"
    note: str | None = f"each line is a text, and each answer has the {answers}."
    for number, line in enumerate(lines, start=1):
        if JSON_OBJECT.match(line):
            with suppress(InputError):
                line = split(line, Row([model._inputs.column], ",")).cells[0] or line
        if "\0" in line:
            yield Answer(number, error=NOT_TEXT)
        elif len(tokens := model._inputs.encode_text(line)):
            yield Answer(number, model.chain(tokens), note)
            note = None


class _GraphSession:
    header = None

    def __init__(self, graph: Graph) -> None:
        self._stream, states = graph.stream(), graph.states
        self._shapes = {name: shape for name, shape in graph.inputs.items() if name not in states}
        self._ends = np.cumsum([0, *map(math.prod, self._shapes.values())])
        self._started = False

    def answer(self, line: int, row: Row) -> Answer:
        if len(row.cells) != (width := self._ends[-1]):
            raise InputError(
                f"expected {width} numbers, for {listed(self._shapes)}; got {len(row.cells)}."
            )
        first, self._started = not self._started, True
        if first and (row.is_words or line == row.reading.header):
            return Answer(line, note="taken as a header. Columns are read by position.")
        values = np.array([row.number(column) for column in range(width)])
        parts = zip(np.split(values, self._ends[1:-1]), self._shapes.values(), strict=True)
        before = self._stream.state
        result = self._stream.step(*(part.reshape(shape) for part, shape in parts))
        outputs = result if isinstance(result, tuple) else (result,)
        y = np.concatenate([output.ravel() for output in outputs])
        if not all(np.isfinite(array).all() for array in (y, *self._stream.state.values())):
            self._stream.state = before
            raise InputError("the model's output is not finite. Check the units of this row.")
        return Answer(line, y.astype(np.int8) if y.dtype == bool else y)


class _Session:
    def __init__(self, model: Recurrent | Chain | TaskModel) -> None:
        self._model = model
        self._chain = as_chain(network_of(model))
        self._stream = self._chain.stream()
        self._width = self._chain.input_size or 1
        self._steps = 0
        self.header: Row | None = None  # of a table, whose rows `_table` answers
        self._table: ForecastStream | SequenceStreams | None = None
        self._columns_in_doubt = False  # after a header that a model with named inputs refused
        self._warning: str | None = None  # about the latest output

    def answer(self, line: int, row: Row) -> Answer:
        if not (self._table or self._steps) and (names := self._implied_header(row)):
            header = row._replace(cells=names)
            self._table, self.header = self._table_under(header), header
        if self._table:
            output, note = self._table.answer(line, row)
            return Answer(line, output, " ".join(filter(None, [self._warning, note])) or None)
        if not self._steps and (row.is_words or line == row.reading.header):
            self._columns_in_doubt = isinstance(self._model, ChainModel)
            self._table = self._table_under(row)
            self.header, self._columns_in_doubt = row if self._table else None, False
            by = "name" if self._table else "position"
            return Answer(line, note=f"taken as a header. Columns are read by {by}.")
        if self._columns_in_doubt:
            raise InputError("the header was refused, so the columns are unknown. Send another.")
        output = self._run(self._numbers(row))
        return Answer(line, output, self._warning)

    def _implied_header(self, row: Row) -> list[str]:
        """A JSON object's names, or the numbers of the columns of a table without a header."""
        if row.names or not isinstance(model := self._model, ChainModel):
            return list(row.names)
        numbered = re.match(r"column \d", model.input_names[0]) and len(row.cells) != self._width
        if row.reading.header == 0 or (numbered and not row.is_words):
            return [f"column {number + 1}" for number in range(row.written)]
        return []

    def _run(self, x: Array) -> Array:
        """The output after the steps `x`, which are taken back if the last overflows the model."""
        chain, before, self._warning = self._chain, self._stream.state, None
        y: Array = self._stream.process(x)[-1]
        if not np.isfinite(y).all():
            if self._overflows_alone(x[-1]):
                self._stream.state = before
                raise InputError("the model's output is not finite. Check the units of this row.")
            if self._steps + len(x) >= (chain.window or 0):
                self._warning = (
                    "the output is not finite. Check the units of the rows in the window."
                )
        if not self._steps and not chain.returns_sequences and not chain.window:
            self._warning = (
                "each answer is the model's result for all rows so far, as one sequence."
            )
        if isinstance(self._model, ChainModel) and not self._warning:
            self._warning = self._model._far_outside(x[-1:])
        self._steps += len(x)
        return y

    def _overflows_alone(self, step: Array) -> bool:
        """Whether to blame `step`. An older one in a window leaves only if new ones are taken."""
        window = self._chain.window
        return not window or not np.isfinite(self._chain(np.repeat([step], window, axis=0))).all()

    def _table_under(self, row: Row) -> "ForecastStream | SequenceStreams | None":
        """What answers the rows under this header, unless they are the network's own inputs."""
        model = self._model
        if (task := _supervised(model)) and row.cells != task.input_names:
            from twogate.tasks.supervised.signals import Signals
            from twogate.tasks.supervised.streaming import SequenceStreams

            assert isinstance(task._inputs, Signals)
            return SequenceStreams(self._chain, task._inputs, row, task._far_outside)
        if isinstance(model, ChainModel) and row.cells != model.input_names:
            from twogate.tasks.forecast.model import Forecaster
            from twogate.tasks.forecast.streaming import ForecastStream

            if not isinstance(model, Forecaster):
                raise InputError(f"expected the header {','.join(model.input_names)}.")
            return ForecastStream(model._settings, row, self._run)
        if len(row.cells) != self._width:
            raise InputError(f"expected {self._expected()}, got {' '.join(row.cells)[:40]!r}.")
        return None

    def _expected(self) -> str:
        if self._chain.takes_tokens:
            return "one token"
        names = self._model.input_names if isinstance(self._model, ChainModel) else []
        shown = f" ({', '.join(map(repr, names))}), or a header first" if names else ""
        return f"{self._width} number{'s' * (self._width > 1)}{shown}"

    def _numbers(self, row: Row) -> Array:
        """The row as a chunk of one step."""
        if len(row.cells) != self._width:
            commas = row.separator == "," and len(row.cells) > self._width
            hint = " A decimal comma needs a semicolon after each number." if commas else ""
            raise InputError(f"expected {self._expected()}, got {len(row.cells)}.{hint}")
        values = np.array([row.number(column) for column in range(self._width)])
        if self._chain.takes_tokens:
            return values
        x = floats(values, "A row", self._chain.dtype)
        if not np.isfinite(x).all():
            raise InputError(f"{values[~np.isfinite(x)][0]:g} is too large for {x.dtype}.")
        return x[None]
