"""Other people's ONNX files, traced whole, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from tests.formats.onnx.traced import assert_matches_onnx_runtime, trace
from twogate.formats.onnx.source import OnnxSource
from twogate.graph.primitives import Loop, Take
from twogate.graph.source import NeedsValueError

SILERO = {"input": (2, 576), "state": (2, 2, 128)}
FILES = {  # with the shapes that the file leaves free
    "dtln/model_1.onnx": {},
    "dtln/model_2.onnx": {},
    "fastenhancer_random/fastenhancer_t.onnx": {},
    "gtcrn/gtcrn.onnx": {},
    "nsnet2_plc/nsnetv2_converted.onnx": {"input": (3, 1, 805)},
    "plcmos/plcmos_v2.onnx": {"degraded_audio": (1, 1, 40, 257)},
    "precise_tf2onnx/hey_mycroft_mk1.onnx": {"net_input:0": (2, 29, 13)},
    "silero_vad_5/silero_vad.onnx": SILERO,
    "silero_vad_6/silero_vad_16k_op15.onnx": SILERO,
}


def case(shared, name):
    model, random, inputs = onnx.load(shared / "models" / name), np.random.default_rng(0), {}
    for key, (shape, dtype) in OnnxSource(model).inputs.items():
        shape = FILES[name].get(key, [size if isinstance(size, int) else 1 for size in shape])
        inputs[key] = np.asarray(16000 if key == "sr" else random.normal(0, 0.1, shape), dtype)
    return model, inputs


@pytest.mark.parametrize("name", FILES)
def test_a_real_file_matches_onnx_runtime(shared, name):
    assert_matches_onnx_runtime(*case(shared, name), constants=["sr"])


def test_a_sample_rate_that_picks_a_branch_is_asked_for(shared):
    with pytest.raises(NeedsValueError) as raised:
        trace(*case(shared, "silero_vad_5/silero_vad.onnx"))
    assert list(raised.value.names) == ["sr"]


def test_a_cell_in_a_loop_is_traced_once(shared):
    program = trace(*case(shared, "precise_tf2onnx/hey_mycroft_mk1.onnx"))
    assert [n.primitive.count for n in program.nodes if isinstance(n.primitive, Loop)] == [29]


def test_caches_are_updated_without_tables(shared):
    program = trace(*case(shared, "gtcrn/gtcrn.onnx"))
    assert not any(isinstance(node.primitive, Take) for node in program.nodes)
