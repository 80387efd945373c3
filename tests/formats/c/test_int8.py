"""Weights in 8 bits: their size, their error, and what they cost a classifier."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.formats.c.building import Built, run
from tests.formats.c.networks import STREAMS, WINDOWS, inputs_for, normal
from twogate.api.device import export_c
from twogate.errors import FileError, InputError
from twogate.formats.c.precision import quantise


def test_each_row_has_its_own_scale():
    matrix = normal(4, 50) * np.array([[1e-6], [1], [1e6], [0]], np.float32)
    whole, scale = quantise(matrix)
    assert list(np.abs(whole).max(axis=1)) == [127, 127, 127, 0]
    assert (np.abs(whole * scale[:, None] - matrix) <= 0.5001 * scale[:, None]).all()


def test_the_object_file_is_under_30_percent(tmp_path):
    sizes = []
    for int8 in (False, True):
        report = export_c(tg.GRU(64, 128), tmp_path / "net.c", int8=int8, check=False)
        run("cc", "-O2", "-c", "net.c", cwd=tmp_path)
        sizes.append((tmp_path / "net.o").stat().st_size)
    assert sizes[1] < 0.3 * sizes[0]
    assert report.flash_bytes < 0.3 * report.int8.float32_flash_bytes
    assert report.flash_bytes < sizes[1] < report.flash_bytes + 8000


def test_the_error_is_as_reported_and_does_not_grow(tmp_path):
    layer, x = tg.GRU(64, 128), normal(100_000, 64)
    built = Built(layer, tmp_path, ("cc", "-O2", "-march=native"), int8=True, sample=x[:10_000])
    error = (built.process(x) - layer(x)[0]).reshape(10, -1)
    rms = np.sqrt((error**2).mean(axis=1))
    assert built.report.int8.max_error == pytest.approx(np.abs(error[0]).max(), abs=1e-5)
    assert built.report.int8.rms_error == pytest.approx(rms[0], rel=1e-3)
    assert 0 < rms.max() < min(1.02 * rms[0], 0.01 * built.report.int8.rms_output)


@pytest.mark.parametrize("name", ["gru", "gru_reset_before", "lstm_projected", "tokens", "pools"])
@pytest.mark.parametrize("lanes", [1, 4, 8])
def test_every_layout_matches_the_engine_on_the_same_weights(name, lanes, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"cc -DTWOGATE_LANES={lanes}")
    chain = STREAMS[name]
    report = Built(chain, tmp_path, int8=True, sample=inputs_for(chain, 3, 40), check=True).report
    assert report.check.error <= 1e-5 < report.int8.max_error < 0.1


def test_a_series_is_cut_into_windows(tmp_path):
    chain, x = WINDOWS["forecaster"], normal(40, 3)
    built = Built(chain, tmp_path, int8=True, sample=x)
    windows = np.stack([x[start : start + 12] for start in range(29)])
    error = np.abs(built.predict(windows) - chain(windows)).max()
    assert_allclose(built.report.int8.max_error, error, atol=1e-5)


def test_a_trained_classifier_loses_at_most_one_point(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)  # the frequency of a noisy tone
    phase = np.arange(16) * (0.4 + 0.3 * labels[:, None]) + rng.uniform(0, 6.3, (1500, 1))
    x = np.stack([np.sin(phase), np.cos(phase)], -1) + rng.normal(0, 0.8, (1500, 16, 2))
    x = x.astype(np.float32)
    gru, head = torch.nn.GRU(2, 24, batch_first=True), torch.nn.Linear(24, 3)
    optimiser = torch.optim.Adam([*gru.parameters(), *head.parameters()], 0.02)
    for _ in range(50):
        optimiser.zero_grad()
        scores = head(gru(torch.from_numpy(x[:500]))[1][0])
        torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels[:500])).backward()
        optimiser.step()
    chain = tg.Chain([gru, head], last_step=True)
    built = Built(chain, tmp_path, int8=True)
    in_c = []
    for sequence in x[500:]:
        built.state[:] = 0
        in_c.append(built.process(sequence)[-1].argmax())
    accuracy = np.mean(chain(x[500:]).argmax(axis=1) == labels[500:])
    assert accuracy > 0.7
    assert np.mean(in_c == labels[500:]) >= accuracy - 0.01


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sample": normal(5, 4)}, InputError, r"\(time, 9\).*got \(5, 4\)"),
        ({"sample": np.full((5, 9), np.nan)}, InputError, "NaN"),
        ({"sample": np.zeros((0, 9))}, InputError, "at least 1"),
        ({"sample": "absent.npy"}, FileError, "absent.npy"),
        ({"sample": __file__}, FileError, "as a .npy array"),
        ({"sample": normal(5, 4), "int8": False}, InputError, r"\(time, 9\)"),
        ({"sample": {"a": normal(5, 9), "b": normal(5, 9)}}, InputError, "has one input"),
        ({"data": "table.csv"}, InputError, "trained task"),
    ],
)
def test_an_unfit_sample_is_refused(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        export_c(STREAMS["gru_wide"], tmp_path / "net.c", **{"int8": True, **options})
    assert not list(tmp_path.iterdir())
