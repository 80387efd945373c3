"""Truncated backpropagation through time."""

from collections.abc import Callable
from typing import Any

from twogate.torch import private


class Carry:
    """Runs a long sequence chunk by chunk: the state carries on, but gradients stop at each chunk.

    `model` is a recurrent layer, ours or torch.nn's, or anything else that maps `(x, state)` to
    `(y, state)` and takes None for a fresh state. The state may be a tensor, an LSTM's pair, or
    any nesting of tuples, lists and dicts.

        carry = Carry(gru)
        for chunk in series.split(100):
            y = carry(chunk)
    """

    def __init__(self, model: Callable[..., tuple[Any, Any]], state: Any = None) -> None:
        self.model = model
        self.state = state

    def __call__(self, x: Any, **options: Any) -> Any:
        """Return the outputs for the next chunk. `options`, such as `starts`, go to the model."""
        y, state = self.model(x, self.state, **options)
        self.state = private.detached(state)
        return y

    def reset(self, state: Any = None) -> None:
        """Begin a new sequence. A `state` given here gets gradients from the first chunk."""
        self.state = state
