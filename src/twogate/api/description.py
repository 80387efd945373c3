"""What an export says of itself, so that it can be used without twogate.

It is one description, which becomes the comment of a C header and the metadata of an ONNX file.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twogate._files import StrPath, check_companion, write_bytes
from twogate.core.chain import Chain
from twogate.tasks.base import ChainModel

_VOCABULARY_MARK = rb'\A\{\s*"twogate": "vocabulary"'
_OUTPUTS = {
    "forecast": "NAME+k is the forecast of NAME for k steps after the window's last row, in the "
    "data's own units. NAME_qP+k is its quantile P.",
    "classify": "Each output is the probability of its label.",
    "regress": "Each output is in its target's own units.",
}
# A remark, by the pattern of the input names that call for it.
_INPUTS = {
    "calendar": (
        r"^sin\(\w+\*\d+\)$",
        "sin(cycle*n) is the sine of 2 pi n days / length, with days (and their fraction) counted "
        "from 1970-01-01 00:00 (in UTC if times of day have a zone), and a length of 1 for a day, "
        "7 for a week and 365.2425 for a year. cos(cycle*n) is the cosine.",
    ),
    "categories": (
        "=",
        "COLUMN=label is 1 where that column has that label, in any letter case, and 0 elsewhere.",
    ),
    "leads": (r"\[t\+\d+\]$", "NAME[t+k] is the value that NAME has k steps after that row."),
}


@dataclass(frozen=True)
class Description:
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    remarks: dict[str, str] = field(default_factory=dict)  # sentences, by their topic
    facts: dict[str, str] = field(default_factory=dict)  # for a program to read
    vocabulary: dict[Path, bytes] = field(default_factory=dict)  # a text model's file

    def properties(self) -> dict[str, str]:
        """As pairs of texts, with lists in JSON."""
        lists = {"input_names": self.input_names, "output_names": self.output_names}
        named = {
            key: json.dumps(names, ensure_ascii=False) for key, names in lists.items() if names
        }
        return self.facts | named | self.remarks

    def write_vocabulary(self) -> None:
        for path, content in self.vocabulary.items():
            write_bytes(path, content)


def description_of(model: object, path: StrPath) -> Description:
    """For an export to `path`. It refuses now if the vocabulary would replace a user's file."""
    chain = model.chain if isinstance(model, ChainModel) else model
    facts, remarks = {}, {}
    if isinstance(chain, Chain) and (rate := chain._metadata.get("sample_rate")):
        facts["sample_rate"] = str(rate)
        remarks["audio"] = f"A step is a sample at {rate} Hz, and full scale is -1 to 1."
    if not isinstance(model, ChainModel):
        return Description(remarks=remarks, facts=facts)
    chain, facts["task"], vocabulary = model.chain, model.task, {}
    if chain.takes_tokens:
        beside = Path(f"{path}.vocabulary.json")
        check_companion(beside, _VOCABULARY_MARK)
        rules: dict[str, Any] = {"twogate": "vocabulary"} | vars(model)["_inputs"].rules()
        vocabulary[beside] = json.dumps(rules, indent=1).encode()
        facts["vocabulary"] = beside.name
        remarks["inputs"] = f"A step is a word's token. {beside.name} says how a text becomes them."
    else:
        rows = f"the latest {chain.window} rows" if chain.window else "a row at each step"
        remarks["inputs"] = f"It takes {rows}, oldest first, unscaled and with no value missing."
        for topic, (pattern, remark) in _INPUTS.items():
            if any(re.search(pattern, name) for name in model.input_names):
                remarks[topic] = remark
    each = (
        "each step"
        if chain.returns_sequences
        else "each window"
        if chain.window
        else "a whole sequence"
    )
    remarks["outputs"] = f"It gives one row of outputs for {each}. {_OUTPUTS[model.task]}"
    return Description(model.input_names, model.output_names, remarks, facts, vocabulary)
