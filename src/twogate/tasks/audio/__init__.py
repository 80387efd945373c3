"""`regress` on audio: an amplifier or effect, learned from a recording before and after it."""

from twogate.training.options import TrainingOptions

DEFAULTS = TrainingOptions(hidden=16, epochs=40, lr=0.01, batch_size=64)
