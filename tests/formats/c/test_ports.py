"""One network of convolutions, caches and GRUs, on every kind of processor that the C is for."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.formats.c.building import STRICT, run
from tests.formats.c.networks import normal
from tests.formats.c.test_cortex_m4 import run_on_cortex_m4
from tests.release.stored import path_of
from twogate.api.device import export_c

torch = pytest.importorskip("torch")
nn = torch.nn

# Every port runs this: x.bin to y.bin, a frame at a time.
MAIN = """
#include <stdio.h>
#include "net.h"
int main(void) {
    static net_state state;
    float x[NET_X_SIZE], y[NET_X_SIZE];
    FILE *in = fopen("x.bin", "rb"), *out = fopen("y.bin", "wb");
    net_reset(&state);
    while (fread(x, sizeof x, 1, in)) net_step(&state, x, y), fwrite(y, sizeof y, 1, out);
    return fclose(out);
}"""
IN_NODE = """
const fs = require("fs");
const net = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("net.wasm"))).exports;
const state = net.memory.grow(1) * 65536, x = state + 32768, y = x + 16384, size = %s;
const frames = fs.readFileSync("x.bin"), memory = new Uint8Array(net.memory.buffer), outputs = [];
net.net_reset(state);
for (let at = 0; at < frames.length; at += size) {
  memory.set(frames.subarray(at, at + size), x);
  net.net_step(state, x, y);
  outputs.push(memory.slice(y, y + size));
}
fs.writeFileSync("y.bin", Buffer.concat(outputs));"""


class Enhancer(nn.Module):
    """A mask on a spectrum (1, 2, 1, 33), from a cache of past frames and GRUs along both axes."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 16, (1, 3), (1, 2), (0, 1)), nn.PReLU())
        self.depthwise = nn.Conv2d(16, 16, 3, padding=(0, 1), dilation=(2, 1), groups=16)
        self.across = nn.GRU(16, 8, batch_first=True, bidirectional=True)
        self.norm, self.along = nn.LayerNorm(16), nn.GRU(16, 16)
        self.up = nn.ConvTranspose2d(16, 2, (1, 3), (1, 2), (0, 1))

    def forward(self, x, cache, h):
        past = torch.cat([cache, self.down(x)], 2)
        bands = self.depthwise(past)[:, :, 0].transpose(1, 2)
        bands, h = self.along(self.norm(self.across(bands)[0]) + bands, h)
        return x * torch.sigmoid(self.up(bands.transpose(1, 2)[:, :, None])), past[:, :, 1:], h


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder of net.c and x.bin, and PyTorch's outputs."""
    torch.manual_seed(0)
    folder, module = tmp_path_factory.mktemp("ports"), Enhancer().eval()
    frames, states = normal(40, 1, 2, 1, 33), [torch.zeros(1, 16, 4, 17), torch.zeros(1, 17, 16)]
    graph = tg.from_torch(module, (torch.tensor(frames[0]), *states))
    assert list(graph.states) == ["cache", "h"]
    tg.save(graph, folder / "net.c")
    frames.tofile(folder / "x.bin")
    (folder / "main.c").write_text(MAIN)
    expected = []
    for frame in torch.tensor(frames):
        y, *states = module(frame, *states)
        expected.append(y.detach().numpy())
    return folder, np.ravel(expected)


def on_cortex_m4(folder):
    sizes = ["-DNET_INPUT_SIZE=NET_X_SIZE", "-DNET_OUTPUT_SIZE=NET_X_SIZE"]
    run_on_cortex_m4(folder, "-O2", "-DINPUT_TYPE=float", *sizes)


def on_aarch64(folder):
    run("aarch64-linux-gnu-gcc", "-std=c99", *STRICT, "-O2", "-S", "net.c", cwd=folder)
    assert "fmla\tv" in (folder / "net.s").read_text()
    run("aarch64-linux-gnu-gcc", "-static", "main.c", "net.s", "-o", "main", cwd=folder)
    run("qemu-aarch64", "main", cwd=folder)


def in_webassembly(folder):
    run("wasm-ld", "--version")
    build = ["clang", "--target=wasm32", "-msimd128", "-mbulk-memory", "-std=c99", "-O2", *STRICT]
    build += ["-ffreestanding", "-nostdlib"]
    assert "f32x4.mul" in run(*build, "-S", "-o", "-", "net.c", cwd=folder)
    exports = "-Wl,--no-entry,--export=net_reset,--export=net_step"
    run(*build, exports, "net.c", "-o", "net.wasm", cwd=folder)
    run("node", "-e", IN_NODE % json.dumps(4 * 2 * 33), cwd=folder)


def with_16_lanes(folder):
    """AVX-512's instructions are only built, but its vectors run on any x86."""
    if "x86_64" not in run("gcc", "-dumpmachine"):
        pytest.skip("this is not an x86 processor")
    assert "%zmm" in run("gcc", *STRICT, "-O2", "-mavx512f", "-S", "-o", "-", "net.c", cwd=folder)
    run("gcc", "-O1", "-DTWOGATE_LANES=16", "main.c", "net.c", "-o", "main", cwd=folder)
    run(folder / "main", cwd=folder)


@pytest.mark.parametrize("name", ["chain_skip", "chain_tagger_int8", "graph_denoiser"])
def test_the_c_is_in_msvc_s_dialect(name, tmp_path):
    """Clang's MSVC mode, on the branches that a compiler without Clang's macros takes."""
    export_c(tg.load(path_of(name)), tmp_path / "net.c", check=False)
    as_msvc = ["--driver-mode=cl", "--target=x86_64-pc-windows-msvc", "/U__clang__", "/Od", "/W4"]
    as_msvc += ["/WX", "-Wgnu", "-Wno-unused-function", "/clang:-ffreestanding"]
    assert not re.search(
        "__attribute__|__builtin|_Pragma|__asm",
        run("clang", *as_msvc, "/E", "net.c", cwd=tmp_path).rpartition("net.h")[2],
    )
    run("clang", *as_msvc, "/c", "net.c", cwd=tmp_path)


@pytest.mark.parametrize("port", [on_cortex_m4, on_aarch64, in_webassembly, with_16_lanes])
def test_every_port_gives_pytorch_s_outputs(port, exported):
    folder, expected = exported
    (folder / "y.bin").unlink(missing_ok=True)
    port(folder)
    assert_allclose(np.fromfile(folder / "y.bin", "<f4"), expected, rtol=0, atol=1e-5)
