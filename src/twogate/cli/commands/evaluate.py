"""`twogate evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from twogate._files import check_outputs
from twogate.cli.options import Beam, DataFile, ModelFile, beam_option, option
from twogate.cli.output import JsonFlag, notes, print_json, showing_notes
from twogate.cli.table_options import reads_tables
from twogate.cli.tasks import module_of
from twogate.errors import InputError


@reads_tables
def command(
    model: ModelFile,
    file: DataFile,
    backtest: Annotated[
        Path | None,
        option(
            "OUT", "Write a forecaster's rows by origin and step: .csv, .tsv, .xlsx or .parquet."
        ),
    ] = None,
    beam: Beam = None,
    json: JsonFlag = False,
    **reading: Any,
) -> None:
    """Score a trained model on data with known answers."""
    from twogate.api.training import load_task
    from twogate.data.tables.writing import check_table_path, write_table
    from twogate.tasks.forecast.model import Forecaster

    if backtest is not None:
        check_table_path(backtest)
    check_outputs([backtest], [model, file])
    with showing_notes():
        trained = load_task(model)
        search = beam_option(trained.task, beam)
        if backtest is None:
            metrics = trained.evaluate(file, **reading, **search)
        elif isinstance(trained, Forecaster):
            evaluation = trained._evaluation(file, reading)  # a pipe can be read only once
            metrics = trained._metrics(evaluation)
            write_table(trained._rows(evaluation), backtest)
            notes.print(f"Wrote {backtest}.")
        else:
            raise InputError(
                f"--backtest is for forecasters, and this is a {trained.task} model. "
                "Use `twogate predict` for its rows."
            )
    if json:
        print_json(metrics)
    else:
        module_of(trained.task).print_evaluation(metrics)
