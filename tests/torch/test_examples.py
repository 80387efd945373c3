"""The examples and the manual's code, run as written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.usefixtures("native_only")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize(("seed", "steps"), [(0, 423), (1, 393), (2, 399)])
def test_the_adding_problem_takes_as_many_steps_as_with_torch_nn(seed, steps):
    assert example("adding_problem")["steps_to_learn"](seed) == pytest.approx(steps, rel=0.05)


def test_the_update_gate_opens_at_marked_steps():
    found = example("adding_problem")["mean_update_gate"]()
    assert found == pytest.approx((0.672, 0.869), abs=0.005)


def test_truncated_backpropagation_gains_from_the_carried_state():
    script = example("truncated_backpropagation")
    carried, dropped = script["main"]()
    assert carried < 1.25 * script["NOISE"] ** 2 < dropped


def test_recurrent_ppo_learns_to_recall():
    first, *_, last = example("recurrent_ppo")["main"](updates=10)
    assert first < 0.65
    assert last > 0.9


def test_the_manual_runs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["forget"].shape == (1, 8, 50, 16)
    assert names["y"].shape == (3, 7, 16)
