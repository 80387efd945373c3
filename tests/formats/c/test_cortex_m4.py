"""Exports cross-compiled for a Cortex-M4, and run on one that QEMU emulates."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.formats.c.building import STRICT, run
from tests.formats.c.networks import STREAMS, WINDOWS, inputs_for, outputs_so_far
from twogate.api.device import export_c
from twogate.formats.c.precision import as_int8

FIRMWARE = Path(__file__).with_name("cortex_m4")
CORE = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
QEMU = ["qemu-system-arm", "-machine", "mps2-an386", "-nodefaults", "-display", "none"]
QEMU += ["-semihosting", "-kernel", "net.elf"]


def run_on_cortex_m4(folder, *flags):
    """Run net.c from x.bin to y.bin."""
    # Only the C library is linked, for memcpy and memset: neither libm nor libgcc's doubles.
    run(
        *("arm-none-eabi-gcc", *CORE, *flags, "-std=c99", *STRICT, "-I.", "-nostdlib"),
        *("-T", FIRMWARE / "board.ld", FIRMWARE / "main.c", "net.c", "-lc", "-o", "net.elf"),
        cwd=folder,
    )
    run(*QEMU, cwd=folder)


@pytest.mark.parametrize(
    ("name", "int8", "level"),
    [
        ("skip", False, "-O2"),
        ("gru_wide", True, "-O2"),
        ("gru_reset_before", False, "-Os"),
        ("lstm", False, "-O3"),
        ("masked_tokens", True, "-Os"),
        ("stateless", False, "-O2"),
        ("forecaster", False, "-O2"),
    ],
)
def test_outputs_match_on_the_core(name, int8, level, tmp_path):
    chain = (STREAMS | WINDOWS)[name]
    export_c(chain, tmp_path / "net.c", int8=int8, check=False)
    x = inputs_for(chain, 50, chain.window) if chain.window else inputs_for(chain, 300)
    x.astype("<i4" if chain.takes_tokens else "<f4").tofile(tmp_path / "x.bin")
    run_on_cortex_m4(
        tmp_path, level, f"-DINPUT_TYPE={'int32_t' if chain.takes_tokens else 'float'}"
    )
    reference = as_int8(chain) if int8 else chain
    expected = reference(x) if chain.window else outputs_so_far(reference, x)
    y = np.fromfile(tmp_path / "y.bin", "<f4").reshape(expected.shape)
    assert_allclose(y, expected, rtol=0, atol=1e-5)
