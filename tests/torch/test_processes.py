"""Threads, forks and several processes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.torch.helpers import assert_same, outcome, pair, randn, with_gradients

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

PRELUDE = """
import faulthandler, os, torch
faulthandler.dump_traceback_later(120, exit=True)
"""


def test_python_threads_may_share_a_layer():
    (ours, theirs), inputs = pair("GRU", 8, 32), [randn(40, 8, 8) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: with_gradients(ours(x), ours, x), inputs))
    assert_same(found, [outcome(theirs, x) for x in inputs])


@linux_only
def test_work_runs_on_the_threads_of_torch_and_survives_forks(python):
    script = """
import signal, time, twogate.torch
from torch.utils.data import DataLoader

layer, x = twogate.torch.GRU(64, 128).requires_grad_(False), torch.randn(200, 64, 64)

def share_of_other_threads(threads):
    torch.set_num_threads(threads)
    layer(x)
    time.sleep(0.3)  # idle workers spin for a moment
    everyone, caller = time.process_time(), time.thread_time()
    layer(x)
    return 1 - (time.thread_time() - caller) / (time.process_time() - everyone)

torch.set_num_threads(2)
x.exp()  # starts PyTorch's workers
threads = len(os.listdir("/proc/self/task"))
assert share_of_other_threads(1) < 0.1 < share_of_other_threads(2)
assert len(os.listdir("/proc/self/task")) == threads + (torch.__version__ < "2.10")  # our own pool

expected = layer(x)[1]
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(int((layer(x)[1].numpy() != expected.numpy()).any()))
assert os.waitpid(child, 0)[1] == 0

loader = DataLoader([x], None, num_workers=1, collate_fn=lambda v: layer(v)[1], timeout=60)
torch.testing.assert_close(next(iter(loader)), expected)
"""
    python(PRELUDE + script)


@linux_only
def test_a_forked_child_may_be_the_first_to_import(python):
    script = """
import signal

torch.set_num_threads(2)
x = torch.randn(100, 64, 64)
x.exp()  # starts PyTorch's workers
if not (child := os.fork()):
    signal.alarm(60)
    import twogate.torch
    twogate.torch.GRU(64, 64)(x)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    python(PRELUDE + script)


@linux_only
def test_distributed_data_parallel_averages_two_ranks(python, tmp_path):
    script = f"""
import copy, signal, twogate.torch
import torch.distributed as dist

torch.set_num_threads(1)
layer, x = twogate.torch.GRU(3, 4, 2, reset_after=False), torch.randn(5, 4, 3)
alone = copy.deepcopy(layer)
child = os.fork()
signal.alarm(100)
rank = int(child == 0)
dist.init_process_group("gloo", "{(tmp_path / "store").as_uri()}", rank=rank, world_size=2)
parallel = torch.nn.parallel.DistributedDataParallel(layer)
for _ in range(2):
    parallel(x.chunk(2, 1)[rank])[0].square().mean().backward()
    alone(x)[0].square().mean().backward()
torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (layer, alone)))
dist.barrier()
os._exit(os.waitpid(child, 0)[1] != 0 if child else 0)
"""
    python(PRELUDE + script, GLOO_SOCKET_IFNAME="lo")


def test_importing_without_torch_gives_the_install_line(python):
    script = """
import sys, twogate
sys.modules["torch"] = None
try:
    import twogate.torch
except ImportError as error:
    print(error)
"""
    assert 'pip install ".[torch]"' in python(script)


def test_one_thread_and_two_give_the_same_results():
    (ours, theirs), x = pair("LSTM", 16, 64, bidirectional=True), randn(30, 33, 16)
    before = torch.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            assert_same(outcome(ours, x), outcome(theirs, x))
    finally:
        torch.set_num_threads(before)
