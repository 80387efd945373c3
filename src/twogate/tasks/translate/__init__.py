"""One sequence from another, with an encoder and a decoder."""

from twogate.training.options import TrainingOptions


class UsualSize(int):
    """A batch size that the user did not give. `Plan.scaled` lowers it for small data."""


DEFAULTS = TrainingOptions(
    hidden=160, layers=2, epochs=20, lr=0.006, batch_size=UsualSize(256), dropout=0.1
)
BEAM = 5
