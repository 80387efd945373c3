"""`twogate backtest`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate._files import check_outputs
from twogate.cli.options import DataFile, ModelFile
from twogate.cli.output import JsonFlag, give_table, showing_notes
from twogate.cli.table_options import reads_tables
from twogate.errors import InputError


@reads_tables
def command(
    model: ModelFile,
    file: DataFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Write .csv, .tsv, .xlsx or .parquet."),
    ] = None,
    json: JsonFlag = False,
    **reading: Any,
) -> None:
    """Forecast from every past window, as CSV: a row for each origin and step, with the truth."""
    from twogate.api.training import load_task
    from twogate.data.tables.writing import check_table_path
    from twogate.tasks.forecast.model import Forecaster

    if output is not None:
        check_table_path(output)
    check_outputs([output], [model, file])
    with showing_notes():
        if not isinstance(trained := load_task(model), Forecaster):
            raise InputError(
                f"A backtest needs a forecaster, and {model} is a {trained.task} model. "
                "Use `twogate predict` for its rows."
            )
        frame = trained.backtest(file, **reading)
    give_table(frame, output, json)
