"""Add noise to speech, remove it with GTCRN in a C program, and report the gain in SNR.

    python examples/denoise/run.py gtcrn.onnx speech.wav FOLDER

The model is the streaming export of github.com/Xiaobin-Rong/gtcrn (MIT licence). The speech is any
16-bit WAV file, such as that of `espeak-ng -w speech.wav "some words"`.
"""

import argparse
import os
import subprocess
import wave
from pathlib import Path

import numpy as np

import twogate as tg

RATE = 16_000


def read_speech(path: Path) -> np.ndarray:
    """Mono, at the model's rate, with peaks at half of full scale."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} must have 16 bits a sample. Convert it first.")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        x, rate = samples.reshape(-1, file.getnchannels()).mean(axis=1), file.getframerate()
    x = np.fft.irfft(np.fft.rfft(x), len(x) * RATE // rate)
    return 0.5 * x / np.abs(x).max()


def write_wav(path: Path, x: np.ndarray) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.clip(np.rint(x * 32768), -32768, 32767).astype("<i2").tobytes())


def write_inputs(speech: Path, folder: Path, snr: float) -> None:
    clean = read_speech(speech)
    noise = np.random.default_rng(0).standard_normal(len(clean))
    write_wav(folder / "clean.wav", clean)
    write_wav(folder / "noisy.wav", clean + noise * clean.std() * 10 ** (-snr / 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "speech", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--snr", type=float, default=5, help="of the noisy speech, in dB")
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    write_inputs(options.speech, folder, options.snr)
    print(*tg.save(tg.load(options.model), folder / "gtcrn.c").lines(), sep="\n", flush=True)
    sources = [Path(__file__).resolve().with_name("denoise.c"), "gtcrn.c"]
    build = [os.environ.get("CC", "cc"), "-O2", "-I.", *sources, "-lm", "-o", "denoise"]
    for command in (build, [folder / "denoise", "noisy.wav", "denoised.wav", "clean.wav"]):
        subprocess.run(command, cwd=folder, check=True)


if __name__ == "__main__":
    main()
