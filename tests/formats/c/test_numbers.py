"""The exported C computes what the engine and PyTorch do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.building import COMPILERS, Built, run
from tests.formats.c.networks import (
    FIXED_LENGTHS,
    STREAMS,
    WINDOWS,
    dense,
    inputs_for,
    normal,
    outputs_so_far,
)
from twogate.api.device import export_c
from twogate.core.stages import FUNCTIONS, Activation, Dense
from twogate.core.time_stages import Pool
from twogate.errors import ConversionError


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("name", [*STREAMS, *WINDOWS])
def test_every_stage_matches_the_whole_run(name, compiler, tmp_path):
    chain = (STREAMS | WINDOWS)[name]
    built = Built(chain, tmp_path, COMPILERS[compiler])
    if chain.window:
        x = inputs_for(chain, 20, chain.window)
        assert_allclose(built.predict(x), chain(x), rtol=0, atol=1e-5)
    else:
        x = inputs_for(chain, 200)
        y = np.vstack([built.step(x[0]), built.process(x[1:8]), built.process(x[8:])])
        assert_allclose(y, outputs_so_far(chain, x), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "compiler"), [(1, "gcc"), (11, "plain_c99"), (40, "clang_native")]
)
@pytest.mark.parametrize("name", FIXED_LENGTHS)
def test_what_looks_ahead_exports_over_a_fixed_length(name, steps, compiler, tmp_path):
    chain = FIXED_LENGTHS[name]
    x = inputs_for(chain, 20, steps)
    built = Built(chain, tmp_path, COMPILERS[compiler], shapes={"x": x[:1].shape})
    assert built.report.window == steps
    assert_allclose(built.predict(x), chain(x).reshape(20, -1), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "flags", ["gcc -O0", "clang -O0", "gcc -Os", "gcc -O3 -march=native", "gcc -O2 -ffast-math"]
)
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_matches_pytorch_over_10000_steps(kind, flags, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer, linear = getattr(torch.nn, kind)(3, 21), torch.nn.Linear(21, 2)
    built = Built(tg.Chain([layer, linear]), tmp_path, flags.split())
    x = normal(10_000, 3)
    with torch.no_grad():
        expected = linear(layer(torch.from_numpy(x))[0]).numpy()
    assert_allclose(built.process(x), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("function", ["tanh", "sigmoid", "elu", "softplus"])
def test_activations_are_accurate_bounded_and_keep_nan(function, compiler, tmp_path):
    chain = tg.Chain([Dense(np.ones((1, 1), np.float32)), Activation(function)])
    built = Built(chain, tmp_path, COMPILERS[compiler])
    wide = np.geomspace(1e-20, 1e38, 5000)
    x = np.concatenate([np.linspace(-70, 70, 200_001), wide, -wide]).astype(np.float32)
    y = built.process(x[:, None])[:, 0]
    assert_allclose(y, FUNCTIONS[function](x.astype(float)), rtol=1e-7, atol=4e-7)
    assert np.isnan(built.step([np.nan]))
    if function in ("tanh", "sigmoid"):
        least = -1 if function == "tanh" else 0
        assert (y.min(), y.max()) == (least, 1)
        assert_array_equal(
            built.process([[-np.inf], [-31], [18], [np.inf]]).T, [[least] * 2 + [1] * 2]
        )


def gru_with(**biases):
    arrays = tg.GRU(1, 8).state_dict()
    for gate, value in biases.items():
        start = 8 * "rzn".index(gate)
        arrays["bias_ih_l0"][start : start + 8] = value
    return tg.GRU.from_state_dict(arrays)


def test_a_shut_update_gate_holds_the_state_exactly(tmp_path):
    built = Built(gru_with(z=40), tmp_path)
    built.state[:] = normal(8)
    assert_array_equal(built.process(normal(1000, 1))[-1], normal(8))


@pytest.mark.parametrize("name", ["gru", "gru_reset_before", "lstm_projected", "rnn", "pools"])
def test_nan_reaches_the_output(name, tmp_path):
    x = normal(3, STREAMS[name].input_size)
    x[1, 0] = np.nan
    y = Built(STREAMS[name], tmp_path).process(x)
    assert np.isfinite(y[0]).all()
    assert np.isnan(y[1:]).all()


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("layer", [tg.GRU, tg.LSTM, tg.RNN])
def test_silence_makes_no_subnormal(layer, compiler, tmp_path):
    export_c(layer(1, 8, bias=False), tmp_path / "net.c", check=False)
    (tmp_path / "main.c").write_text("""
        #include <fenv.h>
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            static float x[2000] = {1.0f, [1000] = 1e-40f}, y[2000 * 8];
            net_state state;
            net_reset(&state);
            feclearexcept(FE_ALL_EXCEPT);
            net_process(&state, x, y, 2000);
            printf("%d %d %d", fetestexcept(FE_UNDERFLOW), y[10 * 8] != 0, y[1000 * 8] != 0);
        }""")
    run(*COMPILERS[compiler], "main.c", "net.c", "-lm", "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main") == "0 1 0"


def test_a_running_mean_does_not_drift(tmp_path):
    x = 3 + normal(2_000_000, 1) + np.linspace(0, 1, 2_000_000, dtype=np.float32)[:, None]
    y = Built(tg.Chain([Dense(np.ones((1, 1), np.float32)), Pool("mean")]), tmp_path).process(x)
    assert abs(y[-1, 0] - x.mean(dtype=float)) < 1e-6


def test_audio_can_be_processed_in_place(tmp_path):
    x = normal(100, 1)
    y = Built(STREAMS["skip"], tmp_path).process(x.copy(), in_place=True)
    assert_allclose(y, STREAMS["skip"](x), rtol=0, atol=1e-5)


def test_an_unknown_token_gives_nan_and_leaves_the_state(tmp_path):
    chain = STREAMS["tokens"]
    y = Built(chain, tmp_path).process([3, -1, 11, 2**31 - 1, 10])
    assert np.isnan(y[1:4]).all()
    assert_allclose(y[[0, 4]], chain([3, 10]), rtol=0, atol=1e-5)
    assert np.isnan(Built(WINDOWS["token_window"], tmp_path).predict([[1, 2, 6, 1]])).all()


def test_a_settled_reset_does_not_click(tmp_path):
    chain = tg.Chain([tg.LSTM(1, 5, num_layers=2), tg.GRU(5, 9, num_layers=2), dense(9, 1)])
    silence = np.zeros((2000, 1), np.float32)
    from_zero = chain(silence)
    assert np.ptp(from_zero) > 1e-2
    built = Built(chain, tmp_path, settle=True, check=True)
    assert_allclose(built.process(silence), np.full((2000, 1), from_zero[-1]), rtol=0, atol=1e-6)


def test_a_model_that_oscillates_cannot_settle(tmp_path):
    arrays = {"weight_ih_l0": [[1]], "weight_hh_l0": [[-5]], "bias_ih_l0": [1], "bias_hh_l0": [0]}
    with pytest.raises(ConversionError, match="none to settle on"):
        Built(tg.RNN.from_state_dict(arrays), tmp_path, settle=True)


@pytest.mark.parametrize(
    "file",
    [
        "guitarml_ts9/gru8_ts9_pytorch.json",
        "rtneural_gru/gru.json",
        "precise_keras2/hey-mycroft.net",
    ],
)
def test_real_models_run_as_c(file, shared, tmp_path):
    chain = tg.load(shared / "models" / file)
    built = Built(chain, tmp_path, check=True)
    assert built.report.check.error <= 1e-5
    x = normal(10_000 if chain.returns_sequences else 29, chain.input_size) / 4
    assert_allclose(built.process(x), outputs_so_far(chain, x), rtol=0, atol=1e-5)


def test_rtneural_s_own_reference_output(shared, tmp_path):
    folder = shared / "models" / "rtneural_gru"
    x, expected = (np.loadtxt(folder / f"gru_{axis}_python.csv") for axis in "xy")
    y = Built(tg.load(folder / "gru.json"), tmp_path).process(x[:, None])
    assert_allclose(y[:, 0], expected, rtol=0, atol=1e-5)
