import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

from tests.formats.helpers import CHAINS, MASK, input_for
from twogate import GRU, LSTM, RNN, Chain
from twogate.core.stages import Dense, Embedding, Scale
from twogate.core.time_stages import Centre, Flip, Last, Pool
from twogate.errors import ConversionError
from twogate.torch.chain import TrainableChain

LAYERS = [
    (GRU, {"num_layers": 2}),
    (GRU, {"reset_after": False}),
    (LSTM, {"bidirectional": True}),
    (LSTM, {"proj_size": 2}),
    (RNN, {}),
]


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


def assert_agreement_around_a_step(chain, draw, x, lengths=None):
    module = TrainableChain(chain)
    arguments = [None if a is None else torch.from_numpy(a) for a in (x, lengths)]
    y = module(*arguments)
    np.testing.assert_allclose(y.detach(), chain(x, lengths), atol=1e-5)
    y.backward(torch.from_numpy(draw(*y.shape)))
    torch.optim.SGD(module.parameters(), 0.1).step()
    trained = module.to_chain()
    np.testing.assert_allclose(module(*arguments).detach(), trained(x, lengths), atol=1e-5)
    assert not np.allclose(trained(x, lengths), chain(x, lengths), atol=1e-2)
    return trained


@pytest.mark.parametrize("lengths", [None, np.array([6, 0, 3, 1])])
@pytest.mark.parametrize(("kind", "options"), LAYERS)
def test_it_agrees_with_numpy_before_and_after_a_step(kind, options, lengths, draw):
    layer = kind(3, 5, **options)
    front = [Scale(draw(3), draw(3), draw(3)), Centre(draw(3)), Centre(draw(3), "mean")]
    chain = Chain([*front, layer, Last.of(layer), Dense(draw(2, layer.output_size), draw(2))])
    trained = assert_agreement_around_a_step(chain, draw, draw(4, 6, 3), lengths)
    np.testing.assert_array_equal(trained.stages[0].factor, chain.stages[0].factor)


@pytest.mark.parametrize("lengths", [None, np.array([4, 2, 4, 0])])
@pytest.mark.parametrize("mask_zero", [False, True])
@pytest.mark.parametrize("summary", [Pool("max"), Pool("mean"), Last(5)])
def test_tokens_with_gaps_agree_with_numpy(summary, mask_zero, lengths, draw):
    layer = GRU(3, 5, bidirectional=True)
    chain = Chain([Embedding(draw(7, 3), mask_zero), layer, summary, Dense(draw(2, 10), draw(2))])
    tokens = np.array([[1, 0, 2, 3], [0, 6, 5, 0], [0, 0, 0, 0], [4, 4, 4, 4]])
    trained = assert_agreement_around_a_step(chain, draw, tokens, lengths)
    assert not np.array_equal(trained.stages[0].weight, chain.stages[0].weight)


def test_dropout_acts_only_in_training(draw):
    chain = Chain([GRU(3, 5, num_layers=2), Pool("mean"), Dense(draw(2, 5), draw(2))])
    module, x = TrainableChain(chain, dropout=0.5), draw(4, 6, 3)
    assert not np.allclose(module(torch.from_numpy(x)).detach(), chain(x), atol=1e-2)
    np.testing.assert_allclose(module.eval()(torch.from_numpy(x)).detach(), chain(x), atol=1e-5)


@pytest.mark.parametrize(("kind", "options"), LAYERS)
def test_a_layer_goes_there_and_back_without_touching_the_generator(kind, options, draw):
    layer, x, before = kind(3, 5, **options), draw(2, 4, 3), torch.get_rng_state()
    again = TrainableChain(Chain([layer]), dropout=0.5).to_chain().layers[0]
    np.testing.assert_array_equal(again(x)[0], layer(x)[0])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize("name", CHAINS)
def test_every_stage_agrees_with_numpy(name, mask):
    chain, x = CHAINS[name], input_for(CHAINS[name])
    module = TrainableChain(chain)
    y = module(torch.tensor(x, dtype=None if chain.takes_tokens else torch.float32), mask=mask)
    np.testing.assert_allclose(y.detach(), chain(x, mask=mask), atol=1e-5)
    np.testing.assert_array_equal(module.to_chain()(x, mask=mask), chain(x, mask=mask))


def test_packed_sequences_agree_with_padded_ones_or_are_refused(draw):
    stages = [LSTM(3, 4, bidirectional=True), Dense(draw(2, 8), draw(2))]
    x, lengths = draw(3, 5, 3), np.array([5, 2, 1])
    packed = pack_padded_sequence(torch.from_numpy(x), lengths, batch_first=True)
    steps, rows = Chain(stages), Chain(stages, last_step=True)
    real = np.arange(5)[:, None] < lengths
    expected = steps(x, lengths).swapaxes(0, 1)[real]
    np.testing.assert_allclose(TrainableChain(steps)(packed).detach(), expected, atol=1e-5)
    np.testing.assert_allclose(TrainableChain(rows)(packed).detach(), rows(x, lengths), atol=1e-5)
    with pytest.raises(ConversionError, match="flip stage takes no packed"):
        TrainableChain(Chain([stages[0], Flip()]))(packed)
