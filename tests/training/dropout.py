"""A seed gives other dropout masks in a PyTorch that is built without MKL's generator."""

import pytest
import torch

_DRAWN = torch.empty(40).bernoulli_(0.5, generator=torch.Generator().manual_seed(0))
USUAL_MASKS = _DRAWN[:10].tolist() == [0, 0, 1, 0, 0, 0, 1, 1, 0, 1]
needs_usual_masks = pytest.mark.skipif(not USUAL_MASKS, reason="this PyTorch draws other masks")
