"""The checkpoint file: safetensors, with what the job was and how far it came as JSON metadata."""

import json
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from twogate.data.messages import flag
from twogate.errors import FileError, InputError

VERSION = 2
_DIGEST_LENGTH = 64
_KEY = "twogate_checkpoint"
MARK = f'"{_KEY}":'.encode()
_WRAPPERS = re.compile(r"\b(stages|layer)\.")  # in the names of version 1's tensors

Json = dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    identity: Json  # the task, its options, and a digest of each table: these must not change
    setting: Json  # threads, ranks and the like: these may, at the cost of other rounding
    method: int = 1  # the version of the task's training method; 1 where a file has none
    histories: list[Json] = field(default_factory=list)  # one for each network begun
    records: list[Json] = field(default_factory=list)  # the log so far
    tensors: dict[str, Tensor] = field(default_factory=dict)  # named "<network's number>.<name>"

    def to_bytes(self) -> bytes:
        described = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "tensors"}
        # Copies, because safetensors refuses tensors that share memory, such as tied weights.
        tensors = {name: t.detach().cpu().contiguous().clone() for name, t in self.tensors.items()}
        return safetensors.torch.save(tensors, {_KEY: json.dumps({"version": VERSION} | described)})

    @classmethod
    def from_bytes(cls, content: bytes, path: Path) -> "Checkpoint":
        try:
            tensors = safetensors.torch.load(content)
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            described = json.loads(header["__metadata__"][_KEY])
            if (version := described.pop("version")) > VERSION:
                raise FileError(
                    f"{path} is a checkpoint of version {version}; this release reads up to "
                    f"{VERSION}. Upgrade twogate."
                )
            if version == 1:
                tensors = {_WRAPPERS.sub("", name): t for name, t in tensors.items()}
            kinds = {"identity": dict, "setting": dict, "histories": list, "records": list}
            values = {name: kind(described[name]) for name, kind in kinds.items()}
            return cls(**values, method=int(described.get("method", 1)), tensors=tensors)
        except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
            raise damaged(path, error) from error

    def check_identity(self, identity: Json, path: Path) -> None:
        """Refuse to go on with other data or options."""
        for name in self.identity | identity:
            then, now = self.identity.get(name), identity.get(name)
            if then == now:
                continue
            if name in ("data", "validation"):
                change = f"other {'training' if name == 'data' else 'validation'} data"
            elif name == "target" and len(str(now)) == _DIGEST_LENGTH:  # a WAV pair's
                change = f"another {flag(name)}"
            elif name == "init":
                change = f"another {flag(name)}" if then else f"no {flag(name)}"
            else:
                option = "the task" if name == "task" else flag(name)
                change = f"{option} {_shown(then)}, and this run has {_shown(now)}"
            raise InputError(
                f"Cannot resume: {path} was made with {change}. Repeat the first command with "
                f"{flag('resume')} added, or leave out {flag('resume')} to start afresh."
            )


def damaged(path: Path, error: Exception) -> FileError:
    reason = str(error).partition("\n")[0][:200]
    return FileError(
        f"{path} is not a whole checkpoint of this job ({reason}). "
        f"Leave out {flag('resume')} to start afresh."
    )


def _shown(value: object) -> str:
    return "unset" if value is None else str(value)
