"""One or several numbers for each text or numeric sequence, or for each step."""

from twogate.training.options import TrainingOptions

DEFAULTS = TrainingOptions(hidden=64, epochs=20, lr=0.01, batch_size=64, dropout=0.1)
