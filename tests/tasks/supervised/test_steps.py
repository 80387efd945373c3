"""An answer for each step: chunks, the split of a record, streams and C."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.building import Built
from twogate.api.streaming import stream_lines
from twogate.api.training import prepare, split_options
from twogate.data.batching import Ragged
from twogate.errors import InputError
from twogate.tasks.supervised.objectives import Chunks
from twogate.training.loop import Loss

SMALL = {"hidden": 12, "epochs": 3, "batch_size": 8, "lr": 0.03, "progress": False}


def tank(steps, seed):
    """The level follows the past flow, which a function of one row cannot know."""
    flow = pd.Series(np.random.default_rng(seed).normal(size=steps)).round(3)
    level = 500 + 100 * flow.shift(1, fill_value=0).ewm(alpha=0.3, adjust=False).mean()
    return pd.DataFrame({"minute": np.arange(steps), "flow": flow, "level": level})


@pytest.fixture(scope="module")
def model():
    return tg.train("regress", tank(1500, 0), target="level", **SMALL)


def test_one_record_is_learned_and_scored_as_defined(model):
    new = tank(300, 1)
    errors = model.predict(new)["prediction"] - new["level"]
    metrics = model.evaluate(new)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert metrics["mae"] == pytest.approx(errors.abs().mean())
    assert metrics["r2"] == pytest.approx(1 - np.mean(errors**2) / new["level"].var(ddof=0))
    assert metrics["r2"] > 0.9
    assert model.report["baseline"]["r2"] < 0.1
    assert (model.report["validated_on"], model.report["baseline"]["winner"]) == ("blocks", "model")


def test_a_prediction_ignores_later_rows_and_keeps_its_row(model):
    new = tank(60, 1)
    whole, shuffled = model.predict(new), new.sample(frac=1, random_state=0)
    assert_allclose(model.predict(new[:25])["prediction"], whole["prediction"][:25], rtol=1e-6)
    pd.testing.assert_frame_equal(model.predict(shuffled), whole.loc[shuffled.index])


def test_rows_stream_and_run_in_c_to_the_same_numbers(model, tmp_path):
    new = tank(40, 1)
    expected = model.predict(new)[["prediction"]]
    _, *answers = stream_lines(model, new.to_csv(index=False).splitlines())
    assert_allclose([answer.output for answer in answers], expected, rtol=1e-5)
    assert_allclose(Built(model, tmp_path).process(new[["flow"]]), expected, rtol=1e-5)


def test_a_long_record_is_predicted_in_pieces_without_a_seam(model):
    x = np.random.default_rng(0).normal(size=(40_000, 1)).astype(np.float32)
    assert_allclose(model.predict(x)["prediction"], model.chain(x)[:, 0], rtol=1e-5)


def test_a_closing_total_is_no_step(model):
    table = tank(20, 1).astype({"minute": object})
    table.loc[20] = ["Total", 1.0, 1e4]
    with pytest.raises(InputError, match="is the 'Total' row"):
        model.predict(table)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_chunks_with_a_carried_state_give_the_outputs_of_whole_records(cell):
    rng = np.random.default_rng(0)
    x = [rng.normal(size=(length, 2)) for length in (23, 9, 31, 16, 5, 27)]
    options, own = split_options("regress", {"cell": cell, "hidden": 5, "layers": 2, "dropout": 0})
    data = x, [each[:, 0] for each in x]
    task = prepare("regress", data, options, own | {"validation": data})
    network, steps = task.build(options), task.training.steps
    for weight in network.parameters():
        weight.data = torch.from_numpy(rng.normal(size=weight.shape)).float()
    found = np.full(len(steps.values), np.nan)

    def record(outputs, places):
        known = ~places.isnan()
        found[places[known].long()] = outputs[known].detach()
        return Loss(outputs.sum(), 1)

    chunks = Chunks(steps, np.arange(len(found), dtype="f4")[:, None], record, chunk=7)
    for batch in chunks.batches(3, rng):
        chunks.loss(network, batch, torch.device("cpu"))
    chain = network.to_chain(task.last_stage())
    whole = np.concatenate([chain(each) for each in np.split(steps.values, steps.starts[1:-1])])
    assert_allclose(found * task._scale.factor + task._scale.offset, whole[:, 0], atol=1e-4)


@pytest.mark.parametrize("carries", [True, False])
def test_an_epoch_scores_every_step_once(carries):
    steps = Ragged.of_lengths(np.zeros((70_003, 1), "f4"), [60_000, 3, 10_000])
    chunks, scored = Chunks(steps, steps.values, None, 128, carries=carries), np.zeros(70_003)
    rows = np.concatenate(chunks.batches(64, np.random.default_rng(0)))
    for _, start, length, unscored, _ in rows:
        scored[start + unscored : start + length] += 1
    assert_array_equal(scored, 1)


def test_each_step_of_many_records_gets_its_label():
    def rooms(seeds):
        table = pd.concat([tank(40, seed).assign(room=seed) for seed in seeds], ignore_index=True)
        return table.assign(state=np.where(table.pop("level") > 500, "full", "low"))

    options = SMALL | {"id": "room", "label": "state", "per_step": True}
    model, new = tg.train("classify", rooms(range(20)), **options), rooms([50, 51, 52])
    right = model.predict(new)["prediction"] == new["state"]
    assert model.evaluate(new)["accuracy"] == right.mean() > 0.8
    assert model.report["rows"] == {"training": 17 * 40, "validation": 3 * 40}
