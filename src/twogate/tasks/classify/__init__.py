"""One label for each text or numeric sequence, or for each step."""

from twogate.training.options import TrainingOptions

DEFAULTS = TrainingOptions(hidden=192, epochs=12, lr=0.01, batch_size=64, dropout=0.4)
