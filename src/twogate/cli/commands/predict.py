"""`twogate predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate._files import check_outputs
from twogate.cli.options import Beam, DataFile, ModelFile, beam_option
from twogate.cli.output import JsonFlag, give_table, notes, showing_notes
from twogate.cli.table_options import reads_tables
from twogate.errors import InputError


@reads_tables
def command(
    model: ModelFile,
    file: DataFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUT", help="Write .csv, .tsv, .xlsx, .parquet or .wav."
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw history and forecast: .png, .svg or .pdf."),
    ] = None,
    beam: Beam = None,
    json: JsonFlag = False,
    **reading: Any,
) -> None:
    """Predict with a trained model, as CSV. A forecast has one row for each future step.

    A model of audio, which may also be an AIDA-X, GuitarML or NAM file, takes IN.wav -o OUT.wav.
    """
    from twogate.api.training import load_task
    from twogate.data.audio import is_audio
    from twogate.data.tables.writing import check_table_path

    as_audio = {"output": output} if is_audio(file) and is_audio(output) else {}
    if output is not None and not as_audio:
        check_table_path(output)
    check_outputs([output, plot], [model, file])
    with showing_notes():
        trained = load_task(model, file)
        if is_audio(file) and output is None and not json:
            raise InputError("Audio has too many samples to print. Add -o OUT.wav.")
        search = beam_option(trained.task, beam)
        frame = trained.predict(file, plot=plot, **reading, **search, **as_audio)
    if as_audio:
        notes.print(f"Wrote {output}.")
    if json or not as_audio:
        give_table(frame, None if as_audio else output, json)
    if plot is not None:
        notes.print(f"Wrote {plot}.")
