"""Input past each limit of docs/limits.md.

As a script, it tries them all under a cap on memory and processor time, and prints each refusal.
"""

import io
import itertools
import json
import os
import resource
import signal
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import twogate as tg
from tests.graph import networks
from tests.release.stored import FOLDER
from twogate.core.stages import Dense
from twogate.data.tables.rows import lines_of, split

MEMORY, SECONDS = 4 * 2**30, 30  # a race reads its 2 GiB of batches before it refuses more
RNG = np.random.default_rng(0)


def padded_file(name, size):
    """A sparse file, which takes no room on disk."""
    tg.save(tg.GRU(2, 3), name)
    os.truncate(name, size)
    return tg.read_layers(name)


def zip_bomb():
    with (
        zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("weight_ih_l0.npy", "w") as file,
    ):
        np.save(file, np.zeros(2**27, np.uint8))
    tg.read_layers("bomb.npz")


def self_repeating_checkpoint(depth):
    nested = {"weight": 1}
    for _ in range(depth):
        nested = {"a": nested, "b": nested}
    torch.save(nested, "nested.pt")
    tg.read_layers("nested.pt")


def nested_keras_model():
    tg.save(tg.GRU(2, 3), "flat.keras")
    with zipfile.ZipFile("flat.keras") as flat, zipfile.ZipFile("deep.keras", "w") as deep:
        spec = json.loads(flat.read("config.json"))
        for _ in range(100):
            spec = {"class_name": "Sequential", "config": {"name": "outer", "layers": [spec]}}
        for name in flat.namelist():
            deep.writestr(name, json.dumps(spec) if name == "config.json" else flat.read(name))
    tg.load("deep.keras")


def outer_product(size):
    """A small file, whose result is the square of its input in size."""
    text = "(float[n, 1] x) => (float[n, n] y) { t = Transpose(x) p = Mul(x, t) y = Tanh(p) }"
    tg.load(networks.written(text, "outer.onnx"))(np.zeros((size, 1)))


def export(name, stages):
    tg.save(tg.Chain([tg.GRU(1, 2048), *[Dense(np.zeros((2048, 2048), "f4"))] * stages]), name)


def forecast(rows=9000, columns=(), **options):
    table = pd.DataFrame({"y": RNG.normal(size=rows)} | dict(columns))
    tg.train("forecast", table, **{"target": "y", "progress": False} | options)


def classify(columns, **options):
    tg.train("classify", pd.DataFrame(columns), label="label", progress=False, **options)


def long_cell():
    Path("long.csv").write_text("text,label\n" + "a" * (2**24 + 1) + ",b\n")
    tg.train("classify", "long.csv", text="text", label="label")


def many_tags():
    Path("tags.conll").write_text("".join(f"w{n}\tT{n}\n\n" for n in range(6000)))
    tg.train("tag", "tags.conll")


def race(problem="adding", **options):
    tg.race(problem, progress=False, **options)


NOISE = {f"x{n}": RNG.normal(size=9000) for n in range(40)}
GAP = {"date": [*pd.date_range("2000-01-01", periods=99), pd.Timestamp("2200-01-01")]}
STEPS = np.arange(100_040)
LONG = {"id": np.maximum(STEPS, 100_000), "x": np.sin(STEPS)}
LONG["label"] = LONG["id"] % 2
BIG_BATCH = np.zeros((8, 1024, 1024), "f4"), np.zeros(8, "f4")
TRANSLATOR = FOLDER / "version_1" / "translate.safetensors"

# Each attempt, the words that its refusal must hold, and those of the docs if they differ.
EXCESSES = {
    "parameters": (lambda: tg.GRU(10**6, 10**6), "2,147,483,648"),
    "ONNX file": (lambda: padded_file("big.onnx", 5 * 2**30), "4,294,967,296", "4 GiB"),
    "JSON file": (lambda: padded_file("big.json", 5 * 2**30), "268,435,456", "256 MiB"),
    "unpacking": (zip_bomb, "for a file of its size", "64 MiB plus 100 times"),
    "entries": (lambda: self_repeating_checkpoint(30), "1,000,000"),
    "depth": (lambda: self_repeating_checkpoint(40), "32 deep"),
    "nesting": (nested_keras_model, "16 deep"),
    "tensor": (lambda: outer_product(10**5), "1,073,741,824"),
    "working memory": (lambda: outer_product(30_000), "4,294,967,296", "call of a graph holds"),
    "written ONNX": (lambda: export("out.onnx", 130), "2 GiB"),
    "written C": (lambda: export("out.c", 2), "16,777,216"),
    "identify": (lambda: tg.identify([np.ones(3)] * 17, np.ones((4, 1)), np.ones((4, 1))), "16"),
    "cell": (long_cell, "16,777,216"),
    "line": (lambda: split(next(lines_of(io.BytesIO(b"1," * 2**21)))), "1,048,576"),
    "number": (lambda: forecast(50, {"y": [*range(49), 1e35]}), "1e+30"),
    "words": (lambda: forecast(99, {"x": [f"w{n}" for n in range(99)]}, features="x"), "32"),
    "hidden": (lambda: forecast(hidden=10**6), "4,096"),
    "layers": (lambda: forecast(layers=10**6), "16"),
    "epochs": (lambda: forecast(epochs=10**9), "1,000,000"),
    "batch": (lambda: forecast(batch_size=10**9), "1,000,000"),
    "rows": (lambda: forecast(15), "16"),
    "window": (lambda: forecast(window=2001), "2,000"),
    "outputs": (lambda: forecast(columns=NOISE, target=[*NOISE], horizon=51), "2,000"),
    "weights": (lambda: forecast(columns=NOISE, window=2000, horizon=700), "50,000,000"),
    "quantiles": (lambda: forecast(quantiles=[n / 27 for n in range(1, 27)]), "25"),
    "gap": (lambda: forecast(100, GAP), "the time jumps", "no gap longer"),
    "labels": (lambda: classify({"text": "a", "label": STEPS % 2001}, text="text"), "2,000"),
    "targets": (lambda: tg.train("regress", (np.ones((4, 3)), np.ones((4, 2001)))), "2,000"),
    "sequence": (lambda: classify(LONG, id="id"), "100,000"),
    "tags": (many_tags, "5,000"),
    "beam": (lambda: tg.load(TRANSLATOR).predict(["ab"], beam=10**6), "100"),
    "cells": (lambda: race(cells=[f"gru:{n}" for n in range(1, 22)]), "20"),
    "seeds": (lambda: race(seeds=10**6), "100"),
    "steps": (lambda: race(steps=10**9), "10,000,000"),
    "length": (lambda: race(length=10**9), "10,000"),
    "states": (lambda: race(length=10_000, cells="gru:4096,rnn:8"), "200,000,000"),
    "own batches": (lambda: race(itertools.repeat(BIG_BATCH)), "2 GiB"),
    "own tokens": (lambda: race([(np.full((2, 3), 10**9), np.zeros(2))] * 9), "999,999"),
}


def refusal(attempt):
    signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process
    try:
        attempt()
    except tg.TwogateError as error:
        return str(error)
    return "accepted"


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    for name, (attempt, *_) in EXCESSES.items():
        print(json.dumps([name, refusal(attempt)]), flush=True)
