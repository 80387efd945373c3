"""`twogate stream`."""

import json as json_format
import sys
from typing import Any

import numpy as np
import typer

from twogate.cli import reading_options as options
from twogate.cli.output import JsonFlag
from twogate.cli.table_options import reads_tables
from twogate.data.reading import Reading
from twogate.errors import InputError


@reads_tables
def command(
    context: typer.Context,
    model: options.AnyModel,
    layer: options.Layer = None,
    shape: options.Shape = None,
    constant: options.Constant = None,
    state: options.State = None,
    json: JsonFlag = False,
    **reading: Any,
) -> None:
    """Read rows on standard input, and answer each at once with a row of outputs.

    A bad line is reported and skipped, and makes the exit status 1.
    """
    from twogate.api.models import load
    from twogate.api.streaming import stream_lines
    from twogate.data.tables.rows import lines_of

    if sys.stdin is None:
        raise InputError("Standard input is closed. Pipe the rows in, or add `< rows.csv`.")
    loaded, failed = load(model, layer=layer, **options.graph_arguments(context)), False
    labels = getattr(loaded, "labels", None)  # a classifier's
    lines = lines_of(typer.get_binary_stream("stdin"), Reading.of(**reading).encoding)
    for line, output, note, error in stream_lines(loaded, lines, **reading):
        failed |= error is not None
        if note or error:
            print(f"line {line}: {note or error}", file=sys.stderr, flush=True)
        if output is not None:
            texts = [str(value) for value in output]  # the shortest that read back exactly
            if json:
                values = [float(text) for text in texts] if np.isfinite(output).all() else None
                answer: dict[str, object] = {"line": line, "output": values}
                if labels and values:
                    answer["prediction"] = labels[output.argmax()]
                texts = [json_format.dumps(answer)]
            print(",".join(texts), flush=True)
    raise typer.Exit(int(failed))
