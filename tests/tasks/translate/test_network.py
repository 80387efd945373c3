"""The translator's parts, each against an independent computation."""

import itertools

import numpy as np
import pytest
import torch

from twogate.data.batching import Ragged
from twogate.data.text.vocabulary import FIRST, UNKNOWN
from twogate.tasks.translate.network import Decoding, EncoderDecoder
from twogate.tasks.translate.scoring import errors
from twogate.tasks.translate.search import BOUNDARY
from twogate.tasks.translate.shampoo import OneSidedShampoo
from twogate.tasks.translate.symbols import find_unit
from twogate.tasks.translate.trainable import TeacherForcing, TrainableEncoderDecoder
from twogate.training.options import CELLS, TrainingOptions

IDS = 5
SOURCES = [[2, 3, 4, 5, 6], [4], [6, 1, 2], [3, 3], [5, 2, 2, 6]]
TARGETS = [[2, 3], [4, 4, 2, 3], [3], [2, 2, 4], [4, 3]]


def drawn(cell="gru", attention=True, layers=2, spread=0.3):
    """A network whose biases are random too."""
    options = TrainingOptions(cell, hidden=6, layers=layers)
    network = TrainableEncoderDecoder(EncoderDecoder.draw(7, IDS, options, attention))
    generator = torch.Generator().manual_seed(1)
    for parameter in network.requires_grad_(False).parameters():
        parameter += spread * torch.randn(parameter.shape, generator=generator)
    return network


def forced(network, sources, targets):
    """PyTorch's logits for each target token and each end."""
    rows = np.arange(len(sources))
    previous = Ragged.of_tokens([[BOUNDARY, *target] for target in targets])
    arrays = (*Ragged.of_tokens(sources).padded(rows), *previous.padded(rows))
    return network(*map(torch.from_numpy, arrays)).split(previous.lengths.tolist())


@pytest.mark.parametrize(("attention", "layers"), [(True, 1), (True, 3), (False, 2)])
@pytest.mark.parametrize("cell", CELLS)
def test_numpy_step_by_step_and_alone_equals_pytorch_on_a_padded_batch(cell, attention, layers):
    trainable = drawn(cell, attention, layers)
    network = trainable.to_network()
    batch = forced(trainable, SOURCES, TARGETS)
    for source, target, expected in zip(SOURCES, TARGETS, batch, strict=True):
        decoding = Decoding(network, np.array([source]), np.array([len(source)]))
        steps = [decoding.logits(np.array([[token]]))[0, 0] for token in [BOUNDARY, *target]]
        np.testing.assert_allclose(steps, expected, atol=2e-5)


def sharp(cell, attention):
    """Sure of its tokens and slow to end, so that the best outputs differ in length."""
    network = drawn(cell, attention, spread=0.8)
    network.chains["output"][2].weight *= 2
    network.chains["output"][2].bias[BOUNDARY] -= 2
    return network


def exhaustive(network, source, limit):
    tokens = range(FIRST, IDS)
    outputs = [list(o) for n in range(1, limit + 1) for o in itertools.product(tokens, repeat=n)]
    scores = [
        logits.log_softmax(1)[range(len(logits)), [*output, BOUNDARY]].sum()
        for output, logits in zip(
            outputs, forced(network, [source] * len(outputs), outputs), strict=True
        )
    ]
    return outputs[np.argmax(scores)]


def plain_beam(network, source, limit, width):
    """One source and one hypothesis at a time, and always to the limit."""
    live, ended = [(0.0, [])], []
    while live:
        grown = []
        for score, output in live:
            scores = forced(network, [source], [output])[0][-1].log_softmax(0).tolist()
            allowed = [BOUNDARY] * bool(output) + [*range(FIRST, IDS)] * int(len(output) < limit)
            grown += [(score + scores[token], [*output, token]) for token in allowed]
        kept = sorted(grown, reverse=True)[:width]
        live = [item for item in kept if item[1][-1] != BOUNDARY]
        ended += [item for item in kept if item[1][-1] == BOUNDARY]
    return max(ended)[1][:-1]


def test_a_beam_that_holds_every_output_equals_exhaustive_search():
    limits, lengths, missed = np.array([4, 3, 4, 1, 4]), set(), 0
    for cell, attention in itertools.product(CELLS, (True, False)):
        network, sources = sharp(cell, attention), Ragged.of_tokens(SOURCES)
        best = [exhaustive(network, *row) for row in zip(SOURCES, limits, strict=True)]
        assert network.to_network().translate(sources, limits, beam=4 * 3**3) == best
        missed += network.to_network().translate(sources, limits, beam=1) != best
        lengths |= {*map(len, best)}
    assert missed, "the cases must be too hard for greedy search"
    assert len(lengths) > 2


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_batched_search_equals_a_plain_loop(cell, width):
    network, limits = sharp(cell, attention=True), np.array([6, 3, 5, 2, 6, 4])
    expected = [plain_beam(network, *row, width) for row in zip(SOURCES, limits, strict=False)]
    found = network.to_network().translate(Ragged.of_tokens([*SOURCES, []]), limits, width)
    assert found == [*expected, []]


def test_the_unknown_token_is_never_written():
    network = drawn()
    network.chains["output"][2].bias[UNKNOWN] = 50
    outputs = network.to_network().translate(Ragged.of_tokens(SOURCES), np.full(5, 3), beam=2)
    assert all(output and min(output) >= FIRST for output in outputs)


def test_the_loss_is_the_smoothed_cross_entropy_of_each_token_and_end():
    network = drawn()
    objective = TeacherForcing(Ragged.of_tokens(SOURCES), Ragged.of_tokens(TARGETS))
    loss = objective.loss(network, np.arange(5), torch.device("cpu"))
    truth = [token for target in TARGETS for token in [*target, BOUNDARY]]
    scores = torch.cat(forced(network, SOURCES, TARGETS)).log_softmax(1)
    expected = -0.9 * scores[range(len(truth)), truth].sum() - 0.1 * scores.mean(1).sum()
    assert (loss.total.item(), loss.terms) == (pytest.approx(expected.item(), 1e-5), len(truth))


def test_one_long_pair_does_not_pad_a_whole_batch():
    texts = Ragged.of_tokens([[2] * 3] * 299 + [[2] * 1000])
    batches = TeacherForcing(texts, texts).batches(300, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(300))
    assert max(len(batch) * texts.lengths[batch].max() for batch in batches) < 10_000


def test_shampoo_fits_correlated_inputs_far_better_than_adam():
    generator = torch.Generator().manual_seed(0)
    x, truth = (torch.randn(rows, 12, generator=generator) for rows in (200, 30))
    x = x + 4 * x[:, :1]

    def error_after(new_optimiser):
        weight, bias = torch.zeros(30, 12).requires_grad_(), torch.zeros(30).requires_grad_()
        optimiser = new_optimiser(weight, bias)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 80)
        for _ in range(80):
            optimiser.zero_grad()
            (loss := (x @ (weight - truth).T + bias).square().mean()).backward()
            optimiser.step()
            schedule.step()
        return loss.item()

    adam = min(error_after(lambda *p, lr=lr: torch.optim.Adam(p, lr)) for lr in (0.05, 0.1, 0.3))
    assert error_after(lambda weight, bias: OneSidedShampoo([weight], [bias], 0.3, 0.0)) < adam / 3


def test_errors_count_against_the_nearest_reference():
    predictions = ["R IY D", "K AE", "A B C D E"]
    references = [["R EH D", "R IY D"], ["K AA T S", "K AE T"], ["A"]]
    assert errors(predictions, references, "tokens") == {
        "sequence_error": 2 / 3,
        "token_error": (0 + 1 + 4) / (3 + 3 + 1),
    }
    assert errors(["kitten"], [["sitting"]], "characters")["token_error"] == 3 / 7


def test_units_suit_the_text():
    rng = np.random.default_rng(0)

    def texts(kinds, length):
        return [" ".join(f"w{n}" for n in rng.integers(kinds, size=length)) for _ in range(500)]

    assert find_unit(texts(100_000, 1)) == "characters"  # words
    assert find_unit(texts(100_000, 2)) == "characters"  # names
    assert find_unit(texts(40, 3)) == "tokens"  # phonemes
    assert find_unit(texts(2000, 8)) == "tokens"  # sentences
