"""Trained models in threads and in worker processes, and beside other frameworks."""

from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_all_start_methods

import pytest

import twogate as tg
from tests.release.stored import FOLDER, path_of
from twogate.tasks import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_eight_threads_share_a_trained_task(task):
    model = tg.load(path_of(task))
    (data,) = FOLDER.glob(f"*/{task}.input.*")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.predict, [data] * 16))
    alone = model.predict(data)
    assert all(result.equals(alone) for result in results)


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*get_all_start_methods()}))
def test_workers_take_models_as_arguments(python, method):
    script = f"""
import multiprocessing, operator, pathlib, sys, warnings, numpy as np, twogate as tg
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
tg.set_num_threads(2)
folder, x = pathlib.Path({str(FOLDER)!r}), np.ones((32, 50, 3))
calls = [(tg.Chain([tg.GRU(3, 64), tg.LSTM(64, 8)]), x)]
for task in {TASKS}:
    model = tg.load(next(folder.glob(f"*/{{task}}.safetensors")))
    calls.append((model.predict, next(folder.glob(f"*/{{task}}.input.*"))))
here = [function(data) for function, data in calls]  # the thread pool is now running
with multiprocessing.get_context({method!r}).Pool(1) as pool:
    there = pool.starmap(operator.call, calls)
print(all(map(np.array_equal, here, there)), "torch" in sys.modules)
"""
    assert python(script).split() == ["True", "False"]


@pytest.mark.parametrize("order", ["twogate, torch, onnxruntime", "onnxruntime, torch, twogate"])
def test_either_order_of_imports(python, order, tmp_path):
    script = f"""
import {order}, twogate.torch
torch.set_num_threads(2), twogate.set_num_threads(2)
theirs, x = torch.nn.GRU(8, 64, batch_first=True), torch.randn(32, 50, 8)
layer, path = twogate.from_torch(theirs), {str(tmp_path / "gru.onnx")!r}
twogate.save(layer, path)
expected = theirs(x)[0].detach().numpy()
found = [layer(x.numpy())[0], twogate.torch.accelerate(theirs)(x)[0].detach().numpy()]
found += onnxruntime.InferenceSession(path).run(["y"], {{"x": x.numpy()}})
print(max(abs(y - expected).max() for y in found))
"""
    assert float(python(script)) < 1e-5
