import pytest
import torch

from twogate.core import call as core
from twogate.torch import disable, portable


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def calls(monkeypatch):
    """Gains an item at each forward pass of the kernels."""
    found, forward = [], core.forward
    monkeypatch.setattr(core, "forward", lambda *args: found.append(forward(*args)))
    yield found
    disable()


@pytest.fixture
def native_only(monkeypatch):
    """Fail a test that reaches the portable path."""

    def refuse(*_):
        raise AssertionError("this call should have run on the kernels")

    monkeypatch.setattr(portable, "_step", refuse)
