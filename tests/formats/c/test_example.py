"""The example that takes a PyTorch model to a C program for WAV files."""

import runpy
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.formats.c.building import STRICT, run

EXAMPLE = Path(__file__).parents[3] / "examples" / "wav_effect"


def test_the_program_does_to_a_wav_file_what_pytorch_does(tmp_path):
    torch = pytest.importorskip("torch")
    example = runpy.run_path(str(EXAMPLE / "export.py"))
    model = example["trained_effect"](updates=20)
    example["export"](model, tmp_path)
    sources = [EXAMPLE / "process_wav.c", "effect.c"]
    run("cc", "-std=c99", "-O2", *STRICT, "-I.", *sources, "-o", "effect", cwd=tmp_path)
    dry = (20_000 * np.sin(np.arange(1000)[:, None] * [0.05, 0.3])).astype("<i2")
    with wave.open(str(tmp_path / "dry.wav"), "wb") as file:
        file.setparams((2, 2, 48_000, 0, "NONE", ""))
        file.writeframes(dry.tobytes())
    run(tmp_path / "effect", "dry.wav", "wet.wav", cwd=tmp_path)
    with wave.open(str(tmp_path / "wet.wav")) as file:
        wet = np.frombuffer(file.readframes(2000), "<i2").reshape(-1, 2)
    after_silence = np.pad(dry.T / np.float32(32768), ((0, 0), (2000, 0)))[..., None]
    with torch.no_grad():
        expected = model(torch.from_numpy(after_silence))[:, 2000:, 0].numpy().T * 32768
    assert np.abs(wet - expected).max() < 1 < 1000 < np.abs(wet - dry.astype(int)).max()
