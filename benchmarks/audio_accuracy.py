"""The figures of docs/audio.md: default options on the output of an amplifier model.

    python benchmarks/audio_accuracy.py AMPLIFIER [--seeds 3] [--cell gru]

AMPLIFIER is any model from one sample to one, such as GuitarML's TS9. It plays a minute of
synthetic guitar for training, and 20 other seconds for the test. Each training is a whole run of
the command on one thread, with its start-up.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from cost import cost_of

import twogate as tg

RATE = 44_100


def pluck(pitch: float, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """A stiff string's partials, of which the high ones die first, and the noise of the pick."""
    time, partial = np.arange(int(seconds * RATE)) / RATE, np.arange(1, 6_000 // pitch + 1)[:30]
    strengths = np.sin(np.pi * partial * rng.uniform(0.1, 0.3)) / partial ** rng.uniform(0.8, 1.6)
    note = 0.2 * rng.standard_normal(len(time)) * np.exp(-300 * time)
    for number, strength in zip(partial, strengths, strict=True):
        frequency = pitch * number * np.sqrt(1 + 1e-4 * number**2)
        note += strength * np.exp(-(1 + 0.7 * number) * time) * np.sin(2 * np.pi * frequency * time)
    return note * np.minimum(1, 50 * (seconds - time))


def guitar(seconds: float, seed: int) -> np.ndarray:
    """Single notes and strummed chords, from soft to hard, with a peak of 0.8."""
    rng, signal = np.random.default_rng(seed), np.zeros(int((seconds + 3) * RATE))
    start = 0.1
    while start < seconds:
        root, length, level = rng.integers(40, 76), rng.uniform(0.15, 1.5), rng.uniform(0.05, 1)
        for order, interval in enumerate([0, 7, 12, 16][: rng.choice([1, 1, 2, 4])]):
            note = pluck(440 * 2 ** ((root + interval - 69) / 12), length, rng)
            first = int((start + 0.015 * order) * RATE)
            signal[first : first + len(note)] += level * note
        start += length * rng.uniform(0.5, 1.1)
    return 0.8 * signal[: int(seconds * RATE)] / np.abs(signal).max()


def write_pair(amplifier: tg.Chain, dry: np.ndarray, stem: Path) -> list[Path]:
    paths = [stem.with_suffix(".in.wav"), stem.with_suffix(".out.wav")]
    for path, samples in zip(paths, (dry, amplifier(dry[:, None])), strict=True):
        soundfile.write(path, samples, RATE, "FLOAT")
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("amplifier", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cell", default="gru")
    arguments = parser.parse_args()
    amplifier = tg.load(arguments.amplifier)
    print("| Seed | Validation ESR | Test ESR | Linear filter | Seconds | CPU seconds |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        dry, wet = write_pair(amplifier, guitar(60, 0), Path(folder, "training"))
        test = write_pair(amplifier, guitar(20, 1), Path(folder, "test"))
        path = Path(folder, "model.safetensors")
        for seed in range(arguments.seeds):
            options = ["--target", wet, "-o", path, "--seed", seed, "--cell", arguments.cell]
            *times, _ = cost_of("train", "regress", dry, *options, threads=1)
            model = tg.load(path)
            scored = model.evaluate(test[0], target=test[1])
            ratios = [each["esr"] for each in (model.report, scored, model.report["baseline"])]
            cells = [str(seed), *(f"{r:.2g}" for r in ratios), *(f"{t:.0f}" for t in times)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
