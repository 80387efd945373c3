"""`twogate evaluate`."""

from typing import Any

from twogate.cli.options import Beam, DataFile, ModelFile, beam_option
from twogate.cli.output import JsonFlag, print_json, showing_notes
from twogate.cli.table_options import reads_tables
from twogate.cli.tasks import module_of


@reads_tables
def command(
    model: ModelFile,
    file: DataFile,
    beam: Beam = None,
    json: JsonFlag = False,
    **reading: Any,
) -> None:
    """Score a trained model on data with known answers."""
    from twogate.api.training import load_task

    with showing_notes():
        trained = load_task(model)
        metrics = trained.evaluate(file, **reading, **beam_option(trained.task, beam))
    if json:
        print_json(metrics)
    else:
        module_of(trained.task).print_evaluation(metrics)
