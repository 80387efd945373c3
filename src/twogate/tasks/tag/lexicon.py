"""The words of training with their commonest tags: what is unseen, and the baseline."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twogate.core.arrays import Array
from twogate.data.text.sentences import Sentences
from twogate.tasks.tag.encoding import normal


@dataclass(frozen=True)
class Lexicon:
    tags: tuple[str, ...]  # the network's outputs, in order
    words: tuple[tuple[str, ...], ...]  # for each tag, the words that have it most often
    fallback: int  # the baseline's tag for an unseen word: the commonest among words met once

    def __post_init__(self) -> None:
        if not 0 <= self.fallback < len(set(self.tags)) == len(self.tags) == len(self.words):
            raise ValueError("the lexicon does not fit its tags")

    @classmethod
    def fit(cls, sentences: Sentences) -> Lexicon:
        pairs, words, tags = Counter[tuple[str, str]](), Counter[str](), Counter[str]()
        for (word, tag), count in Counter(
            zip(sentences.words, sentences.tags, strict=True)
        ).items():
            if tag:
                pairs[normal(word), tag] += count
                words[normal(word)] += count
                tags[tag] += count
        names = sorted(tags, key=lambda tag: (-tags[tag], tag))
        rank = {tag: index for index, tag in enumerate(names)}
        # The last entry for a word wins: its commonest tag, and in a tie the commoner overall.
        usual = dict(sorted(pairs, key=lambda pair: (pairs[pair], -rank[pair[1]])))
        groups: list[list[str]] = [[] for _ in names]
        for word in sorted(usual):
            groups[rank[usual[word]]].append(word)
        rare = [sum(words[word] == 1 for word in group) for group in groups]
        return cls(tuple(names), tuple(map(tuple, groups)), int(np.argmax(rare)))

    @cached_property
    def _usual(self) -> dict[str, int]:
        return {word: index for index, group in enumerate(self.words) for word in group}

    def usual(self, words: Array) -> Array:
        """The index of each word's commonest tag; -1 for an unseen word."""
        return np.fromiter((self._usual.get(normal(word), -1) for word in words), np.int64)

    def indices(self, tags: Array) -> Array:
        """The index of each tag; -1 for none, or one that training did not have."""
        index = {tag: number for number, tag in enumerate(self.tags)}
        return np.fromiter((index.get(tag, -1) for tag in tags), np.int64)

    def names(self, indices: Array) -> Array:
        return np.array(self.tags, object)[indices]
