"""A damaged table, corpus or trained task is used, or refused with our own error."""

from functools import partial

import pandas as pd
import pytest

import twogate as tg
from tests.fuzz import damage
from tests.training.jobs import VARIETIES, write_job
from twogate.training import loop

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class ReadWhole(Exception):
    """Training has taken in its data."""


@pytest.fixture(scope="module", params=VARIETIES)
def job(request, tmp_path_factory):
    folder, task = tmp_path_factory.mktemp(request.param), VARIETIES[request.param]
    data, options = write_job(request.param, folder)
    options |= {"epochs": 1, "progress": False}
    tg.train(task, data, output=folder / "model.safetensors", **options)
    return task, data, options, folder / "model.safetensors"


def scoring(model, options):
    of_audio = hasattr(model, "sample_rate")
    return partial(model.evaluate, **{"target": options["target"]} if of_audio else {})


def test_data(fuzz, job, monkeypatch):
    task, data, options, path = job
    model = tg.load(path)

    def stop(*_):
        raise ReadWhole

    def start_training(damaged):
        with pytest.raises(ReadWhole):
            tg.train(task, damaged, **options)

    monkeypatch.setattr(loop._Loop, "_update", stop)
    damages = [damage.of_text] * 3 + [damage.of_bytes]
    rounds = 60 if data.suffix == ".dict" else 20  # little can spoil a dictionary
    if data.suffix == ".wav":
        damages = [damage.of_bytes]
    fuzz(data, damages, start_training, model.predict, scoring(model, options), rounds=rounds)


@pytest.mark.parametrize("job", ["forecast", "classify"], indirect=True)
@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_workbooks_and_parquet(fuzz, job, suffix, tmp_path):
    _, data, _, path = job
    table, saved = pd.read_csv(data)[:20], tmp_path / f"table{suffix}"
    (table.to_excel if suffix == ".xlsx" else table.to_parquet)(saved, index=False)
    damages = [damage.of_bytes] + [damage.of_archive] * 3 * (suffix == ".xlsx")
    fuzz(saved, damages, tg.load(path).predict, rounds=20)


# Damage may leave weights that overflow, and that is no fault of the reader.
@pytest.mark.filterwarnings("ignore:(overflow|invalid value|divide by zero) enc:RuntimeWarning")
def test_trained_tasks(fuzz, job):
    _, data, options, path = job

    def load_and_use(damaged):
        model = tg.load(damaged)
        model.predict(data)
        scoring(model, options)(data)

    fuzz(path, [damage.of_safetensors], load_and_use, rounds=30)
