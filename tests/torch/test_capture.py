"""torch.compile, torch.export, tracing and ONNX."""

import io

import onnx
import onnxruntime
import pytest
import torch
from torch import func, nn
from torch._dynamo.backends.common import aot_autograd
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import twogate.torch as tt
from tests.torch.helpers import (
    CELL_KINDS,
    KINDS,
    VARIANTS,
    assert_same,
    flat,
    from_torch,
    outcome,
    pair,
    randn,
    random_loss,
    random_state,
    with_gradients,
)
from twogate.errors import ConversionError

# PyTorch's compiler and exporters use parts of PyTorch that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
RECURRENT = torch.ops.twogate.recurrent.default
NEWER_EXPORTER = from_torch("2.8", "the newer exporter takes no custom node")


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def operators_of(graph):
    return [str(node.target) for node in graph.graph.nodes if "twogate" in str(node.target)]


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize("kind", KINDS)
def test_a_compiled_layer_is_one_operator_at_any_length(kind):
    (ours, theirs), sizes = pair(kind, 3, 4, bidirectional=True), []

    def keep(graph, _):
        assert len(operators_of(graph)) == 1
        sizes.append(len(graph.graph.nodes))
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=keep)
    compiled = torch.compile(ours, fullgraph=True, dynamic=False, backend=backend)
    for time in (32, 1024):
        x = randn(time, 2, 3)
        assert_same(outcome(compiled, x), outcome(theirs, x))
    assert len(sizes) == 4
    assert sizes[:2] == sizes[2:]


@pytest.mark.usefixtures("native_only")
def test_one_compilation_serves_every_shape_and_option():
    options = {"reset_after": False, "gate_activation": "hard_sigmoid", "recurrent_dropout": 0.3}
    layer = tt.GRU(3, 4, 2, batch_first=True, dropout=0.2, **options).double()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, batch, time in [("default", 5, 9), ("fail_on_recompile", 7, 20)]:
        x, h = randn(batch, time, 3), random_state(layer, batch)
        steps = {name: torch.rand(batch, time) < 0.5 for name in ("mask", "starts")}
        steps["lengths"] = torch.randint(time, (batch,))
        with torch.compiler.set_stance(stance):
            assert_same(outcome(compiled, x, h, **steps), outcome(layer, x, h, **steps))


@pytest.mark.slow
def test_the_default_compiler():
    (ours, theirs), x = pair("LSTM", 3, 4, 2, batch_first=True), randn(2, 9, 3)
    compiled = torch.compile(ours, fullgraph=True)
    assert_same(outcome(compiled, x), outcome(theirs, x))
    with torch.no_grad():
        assert_same(compiled(x), theirs(x))


@pytest.mark.parametrize("kind", CELL_KINDS)
def test_cells_compile(kind):
    (ours, theirs), x = pair(kind, 3, 4), randn(2, 3)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_same(outcome(compiled, x), outcome(theirs, x))


def test_torch_nn_layers_compile_as_they_did():
    ours, theirs = pair("GRU", 3, 3)
    torch.compile(ours, fullgraph=True, backend="eager")(x := randn(5, 2, 3))
    with pytest.raises(torch._dynamo.exc.Unsupported, match=r"RNN, GRU, (or )?LSTM"):
        torch.compile(lambda v: theirs(ours(v)[0]), fullgraph=True, backend="eager")(x)


def test_an_accelerated_subclass_compiles_whole():
    class Scaled(nn.LSTM):
        def forward(self, x):
            return super().forward(2 * x)[0]

    layer, x = Scaled(3, 4).double(), randn(5, 2, 3)
    expected = layer(x)
    assert_same(torch.compile(tt.accelerate(layer), fullgraph=True, backend="eager")(x), expected)


def test_vmap_inside_compiled_code():
    (ours, theirs), x = pair("GRU", 3, 4), randn(2, 3, 3)
    mapped = ours if torch.__version__ >= "2.8" else ours.forward  # which had no repr to compile
    compiled = torch.compile(func.vmap(mapped), fullgraph=True, backend="eager")
    assert_same(compiled(x)[0], torch.stack([theirs(row)[0] for row in x]))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo reads it at a graph break
@pytest.mark.parametrize("kind", ["GRU", "GRUCell"])
def test_compiled_autograd_after_an_eager_call(kind):
    (ours, theirs), x = pair(kind, 3, 4), randn(2, 3)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        random_loss(ours(x)).backward()
    assert_same([x.grad, *(weight.grad for weight in ours.parameters())], outcome(theirs, x)[-5:])


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_a_packed_input_compiles():
    (ours, theirs), x = pair("LSTM", 3, 4), randn(5, 2, 3).detach()
    packed = pack_padded_sequence(x, [2, 5], enforce_sorted=False)
    whole = torch.__version__ >= "2.13"  # older compilers break the graph at a PackedSequence
    compiled = torch.compile(ours, fullgraph=whole, backend="aot_eager")
    assert_same(outcome(compiled, packed), outcome(theirs, packed))


def test_forward_mode_inside_compiled_code():
    (ours, theirs), x = pair("GRU", 3, 4), randn(3, 2, 3).detach()

    def derivative(module):
        return func.jvp(lambda v: module(v)[0], (x,), (torch.ones_like(x),))[1]

    compiled = torch.compile(derivative, fullgraph=True, backend="eager")
    assert_same(compiled(ours), derivative(theirs))


@pytest.mark.parametrize(
    ("kind", "options"), [("GRU", {}), ("LSTM", {"proj_size": 2}), ("RNN", {"bias": False})]
)
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck's own, from PyTorch 2.14
def test_the_operators_pass_opcheck(kind, options):
    layer = getattr(tt, kind)(3, 5, bidirectional=True, **options)
    x, state = randn(4, 2, 3, dtype=torch.float32), flat(random_state(layer, 2))
    steps = (torch.tensor([4, 1]), None, torch.rand(4, 2) < 0.3, None)
    values = (
        x,
        state,
        list(layer.parameters()),
        *steps,
        None,
        kind.lower(),
        True,
        "tanh",
        None,
        False,
    )
    torch.library.opcheck(RECURRENT, values)
    torch.library.opcheck(torch.ops.twogate.recurrent_forward.default, (*values, True))
    values = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, values)
    *outputs, tape = torch.ops.twogate.recurrent_forward(*values, True)
    needs = [True] * len(flat(values[:3]))
    torch.library.opcheck(
        torch.ops.twogate.recurrent_backward.default, (*values, tape, outputs, needs)
    )


def export(layer, x, **options):
    axes = ({0: Dim("batch"), 1: Dim("time")},)
    return torch.export.export(layer, (x.detach(),), dynamic_shapes=axes, **options)


@pytest.mark.usefixtures("native_only")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_exported_layer_runs_at_other_sizes(kind, strict):
    ours, theirs = pair(kind, 39, 8, 2, batch_first=True, bidirectional=True)
    program, file = export(ours, randn(2, 110, 39), strict=strict), io.BytesIO()
    assert operators_of(program) == [str(RECURRENT)] * 2
    torch.export.save(program, file)
    file.seek(0)
    x = randn(3, 7, 39)
    assert_same(outcome(torch.export.load(file).module(), x), outcome(theirs, x))


def test_an_exported_layer_has_every_kind_of_gradient():
    layer, x = tt.GRU(3, 4, batch_first=True, reset_after=False).double(), randn(3, 4, 3)
    with torch.no_grad():
        program = torch.export.export(layer, (x,))
        torch.export.save(program, io.BytesIO())
        lowered = program.run_decompositions().module()
    assert_same(outcome(lowered, x), outcome(layer, x))

    def derivatives(module):
        y = module(x)[0]
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        rows = torch.stack([y, y.square()]).detach()
        return [
            with_gradients(first, module, x),
            torch.autograd.grad(y, x, rows, is_grads_batched=True),
            func.jvp(module, (x,), (torch.ones_like(x),))[1],
            func.vmap(module)(torch.stack([x, 2 * x])),
        ]

    assert_same(derivatives(program.module()), derivatives(layer))


class Model(nn.Module):
    """Takes the steps as its second input, and returns a flat tuple."""

    def __init__(self, layer, steps=None):
        super().__init__()
        self.layer, self.steps = layer, steps

    def forward(self, x, steps=None, *state):
        options = {self.steps: steps} if self.steps else {}
        if self.steps == "starts and mask":
            options = {"starts": steps, "mask": x[..., 0] > 0}
        hx = (state if len(state) == 2 else state[0]) if state else None
        return tuple(flat(self.layer(x, hx, **options)))


class Head(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        y, _ = self.layer(x)
        return 2 * y


@pytest.mark.parametrize("options", [{}, {"reset_after": False}])
@pytest.mark.parametrize("tracer", ["jit", "fx", "make_fx"])
def test_tracers(tracer, options):
    model, x = Head(tt.GRU(3, 4, 2, **options).double()), randn(5, 2, 3)
    if tracer == "make_fx":
        traced, other = make_fx(model)(x), randn(5, 2, 3)
    else:
        traced = torch.jit.trace(model, x) if tracer == "jit" else torch.fx.symbolic_trace(model)
        other = randn(7, 3, 3)
    assert_same(traced(other), model(other))


@pytest.mark.parametrize("kind", KINDS + CELL_KINDS)
def test_a_script_needs_no_twogate_and_the_model_keeps_our_module(kind):
    (ours, theirs), x, file = pair(kind, 3, 4), randn(2, 3), io.BytesIO()
    model = nn.Sequential(ours)
    scripted = torch.jit.script(model)
    assert "twogate::" not in str(scripted.inlined_graph)
    torch.jit.save(scripted, file)
    file.seek(0)
    assert_same(outcome(torch.jit.load(file), x), outcome(theirs, x))
    assert_same(outcome(model, x), outcome(theirs, x))
    assert type(model[0]) is getattr(tt, kind)


@pytest.mark.parametrize("options", [{"reset_after": False}, {"recurrent_dropout": 0.1}])
def test_a_script_refuses_what_torch_nn_lacks(options):
    with pytest.raises(ConversionError, match=f"{next(iter(options))}.*torch.export"):
        torch.jit.script(Head(tt.GRU(3, 4, **options)))


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("kind", ["GRU", "GRUCell"])
def test_fx_runs_each_hook_once(kind, accelerated):
    (ours, theirs), x = pair(kind, 3, 4), randn(2, 3)
    layer = tt.accelerate(theirs) if accelerated else ours
    prune.l1_unstructured(layer, next(iter(layer.state_dict())), 0.5)
    layer.register_forward_pre_hook(lambda _, args: (2 * args[0],))
    expected = layer(x)
    assert_same(torch.fx.symbolic_trace(nn.Sequential(layer))(x), expected)


def onnx_inputs(layer, steps, batch, time):
    inputs = {"x": torch.randn(batch, time, layer.input_size)}
    if steps:
        lengths = torch.tensor([time, 0, 3][:batch])
        inputs["steps"] = lengths if steps == "lengths" else torch.rand(batch, time) < 0.6
        inputs |= zip(
            "hc", (part.detach() for part in flat(random_state(layer, batch))), strict=False
        )
    return inputs


def to_onnx(layer, steps, dynamo, path):
    model, inputs = Model(layer, steps).eval(), onnx_inputs(layer, steps, 2, 110)
    sequence = {0: "batch", 1: "time"}
    known = {"x": sequence, "steps": {0: "batch"} if steps == "lengths" else sequence}
    axes = {name: known.get(name, {1: "batch"}) for name in inputs}
    free = [dict.fromkeys(axis, Dim.DYNAMIC) for axis in axes.values()]
    shapes = (*free[:2], tuple(free[2:])) if steps else tuple(free)
    options = {"dynamic_shapes": shapes} if dynamo else {"dynamic_axes": axes}
    arguments = tuple(inputs.values())
    torch.onnx.export(
        model, arguments, path, input_names=list(inputs), dynamo=dynamo, verbose=False, **options
    )
    return model


ONNX_CASES = [
    ("GRU", {"num_layers": 2, "bidirectional": True}, None),
    ("LSTM", {"bias": False}, None),
    ("LSTM", {"proj_size": 3}, None),
    ("RNN", {"nonlinearity": "relu"}, None),
    ("GRU", {**VARIANTS[2][1], "bidirectional": True}, "mask"),
    ("LSTM", {**VARIANTS[3][1], "proj_size": 3, "bidirectional": True}, "lengths"),
    ("RNN", {"activation": "linear", "reverse": True}, "lengths"),
    ("GRU", {"num_layers": 2}, "starts"),
    ("LSTM", {"proj_size": 3, "bidirectional": True}, "starts and mask"),
]


@pytest.mark.filterwarnings("ignore:Exporting a model to ONNX with a batch_size other than 1")
@pytest.mark.parametrize("dynamo", [pytest.param(True, marks=NEWER_EXPORTER), False])
@pytest.mark.parametrize(("kind", "options", "steps"), ONNX_CASES)
def test_onnx_has_one_node_per_layer_and_runs_at_other_sizes(
    kind, options, steps, dynamo, tmp_path
):
    layer, path = getattr(tt, kind)(39, 8, batch_first=True, **options), tmp_path / "model.onnx"
    model = to_onnx(layer, steps, dynamo, path)
    onnx.checker.check_model(path, full_check=True)
    nodes = [node.op_type for node in onnx.load(path).graph.node]
    assert nodes.count(kind) == layer.num_layers
    assert not {"Loop", "Scan"} & set(nodes)
    session = onnxruntime.InferenceSession(path)
    for batch, time in [(3, 7), (3, 4), (1, 1)] * 3:
        inputs = onnx_inputs(layer, steps, batch, time)
        found = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        assert_same([torch.tensor(array) for array in found], model(*inputs.values()))


@pytest.mark.skipif(torch.__version__ >= "2.8", reason="for PyTorch before 2.8")
def test_the_newer_exporter_of_an_older_pytorch_is_told_the_way_out(tmp_path):
    with pytest.raises(Exception, match=r"needs PyTorch 2\.8.*dynamo=False"):
        to_onnx(tt.GRU(3, 4), None, True, tmp_path / "model.onnx")


@NEWER_EXPORTER
def test_an_exported_program_goes_on_to_onnx(tmp_path):
    layer, path = tt.GRU(3, 4, batch_first=True).eval(), tmp_path / "model.onnx"
    torch.onnx.export(export(layer, torch.randn(2, 9, 3)), f=path, verbose=False)
    session, x = onnxruntime.InferenceSession(path), torch.randn(3, 7, 3)
    found = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_same([torch.tensor(array) for array in found], layer(x))


@pytest.mark.filterwarnings("ignore:Exporting a model to ONNX with a batch_size other than 1")
def test_the_older_exporter_takes_packing_inside_the_model(tmp_path):
    class Packing(Head):
        def forward(self, x, lengths):
            y, h = self.layer(pack_padded_sequence(x, lengths))
            return pad_packed_sequence(y)[0], h

    model, path = Packing(tt.GRU(3, 4)), tmp_path / "model.onnx"
    axes = {"x": {0: "time", 1: "batch"}, "lengths": {0: "batch"}}
    inputs = (torch.randn(5, 2, 3), torch.tensor([5, 2]))
    torch.onnx.export(model, inputs, path, dynamo=False, input_names=[*axes], dynamic_axes=axes)
    x, lengths = torch.randn(7, 3, 3), torch.tensor([7, 3, 2])
    found = onnxruntime.InferenceSession(path).run(
        None, {"x": x.numpy(), "lengths": lengths.numpy()}
    )
    assert_same([torch.tensor(array) for array in found], model(x, lengths))


def test_onnx_refuses_recurrent_dropout(tmp_path):
    model = Model(tt.GRU(3, 4, recurrent_dropout=0.5))
    training = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    with pytest.raises(ConversionError, match="eval mode"):
        torch.onnx.export(model, torch.randn(5, 2, 3), tmp_path / "m", dynamo=False, **training)
