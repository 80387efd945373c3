"""The run cache: a file each, named by a digest of all that decided the run."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from twogate._files import write_bytes
from twogate.core.engine import instruction_set
from twogate.data.messages import note
from twogate.lab.race.benchmark import Json, Result
from twogate.tasks.settings import from_json, to_json


@dataclass(frozen=True)
class CachedRun:
    """The file of one run. Runs with other data, settings or kernels have other files."""

    path: Path
    identity: Json

    @classmethod
    def of(cls, folder: Path, identity: Json) -> "CachedRun":
        kernels = [version("twogate"), str(torch.__version__), instruction_set()]
        text = json.dumps(identity | {"kernels": kernels}, sort_keys=True, default=float)
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        name = "{cell}-{hidden}-seed-{seed}".format_map(identity)
        return cls(folder / f"{name}-{digest}.json", json.loads(text))

    def read(self) -> Result | None:
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["identity"] != self.identity:
                raise ValueError("it is of another run")
            return from_json(Result, stored["result"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, LookupError) as error:
            note(f"{self.path} cannot be used ({error}), so that run is repeated.")
            return None

    def write(self, result: Result) -> None:
        stored = {"identity": self.identity, "result": to_json(result)}
        write_bytes(self.path, json.dumps(stored).encode())
