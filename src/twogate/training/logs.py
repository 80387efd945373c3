"""Where each epoch's metrics go: a JSON Lines file, and TensorBoard.

Each log begins with `earlier`, a checkpoint's records, so that no epoch is in it twice.
"""

import io
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from twogate._files import appending

# phase, epoch, step, seconds, lr, loss, and validation_error unless the phase has no validation
Record = dict[str, Any]
Listener = Callable[[Record], None]
Log = Callable[[Sequence[Record]], AbstractContextManager[Listener]]

MARK = rb'\A\{"phase": "\w+", "epoch": \d+, "step": '


@contextmanager
def json_lines(path: Path, earlier: Sequence[Record]) -> Iterator[Listener]:
    def line(record: Record) -> bytes:
        return json.dumps(record).encode() + b"\n"

    with appending(path, b"".join(map(line, earlier))) as append:
        yield lambda record: append(line(record))


@contextmanager
def tensorboard(folder: Path, earlier: Sequence[Record]) -> Iterator[Listener]:
    """SummaryWriter would write from a thread, where a full disk ends in a traceback."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    def event(**fields: object) -> bytes:
        framed = io.BytesIO()
        RecordWriter(framed).write(Event(wall_time=time.time(), **fields).SerializeToString())
        return framed.getvalue()

    def scalars(record: Record) -> bytes:
        names = sorted(record.keys() & {"loss", "validation_error", "lr"})
        values = [{"tag": f"{record['phase']}/{n}", "simple_value": record[n]} for n in names]
        return event(step=record["step"], summary={"value": values})

    # Files are read in the order of their names, and a start at step 0 hides those of earlier runs.
    path = folder / f"events.out.tfevents.{time.time():.6f}.twogate"
    start = event(file_version="brain.Event:2") + event(step=0, session_log={"status": "START"})
    with appending(path, start + b"".join(map(scalars, earlier))) as append:
        yield lambda record: append(scalars(record))
