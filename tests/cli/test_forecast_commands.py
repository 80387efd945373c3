import io
import json

import numpy as np
import pandas as pd
import pytest

import twogate as tg

QUICK = ("--target", "Sales", "--hidden", "4", "--epochs", "2", "--horizon", "3")


def sales(rows=120):
    noise = np.random.default_rng(0).normal(0, 20, rows)
    values = 1000 + 100 * (np.arange(rows) % 7) + noise
    return pd.DataFrame({"Day": pd.date_range("2024-01-01", periods=rows), "Sales": values.round()})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    sales().to_csv(folder / "sales.csv", index=False)
    options = {"target": "Sales", "hidden": 4, "epochs": 2, "horizon": 3, "progress": False}
    tg.train("forecast", folder / "sales.csv", output=folder / "m.safetensors", **options)
    return folder


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_every_format_trains_the_model_that_python_does(cli, folder, tmp_path, suffix):
    path, frame = tmp_path / f"sales.{suffix}", sales()
    if suffix in ("csv", "tsv"):
        frame.to_csv(path, index=False, sep="," if suffix == "csv" else "\t")
    else:
        (frame.to_parquet if suffix == "parquet" else frame.to_excel)(path, index=False)
    result = cli("train", "forecast", path, *QUICK, "-o", tmp_path / "m.safetensors", "--json")
    assert json.loads(result.stdout)["rmse"] == tg.load(folder / "m.safetensors").report["rmse"]
    assert "epoch 1/2" in result.stderr


def test_training_ends_with_the_baselines_and_says_when_one_wins(cli, tmp_path):
    frame = sales()
    frame.loc[89:, "Sales"] = 1000 + 100 * (np.arange(31) % 7)
    frame.drop(30).to_csv(tmp_path / "t.csv", index=False)
    result = cli("train", "forecast", tmp_path / "t.csv", *QUICK, "-o", tmp_path / "m.safetensors")
    for row in ("without the GRU", "last value", "seasonal", "ridge"):
        assert row in result.stdout
    assert "The seasonal baseline wins" in result.stdout
    assert "Inserted 1 absent date (the first is 2024-01-31)" in result.stderr


def test_predict_gives_csv_json_files_and_a_plot(cli, folder, tmp_path):
    arguments = ("predict", folder / "m.safetensors", folder / "sales.csv")
    printed = cli(*arguments).stdout
    frame = pd.read_csv(io.StringIO(printed))
    assert frame["Day"].tolist() == ["2024-04-30", "2024-05-01", "2024-05-02"]
    np.testing.assert_allclose(frame["Sales"], [1100, 1200, 1300], atol=40)
    assert json.loads(cli(*arguments, "--json").stdout) == frame.to_dict("records")
    assert cli(*arguments, "-o", tmp_path / "out.csv", "--plot", tmp_path / "p.png").stdout == ""
    assert (tmp_path / "out.csv").read_text() == printed
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "would replace the input" in cli(*arguments, "-o", folder / "sales.csv").stderr
    assert "must end in .png" in cli(*arguments, "--plot", tmp_path / "p.doc").stderr


def test_evaluate_gives_top_level_numbers_and_warns_of_seen_rows(cli, folder):
    arguments = ("evaluate", folder / "m.safetensors", folder / "sales.csv")
    result = cli(*arguments, "--json")
    metrics = json.loads(result.stdout)
    assert 0 < metrics["mae"] < metrics["rmse"] < 30
    assert result.stderr.startswith("Warning: The model has already seen")
    assert f"{metrics['rmse']:.2f}" in cli(*arguments).stdout


GOOD = sales().to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD.replace("Sales", "Takings"), "no column 'Sales'. Its columns are 'Day', 'Takings'"),
        (
            GOOD + "2024-04-30,closed\n",
            "line 122: expected a number in column 'Sales', found 'closed'",
        ),
        (GOOD + "Total,156000\n", "line 122 is the 'Total' row"),
        (GOOD + "2024-04-29,1\n", "2024-04-29 is repeated"),
        (sales(9).to_csv(index=False), "too few rows: 9"),
        ("", "is empty"),
    ],
    ids=["column", "word", "total", "repeat", "short", "empty"],
)
def test_a_mistake_is_one_message_and_spares_the_old_model(cli, tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    (tmp_path / "m.safetensors").write_bytes(b"old")
    result = cli("train", "forecast", tmp_path / "t.csv", *QUICK, "-o", tmp_path / "m.safetensors")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert (tmp_path / "m.safetensors").read_bytes() == b"old"


@pytest.mark.parametrize("name", ["absent/m.safetensors", "m.txt"])
def test_a_bad_output_path_is_found_before_training(cli, folder, name):
    result = cli("train", "forecast", folder / "sales.csv", *QUICK, "-o", folder / name)
    assert result.returncode == 1
    assert name in result.stderr
    assert "epoch" not in result.stderr


def test_a_bare_layer_is_no_task(cli, folder, tmp_path):
    tg.save(tg.GRU(1, 2), tmp_path / "layer.safetensors")
    result = cli("predict", tmp_path / "layer.safetensors", folder / "sales.csv")
    assert result.returncode == 1
    assert "holds a GRU" in result.stderr
