"""`twogate evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from twogate.cli.options import Beam, DataFile, Delay, ModelFile, beam_option, option
from twogate.cli.output import JsonFlag, print_json, showing_notes
from twogate.cli.table_options import reads_tables
from twogate.cli.tasks import module_of
from twogate.errors import InputError


@reads_tables
def command(
    model: ModelFile,
    file: DataFile,
    target: Annotated[
        Path | None, option("OUT.wav", "For a model of audio: what the device made of FILE.")
    ] = None,
    delay: Delay = None,
    beam: Beam = None,
    json: JsonFlag = False,
    **reading: Any,
) -> None:
    """Score a trained model on data with known answers."""
    from twogate.api.training import load_task
    from twogate.data.audio import is_audio

    if is_audio(file):
        reading |= {"target": target, "delay": delay}
    elif target is not None or delay is not None:
        raise InputError("--target and --delay are for a WAV file; a table holds its own answers.")
    with showing_notes():
        trained = load_task(model, file)
        metrics = trained.evaluate(file, **reading, **beam_option(trained.task, beam))
    if json:
        print_json(metrics)
    else:
        module_of(trained.task).print_evaluation(metrics)
