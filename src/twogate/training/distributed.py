"""Data-parallel training: each rank of a process group takes some rows of every batch."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from twogate.data.messages import flag
from twogate.errors import TwogateError
from twogate.training import launch


class RankError(TwogateError):
    """Another rank has failed, or cannot be reached."""


@dataclass(frozen=True)
class ProcessGroup:
    """Rank 0 is the main process: it alone validates, prints, and reads and writes files."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def own_device(self, name: str) -> str:
        """Give each rank of a machine its own GPU."""
        if self.size > 1 and name == "cuda":
            return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        return name

    def shard(self, batch: Any) -> Any:
        """This rank's rows of a batch, or None if it has none. Alone, any object will do."""
        if self.size == 1:
            return batch
        return batch[self.rank :: self.size] if len(batch) > self.rank else None

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            with self._contact():
                for tensor in tensors:
                    dist.broadcast(tensor, 0)

    def broadcast_number(self, value: float) -> float:
        tensor = torch.tensor([value], dtype=torch.float64)
        self.broadcast([tensor])
        return tensor.item()

    def broadcast_bytes(self, content: bytes) -> bytes:
        """As a tensor, because PyTorch's own way with objects unpickles what arrives."""
        if self.size == 1 or not (size := int(self.broadcast_number(len(content)))):
            return content
        buffer = bytearray(content if self.is_main else size)
        self.broadcast([torch.frombuffer(buffer, dtype=torch.uint8)])
        return bytes(buffer)

    def merge_rows(self, tensor: Tensor) -> None:
        """Give every rank all rows of `tensor`, each from the rank whose shard has that row."""
        if self.size > 1:
            tensor[torch.arange(len(tensor)) % self.size != self.rank] = 0
            with self._contact():
                dist.all_reduce(tensor)

    def average_gradients(
        self, parameters: Sequence[nn.Parameter], total: float, terms: int
    ) -> tuple[float, int]:
        """Turn the gradients of each rank's mean loss into those of the whole batch's.

        `total` and `terms` are this rank's loss, and the whole batch's are returned. A rank with
        no rows has no gradients, and a parameter that no rank has used is left without one.
        """
        if self.size == 1:
            return total, terms
        used = [parameter.grad is not None for parameter in parameters]
        counts = torch.tensor([total, terms, *used], dtype=torch.float64)
        pieces = [(torch.zeros_like(p) if p.grad is None else p.grad).ravel() for p in parameters]
        flat = torch.cat(pieces).mul_(terms)
        with self._contact():
            for work in [dist.all_reduce(part, async_op=True) for part in (flat, counts)]:
                work.wait()
        total, all_terms, *users = counts.tolist()
        pieces = [*torch.split(flat.div_(max(all_terms, 1)), [p.numel() for p in parameters])]
        for parameter, piece, user in zip(parameters, pieces, users, strict=True):
            parameter.grad = piece.view_as(parameter) if user else None
        return total, int(all_terms)

    @contextmanager
    def _contact(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RankError(
                f"Rank {self.rank} of {self.size} lost contact with another, which has failed or "
                f"was stopped. Start the job again with {flag('resume')}."
            ) from error


@contextmanager
def joined(device: str) -> Iterator[ProcessGroup]:
    """Join the ranks that torchrun has started, or the caller's process group; or work alone."""
    if dist.is_available() and dist.is_initialized():
        yield ProcessGroup(dist.get_rank(), dist.get_world_size())
    elif launch.is_distributed():
        on_gpus = device.startswith("cuda") and dist.is_nccl_available()
        try:
            dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo")
        except (RuntimeError, ValueError) as error:
            raise RankError(
                f"RANK and WORLD_SIZE are set, but the other ranks cannot be joined ({error}). "
                "Start with torchrun, or unset them."
            ) from error
        try:
            yield ProcessGroup(dist.get_rank(), dist.get_world_size())
        finally:
            dist.destroy_process_group()
    else:
        yield ProcessGroup()
