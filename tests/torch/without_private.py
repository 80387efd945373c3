"""Uses twogate.torch as if PyTorch had renamed, or changed, each private name in turn.

PyTorch needs those names itself, so it is private.py that is rewritten, in a forked process each.
Prints the cases that gave a wrong result or an error, and then the number of cases.
"""

import ast
import gc
import io
import logging
import os
import sys
import traceback
import warnings
from importlib.machinery import SourceFileLoader
from pathlib import Path

import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._python_dispatch import TorchDispatchMode

import twogate as tg
import twogate.api.frameworks  # once, for all the processes

SOURCE = Path(tg.__file__).with_name("torch") / "private.py"
TEXT = SOURCE.read_text("utf-8")
# These have no underscore of their own, but are members of something private.
MEMBERS = {
    *("DispatchKey", "DispatchKeySet", "raw_repr", "is_in_torch_dispatch_mode", "FakeTensor"),
    *("tree_map_only", "decompose", "redispatch", "torch_parallel_for", "eval_frame"),
    *("set_code_exec_strategy", "skip_code", "VariableBuilder", "wrap_module", "allow_rnn"),
}
# Compiling and tracing are slow, so they are tried only for the names that serve them.
COMPILING = {"_C", "_disable_dynamo", "eval_frame", "allow_rnn"}
TRACING = {"_is_tracing", "_compiled_call_impl"}


def name_of(node):
    name = getattr(node, "attr", None) or (isinstance(node, ast.Constant) and node.value)
    return name if isinstance(name, str) and name.isidentifier() else ""


def private_names():
    names = set(map(name_of, ast.walk(ast.parse(TEXT))))
    assert names >= MEMBERS
    return sorted(MEMBERS | {name for name in names if name[:1] == "_" != name[1:2]} - {"_hooks"})


class Spoil(ast.NodeTransformer):
    """A changed function takes other arguments, and any other changed value is of no use."""

    def __init__(self, name, renamed):
        self.name, self.renamed = name, renamed

    def visit(self, node):
        node = self.generic_visit(node)
        if name_of(node) != self.name:
            return node
        if isinstance(node, ast.Constant):
            return ast.Constant(f"{self.name}_gone")
        if self.renamed or isinstance(node.ctx, ast.Store | ast.Del):
            return ast.Attribute(node.value, f"{self.name}_gone", node.ctx)
        return ast.parse("lambda *, another_argument: None", mode="eval").body


def import_spoiled(name, renamed):
    tree = ast.fix_missing_locations(Spoil(name, renamed).visit(ast.parse(TEXT)))
    code, get_code = compile(tree, SOURCE, "exec"), SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda loader, module: (
        code if module == "twogate.torch.private" else get_code(loader, module)
    )
    import twogate.torch

    return twogate.torch


class Subclass(nn.LSTM):
    """The shortcut leaves it to the dispatcher."""


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        return operator(*arguments, **(options or {}))


def made(kind, *sizes, **options):
    torch.manual_seed(0)
    return kind(*sizes, **options).double()


def with_gradients(module, result, x):
    y = result[0].data if isinstance(result[0], tuple) else result[0]
    return [y, *torch.autograd.grad(y.square().sum(), [x, *module.parameters()])]


def results(package, name=None):
    """Outputs and gradients, through as many paths as there are."""
    torch.manual_seed(1)
    x = torch.randn(5, 2, 3, dtype=torch.float64, requires_grad=True)
    gru, cell = made(package.GRU, 3, 4, bidirectional=True), made(package.GRUCell, 3, 4)
    lstm = made(Subclass if package is nn else package.LSTM, 3, 4, 2)
    found = {
        "layer": with_gradients(gru, gru(x), x),
        "packed": with_gradients(lstm, lstm(pack_padded_sequence(x, [5, 3])), x),
        "cell": with_gradients(cell, [cell(x[0])], x),
        "grad": func.grad(lambda v: gru(v)[0].square().sum())(x),
        "negated": gru(torch.complex(x, x).conj().imag)[0],
    }
    with torch.inference_mode():
        found["inference"] = gru(x)[0], lstm(x)[0], cell(x[0])
    with forward_ad.dual_level():
        found["tangent"] = forward_ad.unpack_dual(gru(forward_ad.make_dual(x, x))[0]).tangent
    with Watching():
        found["watched"] = with_gradients(gru, gru(x), x)
    with gru.register_forward_pre_hook(lambda _, given: (2 * given[0],)):
        found["hooked"] = gru(x)[0]
    if name is None or name in COMPILING:
        found["compiled"] = with_gradients(gru, torch.compile(gru, backend="eager")(x), x)
    if name is None or name in TRACING:
        found["traced"] = torch.jit.trace(gru, x[:2], check_trace=False)(x)[0]
        found["scripted"] = torch.jit.script(cell)(x[0]), cell(x[0])
    return found


def check_additions(tt, name):
    x = torch.randn(5, 2, 3, dtype=torch.float64)
    for kind, options in [("MinGRU", {}), ("GRU", {"layer_norm": True})]:
        layer = made(getattr(tt, kind), 3, 4, **options)
        twin = getattr(tg, kind).from_state_dict(layer.state_dict())
        with tt.record(layer) as traces:
            y = layer(x, lengths=[5, 2])[0].transpose(0, 1)
        expected = twin(x.transpose(0, 1).numpy(), lengths=[5, 2])[0]
        torch.testing.assert_close([y.detach().numpy(), traces[""][0]["state"][0]], [expected] * 2)
    pruned = prune.random_unstructured(made(nn.GRU, 3, 4), "weight_hh_l0", 0.5)
    pruned.weight_hh_l0_orig.data *= 2
    read = tg.from_torch(pruned)(x[:, 0].numpy())[0]
    torch.testing.assert_close(torch.tensor(read), pruned(x[:, 0])[0])
    try:
        layer(x, lengths=[5, 1.5])
    except tg.TwogateError:
        carry = tt.Carry(made(tt.LSTM, 3, 4))
        carry(x)
        assert [part.requires_grad for part in carry.state] == [False, False]
    else:
        raise AssertionError("a fractional length passed")
    if name in TRACING:
        import onnxruntime

        layer, file = tt.GRU(3, 4, reset_after=False), io.BytesIO()
        torch.onnx.export(layer, (x.float(),), file, dynamo=False, input_names=["x"])
        y, _ = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.float().numpy()})
        torch.testing.assert_close(torch.tensor(y), layer(x.float())[0])


def check(name, renamed, expected):
    tt = import_spoiled(name, renamed)
    found = [results(tt, name)]
    with tt.enable():
        found.append(results(nn, name))
    for each in found:
        torch.testing.assert_close(each, {key: expected[key] for key in each}, rtol=0, atol=1e-10)
    check_additions(tt, name)


def main(renamed):
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    expected, names = results(nn), private_names()
    torch.compiler.reset()
    gc.freeze()
    for name in names:
        if not (child := os.fork()):
            try:
                check(name, renamed, expected)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            print(name, flush=True)
    print(len(names))


if __name__ == "__main__":
    main(sys.argv[1] == "renamed")
