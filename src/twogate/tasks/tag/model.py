"""A trained tagger. Using it needs no PyTorch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.core.stages import Embedding
from twogate.data.batching import evenly_spread
from twogate.data.messages import note, quoted
from twogate.data.reading import with_reading
from twogate.data.tables import Source
from twogate.data.text.sentences import Sentences
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import StoredTask
from twogate.tasks.base import Examples, Place, TaskModel
from twogate.tasks.labels import label_metrics
from twogate.tasks.settings import from_json, to_json
from twogate.tasks.tag.chains import Chains
from twogate.tasks.tag.encoding import Encoding, characters
from twogate.tasks.tag.lexicon import Lexicon
from twogate.tasks.tag.reading import Columns, Texts
from twogate.tasks.tag.spans import allowed_steps, mark_spans, span_metrics
from twogate.tasks.tag.splitting import Splitting

LONGEST = 2_000  # words that are tagged in one piece, which bounds the memory


@dataclass(frozen=True)
class Settings:
    columns: Columns
    encoding: Encoding
    lexicon: Lexicon
    splitting: Splitting
    whole_spans: bool  # the tags mark spans, all well formed in training, so predictions are too

    @classmethod
    def fit(cls, columns: Columns, sentences: Sentences) -> Settings:
        lexicon = Lexicon.fit(sentences)
        whole = mark_spans(lexicon.tags) and _are_well_formed(lexicon, sentences)
        return cls(columns, Encoding.fit(sentences), lexicon, Splitting.fit(sentences), whole)

    @property
    def allowed(self) -> Array | None:
        return allowed_steps(self.lexicon.tags) if self.whole_spans else None

    def check_tags(self, sentences: Sentences) -> None:
        """Refuse data whose tags are of another kind than those of training."""
        tags = sentences.tags[sentences.tagged]
        strange = tags[self.lexicon.indices(tags) < 0]
        names = quoted(list(dict.fromkeys(strange)))
        if len(strange) > 0.75 * len(tags):
            raise InputError(
                f"{sentences.name} has tags such as {names}, and training had "
                f"{quoted(self.lexicon.tags)}. Give a file with the same kind of tags, in the same "
                "column."
            )
        if len(strange):
            note(
                f"{sentences.name}: {len(strange):,} words have tags that training did not "
                f"({names}), and count as errors."
            )


def _are_well_formed(lexicon: Lexicon, sentences: Sentences) -> bool:
    """True of BIO, but for a few slips; not of the older scheme whose spans may begin with I."""
    tags = np.insert(lexicon.indices(sentences.tags), sentences.starts, len(lexicon.tags))
    known = (tags[:-1] >= 0) & (tags[1:] >= 0)
    slips = (known & ~allowed_steps(lexicon.tags)[tags[:-1], tags[1:]]).sum()
    return bool(slips <= 0.01 * (sentences.tagged & (sentences.tags != "O")).sum())


class Tagger(TaskModel):
    """Gives each word of a sentence a tag."""

    task = "tag"

    def __init__(self, chains: Chains, settings: Settings, report: dict[str, Any]) -> None:
        self._chains, self._settings, self.report = chains, settings, report

    @property
    def tags(self) -> list[str]:
        """The tags that it can give, the commonest first."""
        return list(self._settings.lexicon.tags)

    def evaluate(self, data: Source, **reading: Any) -> dict[str, Any]:
        """Score the tags, beside those of a baseline that gives each word its commonest one."""
        sentences = self._settings.columns.for_scoring(with_reading(data, **reading))
        self._settings.check_tags(sentences)
        return metrics_of(self._chains, self._settings, sentences)

    def predict(
        self,
        data: Source | Texts,
        *,
        plot: StrPath | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Return a row for each word: its sentence, itself, its tag and that tag's probability.

        Beside a file or dataframe, `data` may be a list of texts, or of lists of words.
        """
        if plot is not None:
            raise InputError("--plot draws forecasts. For a tagger, use `twogate inspect`.")
        sentences = self._read(with_reading(data, **reading))
        tags, chances = _tag(self._chains, self._settings, sentences)
        ids = pd.Series(np.repeat(sentences.ids, sentences.lengths)).infer_objects()
        return pd.DataFrame(
            {
                "sentence": ids.astype("str") if ids.dtype == object else ids,
                "word": pd.Series(sentences.words, dtype="str"),
                "prediction": pd.Series(tags, dtype="str"),
                "probability": chances.round(4),
            }
        )

    def _examples(self, data: Source, *, most: int) -> dict[str, Examples]:
        everything = self._read(data).cut_to(LONGEST)
        if not len(everything):
            raise InputError(f"{everything.name} has no words. Expected CoNLL or some text.")
        sentences = everything[evenly_spread(len(everything), most)]
        encoded = self._settings.encoding.encode(sentences)
        chosen = evenly_spread(len(encoded.spellings), most)
        tagged = sentences.tagged.all()

        def of_sentence(number: int) -> Place:
            rows = sentences.rows[sentences.starts[number] : sentences.starts[number + 1]]
            return Place(f"sentence {sentences.ids[number]}", rows)

        def of_spelling(number: int) -> Place:
            word = encoded.spellings[chosen[number]]
            return Place("word", sentences.rows[sentences.words == word][:1])

        return {
            "sentence": Examples(
                *self._chains.inputs(encoded, np.arange(len(sentences))),
                tokens=sentences.split(sentences.words),
                step_labels=sentences.split(sentences.tags) if tagged else None,
                available=len(everything),
                place=of_sentence,
            ),
            "spelling": Examples(
                *encoded.characters.padded(chosen),
                tokens=[list(characters(encoded.spellings[index])) for index in chosen],
                available=len(set(everything.words)),
                place=of_spelling,
            ),
        }

    def _read(self, data: Source | Texts) -> Sentences:
        settings = self._settings
        return settings.columns.for_tagging(data, {*self.tags}, settings.splitting.split)

    def _to_stored(self) -> StoredTask:
        settings = to_json(self._settings) | {"report": self.report}
        return StoredTask(self.task, dict(vars(self._chains)), settings)

    @classmethod
    def _from_stored(cls, stored: StoredTask) -> Self:
        values = dict(stored.settings)
        report = dict(values.pop("report"))
        chains, settings = Chains(**stored.chains), from_json(Settings, values)
        _check_fit(chains, settings)
        return cls(chains, settings, report)

    def __repr__(self) -> str:
        return f"Tagger({len(self.tags):,} tags)"


Model = Tagger


def _check_fit(chains: Chains, settings: Settings) -> None:
    encoding = settings.encoding
    for chain, vocabulary in (
        (chains.word, encoding.features),
        (chains.spelling, encoding.characters),
    ):
        table = chain.stages[0]
        if not isinstance(table, Embedding) or table.weight.shape[0] != len(vocabulary):
            raise ValueError("a vocabulary does not fit its embedding")
    width = (chains.word.output_size or 0) + (chains.spelling.output_size or 0)
    sizes = (chains.sentence.input_size, chains.sentence.output_size)
    timed = [chain.returns_sequences for chain in (chains.sentence, chains.spelling, chains.word)]
    if sizes != (width, len(settings.lexicon.tags)) or timed != [True, False, False]:
        raise ValueError("the chains do not fit each other and the tags")


def _tag(chains: Chains, settings: Settings, sentences: Sentences) -> tuple[Array, Array]:
    encoded = settings.encoding.encode(sentences.cut_to(LONGEST))
    tags, chances = chains.tag(encoded, settings.allowed)
    return settings.lexicon.names(tags), chances


def metrics_of(chains: Chains, settings: Settings, sentences: Sentences) -> dict[str, Any]:
    lexicon, true, tagged = settings.lexicon, sentences.tags, sentences.tagged
    usual = lexicon.usual(sentences.words)
    unseen = tagged & (usual < 0)

    def figures(predicted: Array) -> dict[str, Any]:
        right = predicted == true
        found: dict[str, Any] = {
            "accuracy": float(right[tagged].mean()),
            "unseen_accuracy": float(right[unseen].mean()) if unseen.any() else None,
        }
        if mark_spans(lexicon.tags):
            scored = sentences.split(np.where(tagged, predicted, "O"))
            spans = span_metrics(sentences.split(true), scored)
            found |= {"span_f1": spans["f1"], "spans": spans}
        return found

    predicted = _tag(chains, settings, sentences)[0]
    baseline = figures(lexicon.names(np.where(usual < 0, lexicon.fallback, usual)))
    baseline.pop("spans", None)
    return (
        figures(predicted)
        | {"unseen_count": int(unseen.sum()), "sentences": len(sentences), "baseline": baseline}
        | label_metrics(true[tagged], predicted[tagged])
    )
