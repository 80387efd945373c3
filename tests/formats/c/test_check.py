"""The build check passes what is right, and no kind of model lets a fault through it."""

import re

import numpy as np
import pytest

import twogate as tg
from tests.formats.c.building import run
from tests.formats.c.networks import STREAMS, dense, normal
from tests.graph.networks import denoiser, written
from twogate.core.stages import Activation, Dense, Scale
from twogate.errors import ConversionError
from twogate.formats.c.source import Source

NEW_STATE = r"flush\d+\((?=.*1e-12f)"


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    run("cc", "--version")


@pytest.fixture
def miswrite(monkeypatch):
    """Makes the export write `wrong` in place of the pattern `right`."""
    write = Source.write

    def plant(right, wrong):
        def faulty(source, code, header):
            write(source, code, header)
            text, count = re.subn(right, wrong, code.read_text())
            assert count
            code.write_text(text)

        monkeypatch.setattr(Source, "write", faulty)

    return plant


def amplifying(gain, units=64, **options):
    arrays = tg.RNN(1, units).state_dict()
    arrays["weight_hh_l0"] *= gain
    return tg.RNN.from_state_dict(arrays, **options)


def in_units(factor, offset):
    return tg.Chain([tg.GRU(1, 8), dense(8, 1), Scale(*np.float32([[0], [factor], [offset]]))])


HIDING = {
    "ordinary": tg.GRU(2, 8),
    "amplifying": amplifying(3.2),
    "chaotic": amplifying(4),
    "overflowing": amplifying(2, 8, activation="linear"),
    "saturated": tg.Chain(
        [tg.GRU(1, 8), Dense(np.ones((1, 8), "f4"), np.float32([-25])), Activation("sigmoid")]
    ),
}
IN_UNITS = {"high_level": in_units(5, 101_325), "tiny": in_units(1e-9, 0)}


@pytest.mark.parametrize("name", HIDING)
def test_a_small_fault_in_a_layer_is_found(name, miswrite, tmp_path):
    assert tg.save(HIDING[name], tmp_path / "net.c").check.step_error <= 1e-5
    written = (tmp_path / "net.c").read_bytes()
    miswrite(NEW_STATE, r"\g<0>2e-5f + ")
    with pytest.raises(ConversionError, match="in a single step"):
        tg.save(HIDING[name], tmp_path / "net.c")
    assert (tmp_path / "net.c").read_bytes() == written


@pytest.mark.parametrize("name", IN_UNITS)
def test_the_units_of_an_output_hide_no_fault(name, miswrite, tmp_path):
    assert tg.save(IN_UNITS[name], tmp_path / "net.c").check.error <= 1e-5
    miswrite(r" - 0\.0f", " + 0.02f")  # the scaling's centre
    with pytest.raises(ConversionError, match="differs from the engine"):
        tg.save(IN_UNITS[name], tmp_path / "net.c")


def test_a_fault_that_only_builds_up_is_not_put_down_to_rounding(miswrite, tmp_path):
    arrays = tg.GRU(1, 8).state_dict()
    arrays["bias_ih_l0"][8:16] = 4  # a long memory
    miswrite(NEW_STATE, r"\g<0>5e-6f + ")
    with pytest.raises(ConversionError, match="its own float32 and float64"):
        tg.save(tg.GRU.from_state_dict(arrays), tmp_path / "net.c")


def test_a_wrong_reset_is_found_in_a_chaotic_model(miswrite, tmp_path):
    miswrite(r"_h\[i\] = 0.0f", "_h[i] = 1e-4f")
    with pytest.raises(ConversionError, match="in a single step"):
        tg.save(HIDING["chaotic"], tmp_path / "net.c")


def test_the_report_is_plain_about_what_was_not_met(tmp_path):
    report = tg.save(HIDING["chaotic"], tmp_path / "net.c")
    assert report.check.step_error <= 1e-5 < report.check.error
    assert "NOT within 1e-05 of the engine over 10,000 steps" in "\n".join(report.lines())
    report = tg.save(HIDING["overflowing"], tmp_path / "net.c")
    assert report.check.steps < 10_000
    assert "overflows" in "\n".join(report.lines())


@pytest.mark.parametrize("name", ["lstm", "last_step_skip", "pools", "masking", "stateless"])
def test_every_kind_of_state_passes(name, tmp_path):
    check = tg.save(STREAMS[name], tmp_path / "net.c", settle=True).check
    assert check.steps == 10_000
    assert max(check.error, check.step_error or 0) <= 1e-5


def test_a_fault_in_a_graph_s_cache_or_output_is_found(miswrite, tmp_path):
    graph = tg.load(denoiser(tmp_path / "net.onnx"))
    check = tg.save(graph, tmp_path / "net.c").check
    assert (check.steps, check.rounding) == (200, None)
    for right, wrong in [
        (NEW_STATE, r"\g<0>3e-5f + "),
        (r"_cache\[i\] = 0.0f", "_cache[i] = 1e-3f"),
    ]:
        miswrite(right, wrong)
        with pytest.raises(ConversionError, match="differs from the interpreter"):
            tg.save(graph, tmp_path / "faulty.c")
        assert not (tmp_path / "faulty.c").exists()


def test_noise_that_suits_a_graph_badly_does_not_refuse_it(tmp_path):
    text = "(float[1, 40] x) => (float[1, 8] y) { a = Log (x) b = MatMul (a, W) y = Sin (b) }"
    weights = 3000 * normal(40, 8)  # the sine's argument has hardly five digits after rounding
    graph = tg.load(written(text, tmp_path / "net.onnx", W=weights))
    report = tg.save(graph, tmp_path / "net.c")
    assert report.check.rounding > report.check.error / 10 > 1e-6
    assert "amplifies rounding" in "\n".join(report.lines())
    near_one = 1 + 1e-4 * normal(7, 1, 40)
    np.savez(tmp_path / "x.npz", x=near_one)
    check = tg.save(graph, tmp_path / "net.c", sample=tmp_path / "x.npz").check
    assert (check.steps, check.inputs, check.rounding) == (7, "sample", None)


def test_a_chain_is_checked_on_its_sample_however_large(tmp_path):
    check = tg.save(tg.LSTM(128, 32), tmp_path / "net.c", sample=7500 * normal(300, 128)).check
    assert (check.steps, check.inputs) == (300, "sample")
    assert check.step_error <= max(1e-5, 10 * (check.rounding or 0))


def test_a_graph_with_no_finite_output_is_called_unchecked(tmp_path):
    text = "(float[4] x) => (float[4] y) { a = Sub (x, far) y = Sqrt (a) }"
    graph = tg.load(written(text, tmp_path / "net.onnx", far=np.float32(100)))
    report = tg.save(graph, tmp_path / "net.c")
    assert report.check is None
    assert "--sample" in report.notes[0]
    assert tg.save(graph, tmp_path / "net.c", sample=np.full(4, 104)).check.error < 1e-6
