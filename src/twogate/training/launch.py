"""What torchrun tells a process about itself. Reading it needs no PyTorch."""

import os


def is_distributed() -> bool:
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_main() -> bool:
    """Whether this is the process that prints and writes: the only one, or rank 0."""
    return not is_distributed() or os.environ["RANK"] == "0"
