"""Each statistic against plain NumPy, finite differences or autograd."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import twogate as tg
from tests.core.cases import cells, drawn_arrays
from tests.lab.inspection.built import latch, layers_of, normal, sublayers_of
from twogate.core import reference
from twogate.core.branches import Sum
from twogate.core.layers import build_layer, weights_of
from twogate.core.stages import Dense, Embedding
from twogate.core.time_stages import Flip, Recurrence
from twogate.core.weights import Sizes
from twogate.errors import InputError
from twogate.lab.inspection import contrast, gradient, units
from twogate.lab.problems import adding


@st.composite
def stacks(draw, layers=1):
    directions, reverse = draw(st.sampled_from([(1, False), (1, True), (2, False)]))
    cell = draw(cells(reverse))
    projected = draw(st.sampled_from([0, 3])) if cell.kind == "lstm" else 0
    sizes = Sizes(2, 4, layers, directions, draw(st.booleans()), projected)
    return build_layer(cell, drawn_arrays(cell, sizes, draw(st.integers(0, 99)), np.float64))


@pytest.mark.parametrize("kind", [tg.GRU, tg.LSTM, tg.RNN])
def test_statistics_are_those_of_the_real_steps(kind, monkeypatch):
    monkeypatch.setattr(units, "_CHUNK", 40)
    layer, x = kind(3, 6, num_layers=2, bidirectional=True), 6 * normal(5, 11, 3)
    mask, marks = normal(5, 11, seed=1) > -0.5, normal(5, 11, seed=2) > 0.5
    mask[2] = False
    trace = layer.trace(x, mask=mask)
    for index, found in enumerate(layers_of(layer, x, mask=mask, marks=marks)):
        assert (found["steps"], found["sequences"]) == (mask.sum(), 4)
        assert found["name"].endswith(f"(layer {index // 2}, {('forward', 'backward')[index % 2]})")
        for name, own in found["gates"].items():
            plane = trace[name][index].astype(float)
            values, floor = plane[mask], -0.9 if name in ("candidate", "state") else 0.1
            expected = {"low": (values < floor).mean(0), "high": (values > 0.9).mean(0)}
            expected |= {key: getattr(values, key)(0) for key in ("mean", "std", "min", "max")}
            for key, column in own["by_unit"].items():
                assert_allclose(column, expected[key], rtol=1e-5, err_msg=f"{name} {key}")
            sides = found["contrasts"][0]["gates"][name]
            for side, flags in (("inside", marks), ("outside", ~marks)):
                assert_allclose(sides["by_unit"][side], plane[mask & flags].mean(0), rtol=1e-5)
                assert_allclose(sides[side], plane[mask & flags].mean(), rtol=1e-5)


def test_padding_changes_nothing_whatever_it_holds():
    layer = tg.GRU(2, 8, bidirectional=True, dtype=np.float64)
    x, lengths, marks = normal(3, 6, 2), [6, 2, 4], normal(3, 6, seed=1) > 0
    padded, more = np.full((4, 9, 2), np.nan), np.ones((4, 9), bool)
    for row, length in enumerate(lengths):
        padded[row, :length], more[row, :length] = x[row, :length], marks[row, :length]
    plain = tg.inspect(layer, x, lengths=lengths, marks=marks)
    wide = tg.inspect(layer, padded, lengths=[*lengths, 0], marks=more)
    assert wide.to_html() == plain.to_html()
    with pytest.raises(InputError, match="NaN or infinity at step 6 of sequence 0"):
        tg.inspect(layer, padded)


def test_dead_and_frozen_units_and_half_lives():
    weights = tg.GRU(2, 6, dtype=np.float64).state_dict()
    for array in weights.values():
        array[6:12] = array[12:14] = 0  # every update gate is constant, and two candidates are
    z = np.array([0.5, 1e-30, 0.5, 0.5**0.1, 0.5**0.01])
    weights["bias_ih_l0"][6:12] = [*np.log(z / (1 - z)), 1000]
    weights["bias_ih_l0"][13] = 0.5
    found = tg.inspect(tg.GRU.from_state_dict(weights), normal(4, 50, 2))
    (layer,) = found.to_json()["layers"]
    assert (layer["dead"], layer["frozen"]) == ([0, 5], [1])
    assert layer["half_life"][2:] == [1, 10, 100, None]
    assert found.findings[0].startswith("3 of 6 units never change. Dead, always at 0: 2. Frozen")
    assert "for 10 steps. Unit 4 keeps it longest, for 100 steps." in found.findings[1]
    json.dumps(found.to_json(), allow_nan=False)


def test_a_contrast_that_is_not_there_is_not_announced():
    found = tg.inspect(tg.GRU(2, 4), normal(4000, 2), marks=np.arange(4000) % 2, ablate=False)
    assert found.findings[0].startswith("The update gate hardly differs for marked steps.")


def test_a_quiet_input_does_not_make_units_dead():
    (layer,) = layers_of(tg.GRU(1, 8, bias=False), 1e-4 * normal(200))
    assert layer["dead"] == layer["frozen"] == []


@settings(max_examples=50)
@given(layer=stacks())
def test_gradient_flow_equals_finite_differences(layer):
    x, mask = normal(1, 9, 2), np.array([[0, 1, 1, 0, 1, 1, 1, 1, 0]], bool)
    for sublayer in sublayers_of(layer.trace(x, mask=mask)):
        cell, weights, found = (
            sublayer.cell,
            sublayer.weights,
            gradient.flow(sublayer, np.array([0])),
        )
        times = np.flatnonzero(mask[0])[:: -1 if sublayer.backward else 1]
        planes = {name: plane[0] for name, plane in sublayer.planes.items()}

        def last_output(place, memory, cell=cell, weights=weights, planes=planes, times=times):
            h = c = memory
            if cell.kind == "lstm":
                shown = c
                if cell.layer_norm:
                    shown = (c - c.mean()) / np.sqrt(c.var() + 1e-5) * weights.gain_c
                    shown += 0 if weights.bias_c is None else weights.bias_c
                h = planes["output"][times[place]] * cell.activate(reference.OPS, shown)
                h = h if weights.weight_hr is None else weights.weight_hr @ h
            for t in times[place + 1 :]:
                step = reference.step(cell, weights, x[0, t], h, c)
                h, c = step["state"], step.get("cell")
            return h

        memories = planes.get("cell", planes["state"])[times]
        if cell.activation == "relu" and cell.kind == "lstm" and not memories.all():
            continue  # exactly on the kink
        norms = [
            np.linalg.norm(
                [last_output(i, m + d) - last_output(i, m - d) for d in 1e-6 * np.eye(4)]
            )
            for i, m in enumerate(memories)
        ][::-1]
        assert found.exact
        assert found.times[0].tolist() == times[::-1].tolist()
        assert_allclose(found.total[0], np.divide(norms, norms[0] or 1), rtol=1e-5, atol=1e-8)


def test_gradient_flow_equals_autograd_and_its_estimate_is_close(monkeypatch):
    torch.manual_seed(0)
    module, x = torch.nn.GRU(3, 48).double(), torch.randn(12, 3).double()
    states = module(x)[0].detach()
    norms = [
        torch.autograd.functional.jacobian(
            lambda h, t=t: module(x[t + 1 :], h[None])[0][-1], states[t], vectorize=True
        ).norm()
        for t in range(10, -1, -1)
    ]
    trace = tg.GRU.from_state_dict(module.state_dict()).trace(x)
    found = layers_of(trace)[0]["gradient"]
    assert_allclose(found["total"], [1, *np.divide(norms, 48**0.5)], rtol=1e-5)
    products = np.cumprod(trace["update"][0, :0:-1], axis=0)
    assert_allclose(found["direct"][1:], np.sqrt(np.square(products).mean(axis=1)), rtol=1e-5)

    monkeypatch.setattr(gradient, "_WORK", 0)
    estimate = layers_of(trace)[0]["gradient"]
    assert (found["exact"], estimate["exact"]) == (True, False)
    assert_allclose(estimate["direct"], found["direct"], rtol=1e-5)
    assert_allclose(estimate["total"], found["total"], rtol=0.5)


@pytest.mark.parametrize("kind", [tg.GRU, tg.LSTM])
def test_without_recurrent_weights_the_direct_path_is_the_only_one(kind):
    weights = kind(2, 5, dtype=np.float64).state_dict()
    weights["weight_hh_l0"][:] = 0
    found = layers_of(kind.from_state_dict(weights), normal(3, 600, 2))[0]["gradient"]
    assert 0 < found["total"][-1] < 1e-60
    assert_allclose(found["direct"], found["total"], rtol=1e-5)


def test_no_gradient_crosses_the_start_of_an_episode():
    trace = tg.GRU(2, 4, bidirectional=True).trace(normal(10, 2), starts=np.arange(10) == 7)
    assert [len(layer["gradient"]["total"]) for layer in layers_of(trace)] == [3, 7]


def test_an_exploding_gradient_is_named():
    weights = {"weight_ih_l0": np.zeros((2, 1)), "weight_hh_l0": 2 * np.eye(2)}
    found = tg.inspect(tg.RNN.from_state_dict(weights), np.ones((11, 1)))
    assert "gradient grows 1,024-fold over 10 steps" in found.findings[-1]


@settings(max_examples=50)
@given(layer=stacks())
def test_a_held_layer_equals_a_loop_that_overwrites_those_units(layer):
    x, chosen = normal(1, 7, 2), [0, 2]
    sublayer = sublayers_of(layer.trace(x))[-1]
    cell, weights, moments = sublayer.cell, weights_of(layer)[0][-1], units.measure(sublayer, [])
    ablated = contrast.held(sublayer, moments, chosen)
    found = ablated.layer(x)[0][0] * ablated.factor.ravel() + ablated.offset.ravel()

    def passed_on(values):
        values[chosen] = moments["unit"].mean[chosen]
        return values if weights.weight_hr is None else weights.weight_hr @ values

    if not cell.reset_after:  # their reset gates are held too
        r = moments["reset"].mean[chosen]
        logits = np.log(r / (1 - r)) if cell.gate_slope is None else (r - 0.5) / cell.gate_slope
        weights = weights_of(ablated.layer)[0][-1]._replace(weight_hh=weights.weight_hh.copy())
        second = (
            np.zeros(12) if sublayer.weights.bias_hh is None else sublayer.weights.bias_hh.copy()
        )
        weights = weights._replace(weight_ih=weights.weight_ih.copy(), bias_hh=second)
        weights.weight_ih[chosen] = weights.weight_hh[chosen] = 0
        second[chosen] = logits - weights.bias_ih[chosen]
    h, c = passed_on(np.zeros(4)), np.zeros(4)
    h *= not cell.layer_norm  # there, they are held from the first step's result on
    for t in range(7)[:: -1 if sublayer.backward else 1]:
        step = reference.step(cell, weights._replace(weight_hr=None), x[0, t], h, c)
        h, c = passed_on(step["state"]), step.get("cell")
        assert_allclose(found[t, -len(h) :], h, atol=1e-10)
    assert_allclose(found[:, : -len(h)], layer(x)[0][0, :, : -len(h)], atol=1e-12)


def test_a_yes_and_its_no_are_one_contrast():
    promo, rain = np.random.default_rng(0).random((2, 6, 30)) < 0.2
    x = np.stack([~promo, promo, rain], axis=-1).astype(float)
    found = tg.inspect(tg.GRU(3, 4), x, signals=["no", "yes", "rain"], ablate=False)
    names = {own["condition"] for own in found.to_json()["layers"][0]["contrasts"]}
    assert names == {"steps where yes is 1", "steps where rain is 1"}


@pytest.mark.parametrize(("head", "matters"), [(3, True), (4, False)])
def test_ablation_tells_a_unit_that_is_used_from_one_that_only_responds(head, matters):
    x, _ = adding(40, 20, np.random.default_rng(0))
    found = tg.inspect(latch(head), x, signals=["value", "marker"])
    (own,) = found.to_json()["layers"][0]["contrasts"]
    assert (own["condition"], own["steps"]) == ("steps where marker is 1", 80)
    assert (own["ablation"]["units"], own["ablation"]["confirmed"]) == ([3], matters)
    assert len(own["ablation"]["controls"]) == 19
    assert ("confirms" in found.findings[0]) == matters
    y, state = latch(head)(x), latch().layers[0](x)[0][..., 3]
    expected = np.sqrt(np.square(y - state.mean()).mean()) if matters else 0
    assert_allclose(own["ablation"]["change"], expected, rtol=1e-5, atol=1e-12)


def test_ablation_in_a_stack_equals_that_in_a_chain_of_its_layers():
    stack, x = tg.LSTM(2, 8, num_layers=2, bidirectional=True, dtype=np.float64), normal(4, 9, 2)
    apart = [build_layer(sublayers_of(stack.trace(x))[0].cell, [own]) for own in weights_of(stack)]
    options = {"marks": x[..., 0] > 0, "lengths": [9, 3, 5, 9]}
    whole, parts = (layers_of(model, x, **options) for model in (stack, tg.Chain(apart)))
    assert [own["contrasts"] for own in whole] == [own["contrasts"] for own in parts]
    targets = [own["contrasts"][0]["ablation"]["measured_on"] for own in whole]
    assert targets == ["the model's output"] * 2 + ["the layer's other units"] * 2


def test_layers_in_branches_and_behind_a_flip_line_up_with_the_input():
    gru, x = tg.GRU(3, 3, dtype=np.float64), normal(2, 8, 3)
    reverse = tg.GRU.from_state_dict(gru.state_dict(), reverse=True)
    chain = tg.Chain([Sum(((Recurrence(gru),), (Flip(), Recurrence(gru), Flip())))])
    options = {"marks": x[..., 0] > 0, "lengths": [8, 5], "ablate": False}
    for found, alone in zip(layers_of(chain, x, **options), (gru, reverse), strict=True):
        (expected,) = layers_of(alone, x, **options)
        for key in ("direction", "gates", "contrasts", "gradient"):
            assert found[key] == expected[key]


def test_labels_and_tokens_pick_their_steps():
    chain = tg.Chain([Embedding(normal(5, 3), mask_zero=True), tg.GRU(3, 8), Dense(normal(2, 8))])
    x = np.array([[1, 2, 1, 0], [3, 1, 0, 0], [4, 4, 2, 2]])

    def counts(**options):
        return {c["condition"]: c["steps"] for c in layers_of(chain, x, **options)[0]["contrasts"]}

    assert counts(token=1) == {"steps that read “1”": 3}
    assert counts(tokens=["aba-", "ca--", "ddbb"], token=["B", "c"]) == {
        "steps that read “b”": 3,
        "steps that read “c”": 1,
    }
    assert counts(labels=["NA", "007", "NA"], label="NA") == {"sequences labelled “NA”": 7}
    assert counts(labels=np.where(x > 2, "big", "small"), label="big") == {
        "steps labelled “big”": 3
    }
    assert counts(marks={"early": [1, 0, 0, 0], "late": x == 2}) == {
        "early steps": 3,
        "late steps": 3,
    }
