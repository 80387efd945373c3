"""`twogate predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate._files import check_outputs
from twogate.cli.options import Beam, DataFile, ModelFile, beam_option
from twogate.cli.output import JsonFlag, notes, print_json, showing_notes
from twogate.cli.table_options import reads_tables


@reads_tables
def command(
    model: ModelFile,
    file: DataFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Write .csv, .tsv, .xlsx or .parquet."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw history and forecast: .png, .svg or .pdf."),
    ] = None,
    beam: Beam = None,
    json: JsonFlag = False,
    **reading: Any,
) -> None:
    """Predict with a trained model, as CSV. A forecast has one row for each future step."""
    from twogate.api.training import load_task
    from twogate.data.tables.writing import check_table_path, to_records, to_text, write_table

    if output is not None:
        check_table_path(output)
    check_outputs([output, plot], [model, file])
    with showing_notes():
        trained = load_task(model)
        search = beam_option(trained.task, beam)
        frame = trained.predict(file, plot=plot, **reading, **search)
    if output is not None:
        write_table(frame, output)
        notes.print(f"Wrote {output}.")
    if json:
        print_json(to_records(frame))
    elif output is None:
        print(to_text(frame), end="")
