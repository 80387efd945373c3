"""One-sided Shampoo for the inner matrices, and AdamW for all other parameters."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_MEMORY = 0.9  # of the covariance and of the rows' sizes
_MEASURED_EVERY, _INVERTED_EVERY = 2, 16  # steps
_DAMPING = 1e-3  # of the mean eigenvalue
_TINY = 1e-30
_STEP = 0.2  # the size of an update's entries, about AdamW's, so that one rate serves both


class OneSidedShampoo(torch.optim.AdamW):
    """Steps by a matrix's momentum, times the inverse root of its columns' covariance.

    A layer's inputs are strongly correlated, which AdamW cannot undo. Muon does, with a dozen
    matrix products a step. This takes one and a half, because it keeps the root for many steps.
    """

    def __init__(
        self, matrices: Iterable[Tensor], others: Iterable[Tensor], lr: float, weight_decay: float
    ) -> None:
        groups = [
            {"params": list(others), "weight_decay": 0.0},
            {"params": list(matrices), "weight_decay": weight_decay},
        ]
        super().__init__(groups, lr, betas=(_MOMENTUM, 0.99), fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[1]
        for matrix in group["params"]:
            if matrix.grad is not None:
                direction = _direction(matrix.grad, self.state[matrix])
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(direction, alpha=group["lr"] * _STEP)
                matrix.grad = None  # so that AdamW passes over it
        return super().step()


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """The update, with entries of about 1 in every row. It overwrites `gradient`."""
    rows, columns = gradient.shape
    if not state:
        state["step"] = torch.zeros(())
        state["momentum"] = torch.zeros_like(gradient)
        state["covariance"] = gradient.new_zeros(columns, columns)
        state["squares"] = gradient.new_zeros(rows, 1)
    step = int(state["step"].add_(1))
    ahead = gradient.lerp_(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
    if step == 1 or step % _MEASURED_EVERY == 0:
        state["covariance"].addmm_(ahead.mT, ahead, beta=_MEMORY)
    if step % _INVERTED_EVERY == 0 or step.bit_count() == 1:  # more often at first
        state["root"] = _inverse_root(state["covariance"])
    whitened = ahead @ state["root"]
    squares = torch.linalg.vector_norm(whitened, dim=1, keepdim=True).square_()
    # The gates' gradients differ in size, so each row is measured against its own recent ones.
    usual = state["squares"].lerp_(squares / (squares.mean() + _TINY), 1 - _MEMORY) + 1e-6
    mean_square = (squares / usual).mean() / columns
    return whitened.mul_((usual * mean_square + _TINY).rsqrt())


def _inverse_root(covariance: Tensor) -> Tensor:
    """Up to a factor, which `_direction` takes out."""
    scaled = covariance / (covariance.diagonal().mean() + _TINY)
    values, vectors = torch.linalg.eigh(scaled.nan_to_num(0, 0, 0))  # the loop reports divergence
    root: Tensor = (vectors * (values.clamp(min=0) + _DAMPING).rsqrt()) @ vectors.mT
    return root
