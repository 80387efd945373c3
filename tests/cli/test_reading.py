"""How tables are read, through the commands."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pytest

import twogate as tg
from tests.tasks.forecast.helpers import train
from twogate.api.streaming import stream_lines
from twogate.data.tables.rows import lines_of
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import version_of

QUICK = ("--hidden", 4, "--epochs", 1)
DAYS = pd.date_range("2024-01-01", periods=70)
FRAME = pd.DataFrame({"date": DAYS, "y": 900.0 + 50 * (np.arange(70) % 7), "note": "open"})


@pytest.fixture(scope="module")
def model():
    return train(FRAME, window=7, horizon=2, features="none", epochs=1)


def last_answer(model, text, **options):
    answers = list(stream_lines(model, io.StringIO(text), **options))
    assert [answer.error for answer in answers if answer.error] == []
    return answers[-1].output


def test_training_says_how_it_read_and_every_command_takes_the_options(cli, tmp_path, monkeypatch):
    data, path = tmp_path / "t.csv", tmp_path / "m.safetensors"
    text = FRAME.rename(columns={"y": "цена"}).to_csv(
        index=False, sep=":", decimal=",", date_format="%d.%m.%Y"
    )
    data.write_bytes(text.encode("cp1251"))
    given = ("--encoding", "cp1251", "--separator", ":")
    trained = cli("train", "forecast", data, "--target", "цена", "-o", path, *QUICK, *given)
    assert (
        "encoding cp1251; separator ':'; header on line 1; decimal ','; time 'date', from "
        "2024-01-01 to 2024-03-10; date format dd-mm-yyyy; spacing 1 day. Options"
    ) in trained.stderr
    assert tg.load(path).report["reading"]["date_format"] == "dd-mm-yyyy"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.read_bytes())))
    for command in (
        *((name, path, data) for name in ("predict", "evaluate", "inspect")),
        ("convert", path, tmp_path / "q.safetensors", "--quantize", "int8", "--sample", data),
        ("stream", path),
    ):
        result = cli(*command, *given)
        assert result.returncode == 0, result.stderr
    assert "--encoding" in cli("predict", path, data, "--separator", ":").stderr


@pytest.mark.parametrize(
    "text",
    [
        FRAME.assign(note="closed; holiday").to_csv(index=False, quoting=2),
        FRAME.assign(note="a;b;c").to_csv(index=False),
        FRAME.assign(note="two\nlines, or\nthree").to_csv(index=False),
        FRAME.astype({"date": str}).to_json(orient="records", lines=True),
        FRAME.to_csv(index=False, sep=" "),
        "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
        FRAME.rename(index=str).to_csv(index_label=False, quoting=2),
        FRAME.assign(y=[f"{y / 1000:g}K" for y in FRAME["y"]]).to_csv(index=False),
    ],
    ids=["quoted", "semicolons", "breaks", "json", "spaces", "hint", "r", "thousands"],
)
def test_a_stream_reads_what_predict_reads(model, tmp_path, text):
    (tmp_path / "t.csv").write_text(text, "utf-8")
    expected = model.predict(FRAME)["y"]
    np.testing.assert_allclose(model.predict(tmp_path / "t.csv")["y"], expected, rtol=1e-6)
    np.testing.assert_allclose(last_answer(model, text), expected, rtol=1e-5)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_stream_decodes_as_a_file_does(encoding, caplog):
    lines = ["date,temp °C\n", "1,2\n", "3,très €\n"]
    assert list(lines_of(io.BytesIO("".join(lines).encode(encoding)))) == lines
    assert caplog.text.count("read as cp1252, which gives '°C'") == (encoding == "cp1252")


def test_a_stream_refuses_only_the_row_with_a_stray_quote_or_comma(model):
    lines = ["date,y,note", "2024-01-01,900,", '2024-01-02,905,"a', "2024-01-03,910,"]
    answers = stream_lines(model, [*lines, "2024-01-04,1,185,", "2024-01-05,915,"])
    assert [answer.line for answer in answers if answer.error] == [3, 5]


def test_a_table_without_a_header_trains_predicts_and_streams(tmp_path):
    FRAME[["date", "y"]].to_csv(path := tmp_path / "t.csv", index=False, header=False)
    model = train(path, target=2, window=7, horizon=2, epochs=1)
    expected = model.predict(path)["column 2"]
    np.testing.assert_allclose(last_answer(model, path.read_text("utf-8")), expected, rtol=1e-5)


def test_absent_dates_as_zeros_are_the_table_with_those_zeros(tmp_path):
    whole = FRAME[["date", "y"]].assign(y=np.random.default_rng(0).poisson(0.6, 70))
    whole.loc[[0, 69], "y"] = 1
    sparse = whole[whole["y"] > 0]
    model, plain = train(sparse, absent="zero", epochs=1), train(whole, epochs=1)
    assert (version_of(model._to_stored()), version_of(plain._to_stored())) == (2, 1)
    tg.save(model, tmp_path / "m.safetensors")
    forecast = tg.load(tmp_path / "m.safetensors").predict(sparse)
    pd.testing.assert_frame_equal(forecast, model.predict(whole))
    assert model.report["rmse"] == pytest.approx(plain.report["rmse"], rel=1e-3)
    streamed = last_answer(model, sparse.to_csv(index=False))
    np.testing.assert_allclose(streamed, forecast["y"], atol=1e-4)


def test_with_zeros_every_series_reaches_the_table_s_last_date():
    long = pd.concat([FRAME.assign(shop="a"), FRAME[:60].assign(shop="b")])
    forecast = train(long, id="shop", absent="zero", horizon=1, epochs=1).predict(long)
    assert forecast["date"].tolist() == [pd.Timestamp("2024-03-11")] * 2


def test_a_resampling_model_combines_the_rows_of_later_tables_too():
    halves = pd.concat([FRAME, FRAME.assign(date=DAYS + pd.Timedelta("5h"))])
    model = train(halves.assign(y=halves["y"] / 2), spacing="day", resample="sum", epochs=1)
    pd.testing.assert_frame_equal(
        model.predict(halves.assign(y=halves["y"] / 2)), model.predict(FRAME)
    )


@pytest.mark.parametrize(("given", "size"), [((), 16), (("--batch-size", 256), 256)])
def test_a_translator_keeps_a_batch_size_that_was_given(cli, tmp_path, given, size):
    pairs = [json.dumps({"source": f"a{n}", "target": f"b{n}"}) for n in range(20)]
    (data := tmp_path / "pairs.jsonl").write_text("\n".join(pairs), "utf-8")
    result = cli(
        "train", "translate", data, "-o", tmp_path / "m.safetensors", "--json", *QUICK, *given
    )
    assert json.loads(result.stdout)["batch_size"] == size


def test_a_model_remembers_whether_k_is_a_unit_or_a_thousand(tmp_path, caplog):
    lettered = FRAME.assign(y=[f"{y / 10}K" for y in FRAME.y])
    small = {"window": 7, "horizon": 2, "features": "none", "epochs": 1}
    for options, scale, version in (({}, 0.1, 1), ({"magnitudes": ["y"]}, 100, 2)):
        tg.save(train(lettered, **small, **options), tmp_path / "m.safetensors")
        assert "name the column with magnitudes" in caplog.text.replace("--", "").replace("`", "")
        model = tg.load(tmp_path / "m.safetensors")
        assert version_of(model._to_stored()) == version
        expected = model.predict(FRAME.assign(y=FRAME.y * scale)).y.to_numpy()
        assert model.predict(lettered).y.to_numpy() == pytest.approx(expected)
        streamed = last_answer(model, lettered.to_csv(index=False))
        plain = last_answer(model, FRAME.assign(y=FRAME.y * scale).to_csv(index=False))
        assert np.ravel(streamed) == pytest.approx(np.ravel(plain))


@pytest.mark.parametrize(
    ("start", "form", "options"),
    [
        ("1912", "%d/%m/%y", {"century": 1900}),
        ("1912", "%y%m%d", {"century": 1900}),
        ("2012", "%d-%m-%y", {"date_format": "dd-mm-yy"}),
        ("2012", "%Y.%j", {"date_format": "%Y.%j"}),
    ],
)
def test_a_model_remembers_how_its_dates_were_read(start, form, options):
    days = pd.date_range(start, periods=71)
    frame = FRAME.assign(date=days[:-1].strftime(form))
    model = train(frame, window=7, horizon=2, features="none", epochs=1, **options)
    assert model.predict(frame).date[0] == days[-1]
    assert model.predict(frame[:9]).date[0] == days[9]
    assert model.predict(FRAME.assign(date=DAYS.astype(str))).date[0].year == 2024


def test_json_lines_may_hold_lists_of_words_and_tags(tmp_path):
    rows = [{"tokens": ["a", "dog", "runs"], "tags": ["D", "N", "V"]}]
    rows += [{"tokens": ["dogs", "run"], "tags": ["N", "V"]}]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows * 10)), "utf-8")
    tagged = tg.train("tag", path, hidden=4, epochs=1).predict(path)
    assert tagged["word"].tolist() == ["a", "dog", "runs", "dogs", "run"] * 10
    assert set(tagged["prediction"]) <= {"D", "N", "V"}


def test_tagging_says_which_column_it_took_and_notes_quotes(tmp_path, caplog):
    (path := tmp_path / "t.txt").write_text('"a" "D" "x"\n"dog" "N" "y"\n\n' * 12, "utf-8")
    reading = tg.train("tag", path, hidden=4, epochs=1).report["reading"]
    assert reading["tag"] == "column 3, for the words of column 1"
    assert "the quotes count as part of the words and tags" in caplog.text


def test_an_empty_column_of_labels_is_not_blamed_on_the_features():
    steps = pd.DataFrame({"id": np.arange(60) // 5, "x": np.sin(np.arange(60)), "state": ""})
    with pytest.raises(InputError, match="has no labels"):
        tg.train("classify", steps, id="id", label="state", per_step=True)
