"""A trained translator: evaluating, predicting and storing it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.data.batching import Ragged, evenly_spread
from twogate.data.messages import quoted
from twogate.data.reading import with_reading
from twogate.data.tables import Source, Table
from twogate.data.text.pairs import Layout, Pairs, Sources, read_pairs, read_sources
from twogate.data.text.vocabulary import UNKNOWN
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import StoredTask
from twogate.tasks.base import Examples, Place, TaskModel
from twogate.tasks.settings import from_json, to_json
from twogate.tasks.translate import BEAM
from twogate.tasks.translate.network import Decoding, EncoderDecoder, decoder_name
from twogate.tasks.translate.scoring import errors, references_of
from twogate.tasks.translate.search import BOUNDARY
from twogate.tasks.translate.symbols import MOST_SYMBOLS, Symbols
from twogate.training.options import check_count

_WIDEST_BEAM = 100


@dataclass(frozen=True)
class LengthLimits:
    """The lengths that training saw, which bound an output that fails to end."""

    longest_source: int
    longest_target: int
    stretch: float  # target symbols allowed for each source symbol
    slack: int  # and beyond those

    def __post_init__(self) -> None:
        if not all(0 < value <= 2 * MOST_SYMBOLS for value in vars(self).values()):
            raise ValueError("a length is out of range")

    @classmethod
    def of_lengths(cls, sources: Array, targets: Array) -> LengthLimits:
        stretch = round(1.5 * float(targets.sum() / sources.sum()), 4)
        slack = max(0, int((targets - stretch * sources).max())) + 3
        return cls(int(sources.max()), int(targets.max()), stretch, slack)

    def limits(self, lengths: Array) -> Array:
        allowed = np.minimum(self.stretch * lengths, 2 * self.longest_target)
        limits: Array = allowed.astype(np.int64) + self.slack
        return limits


@dataclass(frozen=True)
class Settings:
    source: Symbols
    target: Symbols
    reach: LengthLimits
    attention: bool
    layout: Layout


@dataclass(frozen=True, eq=False, repr=False)
class Translator(TaskModel):
    """Turns a source text into a target text. `beam=1` asks any method for greedy search."""

    task = "translate"
    _network: EncoderDecoder
    _settings: Settings
    report: dict[str, Any] = field(default_factory=dict)

    def predict(
        self,
        data: Source | list[str],
        *,
        plot: StrPath | None = None,
        beam: int = BEAM,
        **reading: Any,
    ) -> pd.DataFrame:
        """Translate a table, a file of pairs, or a file or list of sources: one row for each."""
        if plot is not None:
            raise InputError("--plot draws forecasts, and this model translates. Leave it out.")
        check_count("beam", beam, 1, _WIDEST_BEAM)
        sources = self._sources(with_reading(data, **reading))
        distinct = list(dict.fromkeys(sources.texts))
        found = dict(zip(distinct, self._translated(distinct, beam), strict=True))
        layout = self._settings.layout
        name = layout.source if layout.sure and layout.source != "prediction" else "source"
        columns = {name: sources.written, "prediction": [found[text] for text in sources.texts]}
        return pd.DataFrame(columns, dtype="str")

    def evaluate(
        self,
        data: Source,
        *,
        beam: int = BEAM,
        **reading: Any,
    ) -> dict[str, Any]:
        """Return `sequence_error` and `token_error` over the distinct sources.

        Rows that share a source are its references, and the closest one counts.
        """
        check_count("beam", beam, 1, _WIDEST_BEAM)
        settings, target = self._settings, self._settings.target
        pairs = read_pairs(with_reading(data, **reading), usual=settings.layout)
        self._note_strange_sources(pairs.sources, pairs.table)
        self._note_strange_targets(pairs)
        pairs.table.log_notes()
        references = references_of(pairs, settings.source)
        predictions = self._translated(list(references), beam)
        wrong = [
            {"source": source, "prediction": prediction, "references": accepted}
            for (source, accepted), prediction in zip(references.items(), predictions, strict=True)
            if prediction not in accepted
        ]
        return errors(predictions, references.values(), target.unit) | {
            "sources": len(references),
            "references": sum(map(len, references.values())),
            "unit": target.unit,
            "beam": int(beam),
            "mistakes": [wrong[index] for index in evenly_spread(len(wrong), 5)],
        }

    def _search(self, sources: Ragged, beam: int) -> list[list[int]]:
        """The target ids for each encoded source."""
        return self._network.translate(sources, self._settings.reach.limits(sources.lengths), beam)

    def _translated(self, texts: Sequence[str], beam: int) -> list[str]:
        sources = self._settings.source.encode(texts)
        with np.errstate(invalid="ignore"):
            outputs = self._search(sources, beam)
        if sum(map(bool, outputs)) < np.count_nonzero(sources.lengths):
            raise InputError("The model's scores are not finite. Copy or train it again.")
        return [" ".join(self._settings.target.decode(ids).split()) for ids in outputs]

    def _sources(self, data: Source | list[str]) -> Sources:
        settings = self._settings
        inside = {*"".join(settings.source.vocabulary.tokens)}
        inside |= {" "} if settings.source.unit == "tokens" else set()
        sources = read_sources(
            data, settings.layout, is_target=settings.target.covers, inside=inside
        )
        self._note_strange_sources(sources.texts, sources.table)
        sources.table.log_notes()
        return sources

    def _note_strange_sources(self, sources: list[str], table: Table) -> None:
        source, longest = self._settings.source, self._settings.reach.longest_source
        ids = source.encode(sources)
        rows = np.unique(
            np.searchsorted(ids.starts, np.flatnonzero(ids.values == UNKNOWN), "right")
        )
        if len(rows):
            texts = (source.recase(sources[row - 1]) for row in rows[:100])
            met = dict.fromkeys(symbol for text in texts for symbol in source.split(text))
            unseen = [symbol for symbol in met if source.nearest(symbol) not in source.vocabulary]
            table.note(
                f"{len(rows):,} of {len(ids):,} sources have {source.unit} that the model does not "
                f"know, such as {quoted(unseen[:5])}. They are read as unknown."
            )
        if count := int(np.sum((ids.lengths > 1.5 * longest) | (ids.lengths == MOST_SYMBOLS))):
            cut = ids.lengths.max() == MOST_SYMBOLS
            table.note(
                f"{count:,} of {len(ids):,} sources are too long to translate well: the longest in "
                f"training had {longest:,} {source.unit}."
                + (f" Only the first {MOST_SYMBOLS:,} are read." if cut else "")
            )

    def _note_strange_targets(self, pairs: Pairs) -> None:
        target = self._settings.target
        unseen = [
            next((symbol for symbol in target.split(text) if symbol not in target.vocabulary), "")
            for text in pairs.targets
        ]
        if symbols := list(filter(None, unseen)):
            pairs.table.note(
                f"{len(symbols):,} of {len(unseen):,} targets have {target.unit} that the model "
                f"never writes, such as {quoted(list(dict.fromkeys(symbols))[:5])}, so they cannot "
                "be matched."
            )

    def _examples(self, data: Source, *, most: int) -> dict[str, Examples]:
        """The encoder on the sources, and each decoder layer as it writes its own prediction."""
        source, target = self._settings.source, self._settings.target
        given = self._sources(data)
        distinct = list(dict.fromkeys(filter(None, given.texts)))
        if not distinct:
            raise InputError("Every source is empty. Give a file with text to translate.")
        texts = [distinct[index] for index in evenly_spread(len(distinct), most)]
        sources, rows, count = source.encode(texts), np.arange(len(texts)), len(distinct)
        outputs = self._search(sources, BEAM)
        x, lengths = sources.padded(rows)
        # Recasing may change a text's length, and then only its result fits the steps.
        shown = [t if len(t) == len(source.recase(t)) else source.recase(t) for t in texts]
        tokens = [list(source.split(text)[:MOST_SYMBOLS]) for text in shown]

        def place(number: int) -> Place:
            return Place(rows=[given.table.sheet_rows[given.texts.index(texts[number])]])

        examples = {"encoder": Examples(x, lengths, tokens, available=count, place=place)}

        previous, steps = Ragged.of_tokens([[BOUNDARY, *ids] for ids in outputs]).padded(rows)
        written = [["<start>", *target.vocabulary.decode(ids)] for ids in outputs]
        decoding = Decoding(self._network, x, lengths)
        layers = zip(list(decoding.states), decoding.inputs(previous), strict=False)
        return examples | {
            decoder_name(index): Examples(
                inputs, steps, written, state=state, available=count, place=place
            )
            for index, (state, inputs) in enumerate(layers)
        }

    def _to_stored(self) -> StoredTask:
        settings = to_json(self._settings) | {"report": self.report}
        return StoredTask(self.task, self._network.chains, settings)

    @classmethod
    def _from_stored(cls, stored: StoredTask) -> Self:
        values = dict(stored.settings)
        report = dict(values.pop("report"))
        settings = from_json(Settings, values)
        network = EncoderDecoder(stored.chains, settings.attention)
        # One step on the highest ids shows that the chains fit each other and the vocabularies.
        source, target = (len(side.vocabulary) for side in (settings.source, settings.target))
        with np.errstate(invalid="ignore"):
            decoding = Decoding(network, np.array([[source - 1]]), np.ones(1, np.int64))
            if decoding.logits(np.array([[target - 1]])).shape != (1, 1, target):
                raise ValueError("the target's vocabulary does not fit the network")
        return cls(network, settings, report)

    def __repr__(self) -> str:
        s = self._settings
        return f"Translator({s.source.unit} to {s.target.unit}, attention={s.attention})"


Model = Translator
