"""Reports of each kind of model: readable at every width, and leading back to the user's data."""

import functools

import numpy as np
import pandas as pd
import pytest

import twogate as tg
from tests.lab.inspection.built import normal
from tests.training.jobs import WORDS, write_job

WIDTHS = [320, 600, 730, 900, 1280]
QUICK = {"epochs": 1, "hidden": 8, "progress": False}


def sales():
    """Hourly, with one hour absent."""
    wave = np.sin(np.arange(120) / 3)
    table = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=120, freq="h")})
    table["revenue"] = (1_135_000 + 395_000 * wave).round()
    table["a balance with a rather long name"] = (-2_500_000 + 900_000 * wave**2).round()
    table["pressure"] = 1013.25 + wave / 100
    return table.drop(index=5)


def forecaster(folder):
    path = folder / "sales.csv"
    path.write_text("Sales by the hour\n\n" + sales().to_csv(index=False))
    model = tg.train("forecast", path, target="revenue", window=24, horizon=1, **QUICK)
    return tg.inspect(model, path)


def text_classifier(folder):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice([*WORDS, "internationalisation"], n)) for n in [52] + [5] * 29]
    texts[1] = "two\nlines"
    table = pd.DataFrame({"text": texts, "kind": ["card_payment_wrong_exchange_rate", "b"] * 15})
    table.to_csv(path := folder / "texts.csv", index=False)
    model = tg.train("classify", path, text="text", label="kind", **QUICK)
    return tg.inspect(model, path, token="internationalisation")


def task(name, variety, folder):
    data, options = write_job(variety, folder)
    return tg.inspect(tg.train(name, data, **options | QUICK), data, ablate=False)


def layer(_folder):
    x = normal(3, 1500, 3) * [1e-7, 3e12, 1] - [0, 0, 98765.4]
    return tg.inspect(tg.LSTM(3, 12, bidirectional=True, seed=0), x, marks=x[..., 0] > 0)


def unbounded(_folder):
    x = 3000 * normal(4, 30, 9)
    return tg.inspect(
        tg.RNN(9, 1100, activation="relu", seed=0), x, marks=x[..., 0] > 0, ablate=False
    )


def graph(folder):
    tg.save(tg.GRU(6, 4, num_layers=2, seed=0), folder / "m.onnx", stateful=True)
    model = tg.load(folder / "m.onnx", states={"h0": "hn"})
    return tg.inspect(model, normal(2, 30, 6).astype(np.float32))


KINDS = {
    "forecaster": forecaster,
    "many series": functools.partial(task, "forecast", "forecast_many"),
    "text classifier": text_classifier,
    "long table": functools.partial(task, "classify", "classify_long_table"),
    "labelled steps": functools.partial(task, "classify", "classify_steps"),
    "regressor": functools.partial(task, "regress", "regress"),
    "tagger": functools.partial(task, "tag", "tag"),
    "translator": functools.partial(task, "translate", "translate"),
    "layer": layer,
    "unbounded": unbounded,
    "graph": graph,
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    @functools.cache
    def made(kind):
        folder = tmp_path_factory.mktemp("report")
        return KINDS[kind](folder).to_html(), folder

    return made


def sweep(page, html, widths):
    page.open(html)
    faults = {}
    for width in widths:
        page.resize(width)
        faults[width] = page.run("return layoutFaults()")
        page.run("zoomBy(0.3, 0.9)")
        faults[width] += page.run("return layoutFaults()")
        page.run("zoomAll()")
    assert {width: found[:4] for width, found in faults.items() if found} == {}


@pytest.mark.parametrize("kind", KINDS)
def test_no_text_overlaps_or_is_clipped(page, report, kind):
    thorough = kind in ("forecaster", "text classifier")
    sweep(page, report(kind)[0], WIDTHS if thorough else WIDTHS[::2])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_nor_at_any_width(page, report, kind):
    sweep(page, report(kind)[0], range(320, 1281, 20))


def test_the_sweep_sees_faults(page, report):
    page.open(report("forecaster")[0])
    page.run(
        "document.querySelector('h1').style.cssText = 'margin-top: -22px; width: 2000px';"
        "label(tracks[0].canvas.getContext('2d'), 'far too long for the gutter', 40, 18)"
    )
    faults = " ".join(page.run("return layoutFaults()"))
    for words in ("scrolls sideways", "“twogate inspect”", "gutter” leaves its CANVAS"):
        assert words in faults


def test_a_forecaster_shows_whole_values_names_dates_and_rows(page, report):
    page.open(report("forecaster")[0])
    window = sales()[:23]
    assert page.drawn("signal") == [f"{window['revenue'].agg(f):,.0f}" for f in ("max", "min")]
    assert page.texts(".names div")[:3] == list(window)[1:]
    assert page.texts("#example option")[0] == "rows 4 to 26, 2024-03-01 00:00 to 2024-03-01 23:00"
    assert page.drawn("axis")[:4] == ["0", "2024-03-01 00:00", "5", "2024-03-01 05:00"]
    assert page.hover("signal", 5.5 / 24)[1] == "2024-03-01 05:00 · in no row"
    balance = window.iloc[5, 2]
    assert page.hover("signals", 6.5 / 24, 1.5 / len(page.texts(".names div"))) == [
        "Step 6",
        "2024-03-01 06:00 · row 9",
        f"a balance with a rather long name: {balance:,.0f}",
    ]


def test_any_named_input_can_be_the_line(page, report):
    page.open(report("forecaster")[0])
    page.to("signals", 0.5, 1.5 / len(page.texts(".names div"))).click().perform()
    balance = sales()[:23].iloc[:, 2]
    page.driver.refresh()
    assert page.texts("[data-track=signal] h3") == page.texts(".names .picked") == [balance.name]
    assert page.drawn("signal") == [f"{balance.agg(f):,.0f}" for f in ("max", "min")]


def test_a_narrow_page_has_several_dates_and_findings_of_full_width(page, report):
    page.resize(360)
    page.open(report("forecaster")[0])
    assert sum(text.startswith("2024-") for text in page.drawn("axis")) == 2
    page.open(report("tagger")[0])
    assert page.run("return Math.min(...FINDINGS.map(node => node.offsetWidth))") > 300


@pytest.mark.parametrize("kind", ["long table", "labelled steps", "tagger"])
def test_predicted_labels_are_called_so(report, kind):
    assert ("own predictions" in report(kind)[0]) == (kind != "tagger")


def test_gates_that_move_no_forecast_are_called_so(tmp_path):
    line = pd.DataFrame({"y": np.arange(80) % 7 + np.arange(80) / 9})
    linear = tg.train("forecast", line, target="y", window=14, horizon=1, **QUICK)
    for model in (linear, tg.quantize(linear, "int8")):
        assert "do not affect" in str(tg.inspect(model, line))
    data, options = write_job("forecast", tmp_path)
    assert "do not affect" not in str(tg.inspect(tg.train("forecast", data, **options), data))


def test_one_of_many_series_has_its_id_and_its_own_units(page, report):
    html, folder = report("many series")
    page.open(html)
    page.choose("example", len(page.texts("#example option")) - 1)
    assert "shop 'south'" in page.find("#origin").text
    _, place, value = page.hover("signal", 0.99)
    date, row = place.split(" · row ")
    cells = pd.read_csv(folder / "data.csv").iloc[int(row) - 2]
    assert (cells["day"], cells["shop"]) == (date, "south")
    assert float(value.removeprefix("sold: ")) == pytest.approx(cells["sold"], abs=0.01)


@pytest.mark.parametrize("kind", ["text classifier", "translator"])
def test_a_text_is_in_the_row_that_is_named(page, report, kind):
    html, folder = report(kind)
    page.open(html)
    texts = pd.read_csv(next(folder.glob("*.csv"))).iloc[:, 0]
    names, passages = page.texts(".passage > span"), page.texts(".passage > div")
    assert len(names) > 10
    for name, passage in zip(names, passages, strict=True):
        assert passage.split() == texts[int(name.split()[1]) - 2].split()


def test_a_word_is_in_the_row_that_is_named(page, report):
    html, folder = report("tagger")
    page.open(html)
    lines = (folder / "data.conll").read_text().splitlines()
    page.choose("layer", page.texts("#layer option")[0])
    names, passages = page.texts(".passage > span"), page.texts(".passage > div")
    assert len(names) > 10
    for name, passage in zip(names, passages, strict=True):
        rows = [int(word) for word in name.split(", ")[1].split() if word.isdigit()]
        assert passage.split() == [line.split()[0] for line in lines[rows[0] - 1 : rows[-1]]]
        assert name.startswith(f"sentence {lines[: rows[0]].count('') + 1}, row")


def test_a_sequence_of_a_long_table_has_its_id_rows_and_times(page, report):
    html, folder = report("long table")
    page.open(html)
    page.choose("example", 5)
    _, place, value = page.hover("signal", 0.99)
    step, row = place.split(" · row ")
    cells = pd.read_csv(folder / "data.csv").iloc[int(row) - 2]
    assert f"recording {cells['recording']}, row" in page.find("#origin").text
    assert (step, value) == (f"step {cells['step']}", f"tilt: {cells['tilt']}")


def test_close_and_extreme_values_are_told_apart(page, report):
    page.open(report("layer")[0])
    ends = page.run("return tracks.slice(0, 3).map(track => track.canvas.texts.map(t => t.text))")
    x = (normal(3, 1500, 3) * [1e-7, 3e12, 1] - [0, 0, 98765.4])[0]
    shown = np.array([[float(text.replace(",", "")) for text in pair] for pair in ends])
    assert (np.abs(shown.T - [x.max(axis=0), x.min(axis=0)]) < 0.1 * np.ptp(x, axis=0)).all()
