"""Where each epoch's metrics go: a JSON Lines file, and TensorBoard."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from twogate._extras import require
from twogate._files import check_writable, write_bytes, writing
from twogate.data.messages import flag

# phase, epoch, step, seconds, lr, loss, and validation_error unless the phase has no validation
Record = dict[str, Any]
Listener = Callable[[Record], None]


def json_lines(path: Path, earlier: Sequence[Record]) -> Listener:
    """Start the file over with a checkpoint's records, so that no epoch is in it twice."""

    def line(record: Record) -> bytes:
        return json.dumps(record).encode() + b"\n"

    def append(record: Record) -> None:
        with writing(path), path.open("ab") as file:
            file.write(line(record))

    write_bytes(path, b"".join(map(line, earlier)))
    return append


@contextmanager
def tensorboard(folder: Path, earlier: Sequence[Record]) -> Iterator[Listener]:
    require("tensorboard", flag("tensorboard"))
    from torch.utils.tensorboard.writer import SummaryWriter

    def add(record: Record) -> None:
        with writing(folder):
            for name in record.keys() & {"loss", "validation_error", "lr"}:
                writer.add_scalar(f"{record['phase']}/{name}", record[name], record["step"])
            writer.flush()

    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "events")
        # Hides what an earlier or interrupted run left in the folder.
        writer: Any = SummaryWriter(str(folder), purge_step=0)
    with writer:
        for record in earlier:
            add(record)
        yield add
