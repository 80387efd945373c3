"""The example that runs an exported effect over WAV files."""

import wave
from pathlib import Path

import numpy as np

import twogate as tg
from tests.formats.c.building import STRICT, run
from tests.release.stored import path_of

EXAMPLE = Path(__file__).parents[3] / "examples" / "wav_effect"


def test_the_program_does_to_a_wav_file_what_the_model_does(cli, tmp_path):
    model = tg.load(path := path_of("regress_audio"))
    assert cli("convert", path, tmp_path / "effect.c", "--settle").returncode == 0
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
    expected = model(after_silence)[:, 2000:, 0].T * 32768
    assert np.abs(wet - expected).max() < 1 < 1000 < np.abs(wet - dry.astype(int)).max()
