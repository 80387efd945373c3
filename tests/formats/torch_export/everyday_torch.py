"""PyTorch models as people write them: `build(name)` gives a seeded module and its example."""

import torch
from torch import nn
from torch.nn import functional as F

BATCH, STEPS, FEATURES, HIDDEN = 2, 7, 3, 5


class Model(nn.Module):
    """`body` is its forward, and takes the module first."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.body(self, x)


def recurrent(body, kind=nn.GRU, inputs=FEATURES, width=HIDDEN, outputs=2, options=None, **parts):
    layer = kind(inputs, HIDDEN, **{"batch_first": True} | (options or {}))
    return Model(body, rnn=layer, head=nn.Linear(width, outputs), **parts)


def _both_ends(m, x):
    h = m.rnn(x)[1]
    return m.head(torch.cat([h[-2], h[-1]], 1))


def _attention_pooling(m, x):
    y = m.rnn(x)[0]
    return m.head((torch.softmax(m.score(torch.tanh(y)), 1) * y).sum(1))


def _conv_in_front(m, x):
    return m.head(m.rnn(F.relu(m.conv(x.transpose(1, 2))).transpose(1, 2))[0][:, -1])


def _self_attention(m, x):
    y = m.rnn(x)[0]
    return m.head(m.attention(y, y, y)[0])


def _cell_in_a_loop(m, x):
    h = x.new_zeros(x.shape[0], HIDDEN)
    for step in x.unbind(1):
        h = m.cell(step, h)
    return h


_STACK, _BOTH = {"num_layers": 2}, {"bidirectional": True}
MODELS = {
    "every_step": lambda: recurrent(lambda m, x: m.head(m.rnn(x)[0])),
    "last_step": lambda: recurrent(lambda m, x: m.head(m.rnn(x)[0][:, -1]), nn.LSTM),
    "last_state_of_a_stack": lambda: recurrent(
        lambda m, x: m.head(m.rnn(x)[1][-1]), options=_STACK
    ),
    "last_state_of_an_lstm": lambda: recurrent(
        lambda m, x: m.head(m.rnn(x)[1][0][-1]), nn.LSTM, options=_STACK
    ),
    "both_ends": lambda: recurrent(_both_ends, width=2 * HIDDEN, options=_STACK | _BOTH),
    "bidirectional_last_step": lambda: recurrent(
        lambda m, x: m.head(m.rnn(x)[0][:, -1]), nn.LSTM, width=2 * HIDDEN, options=_BOTH
    ),
    "squeeze": lambda: recurrent(lambda m, x: m.head(m.rnn(x)[0]).squeeze(-1), outputs=1),
    "state_view": lambda: recurrent(lambda m, x: m.head(m.rnn(x)[1].view(-1, HIDDEN))),
    "batch_norm": lambda: recurrent(
        lambda m, x: m.head(m.norm(m.rnn(x)[0][:, -1])), norm=nn.BatchNorm1d(HIDDEN)
    ),
    "layer_norm": lambda: recurrent(
        lambda m, x: m.head(m.norm(m.rnn(x)[0])), norm=nn.LayerNorm(HIDDEN)
    ),
    "mean_over_time": lambda: recurrent(lambda m, x: m.head(m.rnn(x)[0].mean(1))),
    "flatten": lambda: recurrent(lambda m, x: m.head(m.rnn(x)[0].flatten(1)), width=STEPS * HIDDEN),
    "scaling": lambda: recurrent(
        lambda m, x: m.head(m.rnn((x - m.mean) / 2.5)[0]) * 10 + 3,
        mean=nn.Buffer(torch.randn(FEATURES)),
    ),
    "skip": lambda: recurrent(lambda m, x: m.head(m.rnn(x)[0]) + x, nn.LSTM, outputs=FEATURES),
    "conv_in_front": lambda: recurrent(
        _conv_in_front, inputs=6, conv=nn.Conv1d(FEATURES, 6, 3, padding=1)
    ),
    "gelu": lambda: recurrent(lambda m, x: m.head(F.gelu(m.rnn(x)[0]))),
    "attention_pooling": lambda: recurrent(_attention_pooling, score=nn.Linear(HIDDEN, 1)),
    "self_attention": lambda: recurrent(
        _self_attention,
        width=2 * HIDDEN,
        options=_BOTH,
        attention=nn.MultiheadAttention(2 * HIDDEN, 2, batch_first=True),
    ),
    "time_first": lambda: recurrent(
        lambda m, x: m.head(m.rnn(x.transpose(0, 1))[0][-1]), options={"batch_first": False}
    ),
    "features_first": lambda: recurrent(
        lambda m, x: m.head(m.rnn(x.permute(0, 2, 1))[0]), inputs=STEPS
    ),
    "tokens": lambda: recurrent(
        lambda m, x: F.log_softmax(m.head(m.rnn(m.table(x))[0].amax(1)), -1),
        table=nn.Embedding(11, FEATURES),
    ),
    "cell_in_a_loop": lambda: Model(_cell_in_a_loop, cell=nn.GRUCell(FEATURES, HIDDEN)),
}


def disturbed(module):
    """In evaluation mode, with norms that are not the identity."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point() and ("running" in name or tensor.unique().numel() == 1):
                tensor += 0.5 * torch.rand_like(tensor)
    return module.eval()


def build(name):
    torch.manual_seed(0)
    module = disturbed(MODELS[name]())
    if name == "tokens":
        return module, torch.randint(11, (BATCH, STEPS))
    return module, torch.randn(BATCH, STEPS, FEATURES)
