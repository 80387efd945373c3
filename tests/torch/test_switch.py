"""torch.nn's own modules under `enable`, against themselves without it."""

import io
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import func, nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

import twogate.torch as tt
from tests.torch.cases import configurations, draw_arguments, dtypes, every_mistake, raised
from tests.torch.helpers import (
    KINDS,
    assert_same,
    flat,
    outcome,
    randn,
    random_loss,
    random_state,
    with_gradients,
)
from twogate.torch import speed

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore:LSTM with projections is not supported with oneDNN",
)
every_module = pytest.mark.parametrize("kind", [*KINDS, "GRUCell", "LSTMCell"])


@pytest.fixture
def at_any_speed(monkeypatch):
    monkeypatch.setattr(speed, "gains", lambda call: call.x.numel() > 0)


def build(kind, **options):
    module = getattr(nn, kind)(3, 4, **{"dtype": torch.float64, **options})
    shape = (2, 3) if "Cell" in kind else (9, 2, 3)
    return module, torch.randn(shape).to(next(module.parameters())).requires_grad_()


def both_ways(function):
    expected = function()
    with tt.enable():
        return function(), expected


@pytest.mark.usefixtures("at_any_speed")
@settings(max_examples=80)
@given(configuration=configurations(), data=st.data())
def test_generated_layers_match(calls, configuration, data):
    kind, options = configuration
    layer = getattr(nn, kind)(**options).train(data.draw(st.booleans()))
    x, state = draw_arguments(data, layer)
    if data.draw(st.booleans()):  # a hook sends the call through torch.nn's forward
        layer.register_forward_hook(lambda *_: None)
    calls.clear()
    found, expected = both_ways(lambda: with_gradients(seeded(layer, x, state), layer, x, state))
    assert_same(found, expected)
    assert len(calls) == (layer.num_layers if x.data.numel() else 0)
    outputs = zip(flat(found)[:2], flat(expected), strict=False)
    assert all(a.is_contiguous() or not b.is_contiguous() for a, b in outputs)


def seeded(module, *arguments):
    torch.manual_seed(2)
    return module(*arguments)


@settings(max_examples=40)
@given(kind=st.sampled_from(["GRUCell", "LSTMCell"]), dtype=dtypes, data=st.data())
def test_generated_cells_match(calls, kind, dtype, data):
    cell = getattr(nn, kind)(
        3, data.draw(st.integers(1, 35)), data.draw(st.booleans()), dtype=dtype
    )
    rows = data.draw(st.sampled_from([(), (1,), (7,)]))
    x = randn(*rows, 3, dtype=dtype)
    state = random_state(cell, *rows) if data.draw(st.booleans()) else None
    calls.clear()
    assert_same(*both_ways(lambda: outcome(cell, x, state)))
    assert len(calls) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(kind, mode, calls):
    layer, x = build(kind, num_layers=2)
    with mode():
        found, expected = both_ways(lambda: layer(x.clone()))
    assert_same(found, expected)
    assert len(calls) == 2
    assert not any(part.requires_grad for part in flat(found))


def _patch_the_class(module, patch):
    forward = type(module).forward
    patch.setattr(type(module), "forward", lambda self, x: forward(self, 2 * x))


def _global_hook(module, patch):
    hooks = nn.modules.module._global_forward_pre_hooks
    patch.setitem(hooks, -1, lambda _, arguments: 2 * arguments[0])


def _swap_flat_weight(module, patch):
    module._flat_weights[1] = 2 * module.weight_hh_l0.detach()


INTERVENTIONS = {
    "hook": lambda m, _: m.register_forward_pre_hook(lambda _, arguments: 2 * arguments[0]),
    "backward hook": lambda m, _: m.register_full_backward_hook(lambda _, dx, dy: (2 * dx[0],)),
    "global hook": _global_hook,
    "own forward": lambda m, _: setattr(m, "forward", lambda x: nn.GRU.forward(m, 2 * x)),
    "patched class": _patch_the_class,
    "flat weight": _swap_flat_weight,
    "weight norm": lambda m, _: nn.utils.parametrizations.weight_norm(m, "weight_hh_l0"),
    "new parameter": lambda m, _: m._parameters.update(bias_hh_l0=nn.Parameter(randn(12))),
}


@pytest.mark.parametrize("name", INTERVENTIONS)
def test_whatever_changes_a_module_s_call_is_obeyed(name, calls, monkeypatch):
    layer, x = build("GRU")
    INTERVENTIONS[name](layer, monkeypatch)
    with tt.enable():
        found = outcome(layer, x)
    assert_same(found, outcome(layer, x))
    assert len(calls) == 1


@pytest.mark.parametrize("kind", [tt.GRU, nn.GRUCell])
def test_what_compiled_whole_still_does(kind):
    module, x, graphs = kind(3, 4), torch.randn(2, 3), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for model in (module, nn.Sequential(module)):
        torch.compiler.reset()
        with tt.enable():
            found = torch.compile(model, fullgraph=True, backend=backend)(x)
        assert_same(found, module(x))
    assert len(graphs) == 2


class Wrapping(nn.LSTM):
    def forward(self, x):
        return nn.LSTM.forward(self, pack_padded_sequence(x, [3, 9], enforce_sorted=False))


def test_a_subclass_and_its_pickle_stay_free_of_twogate(calls):
    layer, x = Wrapping(3, 4).double(), randn(9, 2, 3)
    assert_same(*both_ways(lambda: outcome(layer, x)))
    with tt.enable():
        assert b"twogate" not in pickle.dumps(layer)
    assert len(calls) == 1


@every_module
@pytest.mark.parametrize("capture", ["script", "trace"])
def test_torchscript_holds_pytorch_s_operator_and_runs_on_the_kernels(kind, capture, calls):
    module, x = build(kind)
    model, expected = nn.Sequential(module), outcome(module, x)
    with tt.enable():
        captured = torch.jit.script(model) if capture == "script" else torch.jit.trace(model, x)
        assert "twogate::" not in str(captured.inlined_graph)
        calls.clear()
        for _ in range(3):  # the third call runs an optimised graph
            assert_same(outcome(captured, x), expected)
    assert len(calls) == (0 if "Cell" in kind and capture == "trace" else 3)
    assert_same(outcome(captured, x), expected)


def penalty(module, x):
    (first,) = torch.autograd.grad(random_loss(module(x)), x, create_graph=True)
    return with_gradients(first.square(), module, x)


@every_module
def test_double_backward(kind, calls):
    module, x = build(kind)
    assert_same(*both_ways(lambda: penalty(module, x)))
    assert calls


def forward_mode(module, x):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, torch.ones_like(x))
        return torch.autograd.forward_ad.unpack_dual(flat(module(dual))[0]).tangent


def counted(module, x):
    with FlopCounterMode(display=False) as counter:
        random_loss(result := module(x)).backward()
    return result, torch.tensor(counter.get_total_flops())


def autocast(module, x):
    with torch.autocast("cpu", torch.bfloat16), torch.backends.mkldnn.flags(enabled=False):
        return module.float()(x.float())


def converted(*to):
    return lambda module, x: flat(module.to(*to)(x.to(*to)))[0]


PYTORCH_S_OWN = {
    "forward mode": forward_mode,
    "jvp": lambda module, x: func.jvp(module, (x,), (torch.ones_like(x),)),
    "grad": lambda module, x: func.grad(lambda v: random_loss(module(v)))(x),
    "dispatch mode": counted,
    "autocast": autocast,
    "float16": converted(torch.float16),
    "complex": converted(torch.complex64),
    "meta": lambda module, x: torch.tensor(converted("meta")(module, x).shape),
    "meta, inference": torch.inference_mode()(
        lambda module, x: torch.tensor(converted("meta")(module, x).shape)
    ),
    "float16, inference": torch.inference_mode()(converted(torch.float16)),
    "float16, no gradients": torch.no_grad()(converted(torch.float16)),
    "forward mode, no gradients": torch.no_grad()(forward_mode),
    "negated view": lambda module, x: module(torch.complex(x, x).conj().imag),
}


@pytest.mark.filterwarnings("ignore:Complex modules", "ignore:TF32 acceleration")
@pytest.mark.parametrize("kind", ["GRU", "LSTM", "GRUCell"])
@pytest.mark.parametrize("case", PYTORCH_S_OWN)
def test_what_the_kernels_do_not_cover_is_exactly_pytorch_s(kind, case, calls):
    module, x = build(kind)
    found, expected = both_ways(lambda: flat(PYTORCH_S_OWN[case](module, x)))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert not calls


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("kind", ["GRU", "GRUCell"])
def test_vmap_works_or_fails_as_it_did(kind):
    module, x = build(kind)
    rows, mapped = torch.stack([x, 2 * x]), func.vmap(module)
    found, expected = both_ways(lambda: raised(mapped, rows))
    assert found == expected
    if not expected:
        assert_same(*both_ways(lambda: mapped(rows)))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo reads it at a graph break
def test_compiled_code_breaks_its_graph_as_it_did_and_gets_the_kernels(calls):
    (layer, x), graphs = build("GRU"), []

    def run():
        torch.compiler.reset()
        compiled = torch.compile(
            lambda v: layer(v.sin())[0].cos(),
            backend=lambda graph, _: graphs.append(graph) or graph,
        )
        return with_gradients(compiled(x), layer, x)

    assert_same(*both_ways(run))
    assert [graph.code for graph in graphs[:2]] == [graph.code for graph in graphs[2:]]
    assert len(calls) == 1


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize(
    "kind", ["GRU", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("LSTM", "GRUCell"))]
)
def test_an_exported_program_is_the_same(kind):
    module, x = build(kind, dtype=torch.float32)

    def code():
        program = torch.export.export(module, (x[:2].detach(),))
        return program.graph_module.code, program.run_decompositions().graph_module.code

    found, expected = both_ways(code)
    assert found == expected


@pytest.mark.filterwarnings(
    "ignore:Exporting a model to ONNX with a batch_size", "ignore:The tensor attributes"
)
@pytest.mark.parametrize("dynamo", [pytest.param(True, marks=pytest.mark.slow), False])
def test_onnx_export(dynamo, tmp_path):
    (layer, x), path = build("GRU", dtype=torch.float32), tmp_path / "model.onnx"
    with tt.enable():
        torch.onnx.export(layer.eval(), (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)
    found = onnxruntime.InferenceSession(path).run(None, {"x": x.detach().numpy()})
    assert_same([torch.tensor(array) for array in found], layer(x))


@pytest.mark.usefixtures("at_any_speed")
@every_mistake
def test_mistakes_raise_the_same_errors(kind, make):
    found, expected = both_ways(lambda: raised(make, getattr(nn, kind)(3, 4)))
    assert found == expected is not None


@pytest.mark.usefixtures("at_any_speed")
@pytest.mark.parametrize(
    "change",
    [
        {1: torch.zeros(2, 2, 4)},
        {1: torch.zeros(2, 4)},
        {2: [torch.zeros(12, 3)] * 3},
        {2: [torch.zeros(12, 3), torch.zeros(12, 5)]},
        {2: [torch.zeros(12, 3), torch.zeros(12, 4).double()]},
        {2: [torch.zeros(12, 3), torch.zeros(12, 4), torch.zeros(4, 4)]},
        {2: [torch.zeros(()), torch.zeros(12, 4)]},
        {4: 2},
    ],
)
def test_mistakes_in_a_direct_call_of_the_operator_too(change):
    weights = [torch.zeros(12, 3), torch.zeros(12, 4)]
    good = [torch.zeros(5, 2, 3), torch.zeros(1, 2, 4), weights, False, 1, 0.0, False, False, False]
    arguments = [change.get(place, value) for place, value in enumerate(good)]
    found, expected = both_ways(lambda: raised(torch.gru, *arguments))
    assert found == expected is not None


@pytest.mark.parametrize(
    ("module", "shape", "gains"),
    [
        (lambda: nn.GRU(4, 32), (1, 8, 4), True),
        (lambda: nn.RNN(4, 32), (1, 8, 4), False),
        (lambda: nn.RNNCell(4, 32), (8, 4), False),
        (lambda: nn.LSTMCell(512, 512), (32, 512), False),
        (lambda: nn.GRUCell(10, 0), (2, 10), False),
        (lambda: nn.GRUCell(0, 10), (2, 0), False),
    ],
)
def test_calls_that_would_run_slower_stay_with_pytorch(module, shape, gains, calls):
    with tt.enable():
        module()(torch.randn(shape))
    assert bool(calls) == gains


@pytest.mark.parametrize(
    ("threads", "batch", "gains"), [(1, 1, True), (16, 1, False), (16, 64, True)]
)
def test_so_do_large_weights_when_pytorch_can_use_more_threads(
    threads, batch, gains, calls, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    with tt.enable(), torch.no_grad():
        nn.LSTM(256, 256)(torch.randn(2, batch, 256))
    assert bool(calls) == gains


@pytest.fixture
def is_on(calls):
    layer, x = build("GRU")

    def check():
        before = len(calls)
        layer(x)
        return len(calls) > before

    return check


def test_blocks_nest_and_restore_what_was_before(is_on):
    with tt.enable():
        with tt.enable():
            with tt.disable():
                assert not is_on()
            assert is_on()
        assert is_on()
        tt.disable()
        assert not is_on()
        tt.enable()
    assert not is_on()
    for _ in range(3):
        tt.enable()
    with pytest.raises(KeyError), tt.enable():
        raise KeyError
    assert is_on()
    tt.disable()
    assert not is_on()


def test_a_block_may_be_left_before_the_backward_pass():
    layer, x = build("LSTM")
    with tt.enable():
        result = layer(x)
    assert_same(with_gradients(result, layer, x), outcome(layer, x))


def test_blocks_of_two_threads_may_overlap(is_on):
    with ThreadPoolExecutor(1) as other:
        with tt.enable():
            assert other.submit(is_on).result()
            block = other.submit(tt.enable).result()
            other.submit(block.__enter__).result()
        assert is_on()
        other.submit(block.__exit__, None, None, None).result()
    assert not is_on()


@pytest.mark.usefixtures("calls")
def test_switching_while_other_threads_run():
    layer, x = build("GRU")
    expected = outcome(layer, x)

    def work():
        for _ in range(20):
            assert_same(with_gradients(layer(x), layer, x), expected)

    tt.enable()
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(work) for _ in range(3)]
        while not all(job.done() for job in jobs):
            with tt.disable():
                time.sleep(0.001)
            time.sleep(0.001)
    assert [job.result() for job in jobs] == [None] * 3


def test_disable_takes_the_kernels_out_of_the_dispatcher(monkeypatch):
    def is_overridden():
        return torch._C._dispatch_has_kernel_for_dispatch_key("aten::gru.input", "AutogradCPU")

    monkeypatch.setattr(threading, "active_count", lambda: 1)
    with tt.enable():
        assert is_overridden()
    assert not is_overridden()
    assert "_call_impl" not in vars(nn.GRU)


def test_recording_and_a_saved_script_under_enable(calls):
    (layer, x), file = build("GRU"), io.BytesIO()
    torch.jit.save(torch.jit.script(nn.Sequential(layer)), file)
    file.seek(0)
    with tt.enable():
        y, _ = torch.jit.load(file)(x)
        assert len(calls) == 1
        with tt.record(layer) as traces:
            layer(x)
    assert_same(torch.tensor(traces[""][0]["state"][0]), y.transpose(0, 1))
