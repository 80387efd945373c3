import pickle

import numpy as np
import pytest
import torch

from tests.release.pickled_layers import FOLDER, answer


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
def test_a_released_pickle_gives_the_answers_that_it_gave(path):
    saved = path.suffix == ".pt"
    entries = torch.load(path, weights_only=False) if saved else pickle.loads(path.read_bytes())
    assert len(entries) > 10
    for name, (thing, x, expected) in entries.items():
        np.testing.assert_allclose(answer(thing, x), expected, 1e-5, 1e-5, err_msg=name)
        assert repr(thing)
