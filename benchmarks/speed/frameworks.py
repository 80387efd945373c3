"""A whole training step in Keras, on each back end, and in JAX, with our GRU and with theirs.

The model is a GRU and a dense layer at every step, under a squared error and Adam. Keras has one
back end in a process, so each row has its own.
"""

import importlib
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.problem import Problem, normal
from benchmarks.speed.results import Table, label, milliseconds
from benchmarks.speed.timing import Work, fastest, race

# It is installed apart, and searched last, because it asks for an older h5py than we pin.
TENSORFLOW = Path(os.environ.get("TWOGATE_TENSORFLOW") or Path(__file__).parents[2] / "build/tf")
SHAPES = [(64, 50, 2, 64), (32, 100, 40, 128), (32, 200, 32, 32)]
# what we are compared with: (Keras's back end, the target)
PEERS = {
    "`keras.layers.GRU` on PyTorch": ("torch", 5),
    "`keras.layers.GRU` on TensorFlow": ("tensorflow", 2.5),
    "`keras.layers.GRU` on JAX": ("jax", 1.5),
    "`jit` of `lax.scan`": (None, 1.7),
}


def keras_steps(problem: Problem, name: str = "GRU", **options: Any) -> list[Work]:
    """Theirs and ours. Each returns the loss."""
    import keras

    import twogate.keras

    x = normal(problem.batch, problem.time, problem.inputs)
    target = normal(problem.batch, problem.time, 1)

    def step(library: Any) -> Work:
        keras.utils.set_random_seed(0)
        layer = getattr(library, name)(problem.hidden, return_sequences=True, **options)
        model = keras.Sequential([keras.Input(x.shape[1:]), layer, keras.layers.Dense(1)])
        model.compile("adam", "mse")
        return lambda: model.train_on_batch(x, target)

    return [step(keras.layers), step(twogate.keras)]


def jax_steps(problem: Problem) -> list[Work]:
    """The scan has time-major data, the input product hoisted, and the better of two unrollings."""
    import jax
    import optax

    import twogate.jax
    from benchmarks.speed.contenders import _jax_layer

    x, target = problem.x, normal(problem.time, problem.batch)
    head, adam = normal(problem.hidden) / problem.hidden, optax.adam(1e-3)

    def stepper(layer: Any, weights: Any, *data: np.ndarray) -> Work:
        def loss(parameters: Any, x: jax.Array, target: jax.Array) -> jax.Array:
            return ((layer(parameters[0], x) @ parameters[1] - target) ** 2).mean()

        @jax.jit
        def update(parameters: Any, moments: Any, *data: jax.Array) -> Any:
            value, gradients = jax.value_and_grad(loss)(parameters, *data)
            changes, moments = adam.update(gradients, moments)
            return value, optax.apply_updates(parameters, changes), moments

        given = jax.device_put([(weights, head), adam.init((weights, head)), *data])

        def step() -> float:
            value, *given[:2] = jax.block_until_ready(update(*given))
            return float(value)

        return step

    def scan(unroll: int) -> Work:
        weights = [w.T.copy() for w in problem.weights]
        return stepper(lambda w, x: _jax_layer("GRU", w, x, unroll), weights, x, target)

    batch_first = [array.swapaxes(0, 1).copy() for array in (x, target)]
    ours = stepper(lambda w, x: twogate.jax.gru(w, x)[0], problem.layer.state_dict(), *batch_first)
    scans = [scan(1), scan(4)]
    check_agreement(scans[0], ours)
    return [fastest(scans), ours]


def check_agreement(theirs: Work, ours: Work) -> None:
    """From the second step on, the loss depends on the gradients too."""
    for _ in range(3):
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)


def contenders(backend: str | None, shape: tuple[int, ...]) -> dict[str, Work]:
    """On one thread, in a process that is bound to one processor."""
    if backend:
        os.environ["KERAS_BACKEND"] = backend
    if backend == "tensorflow":
        sys.path.append(str(TENSORFLOW))
    if backend == "torch":
        importlib.import_module("torch").set_num_threads(1)
    theirs, ours = (keras_steps if backend else jax_steps)(Problem("GRU", *shape))
    if backend:
        check_agreement(theirs, ours)
    return {"theirs": theirs, "ours": ours}


def _seconds(backend: str | None) -> list[dict[str, float]]:
    return [race(contenders(backend, shape)) for shape in SHAPES]


def frameworks(threads: int) -> Table:
    table = Table(["their time over ours (our ms)", *map(label, SHAPES), "geometric mean"])
    for peer, (backend, target) in PEERS.items():
        if backend == "tensorflow" and not TENSORFLOW.is_dir():
            print(f"TensorFlow is not in {TENSORFLOW}, where make bench puts it.", file=sys.stderr)
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times = process.submit(_seconds, backend).result()
        ratios = [each["theirs"] / each["ours"] for each in times]
        cells = (f"{r:.2f} ({milliseconds(t['ours'])})" for r, t in zip(ratios, times, strict=True))
        mean = statistics.geometric_mean(ratios)
        table.add(peer, *cells, mean)
        table.at_least(f"A training step against {peer}, geometric mean", mean, target)
    return table
