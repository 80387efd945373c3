"""With PyTorch: checkpoints in each container, and ONNX files from both exporters."""

import json

import numpy as np
import onnx
import safetensors.torch
import torch
from recording import STEPS, folder_for, record
from torch import nn

torch.manual_seed(0)
folder, x = folder_for(f"torch_{torch.__version__.partition('+')[0]}"), torch.from_numpy(STEPS)


def among_others(layer):
    return nn.ModuleDict({"norm": nn.BatchNorm1d(3), "rnn": layer, "head": nn.Linear(4, 1)})


model = among_others(nn.GRU(3, 4, 2, batch_first=True, bidirectional=True))
optimiser = torch.optim.Adam(model.parameters())
model.rnn(x)[0].sum().backward()
optimiser.step()
state = {"epoch": 1, "optimizer": optimiser.state_dict(), "model": model.state_dict()}
torch.save(state, folder / "checkpoint.tar")
record(folder / "checkpoint", x, model.rnn(x)[0])

# cuDNN keeps a layer's weights as views of one storage.
model = among_others(nn.LSTM(3, 4, batch_first=True, proj_size=2))
nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(model.parameters()), model.parameters())
torch.save(model.state_dict(), folder / "legacy.pth", _use_new_zipfile_serialization=False)
record(folder / "legacy", x, model.rnn(x)[0])

model, state, outputs = among_others(nn.LSTMCell(3, 4)), None, []
for step in x.unbind(1):
    state = model.rnn(step, state)
    outputs.append(state[0])
safetensors.torch.save_file(model.state_dict(), folder / "cell.safetensors")
record(folder / "cell", x, torch.stack(outputs, 1))

gru = nn.GRU(3, 4, batch_first=True)
short = {f"rnn_{name[0]}_{name[-5:-3]}": array for name, array in gru.state_dict().items()}
np.savez(folder / "short_names.npz", **short, fc_w=np.ones((1, 4)))
record(folder / "short_names", x, gru(x)[0])

model = nn.ModuleDict({"rec": nn.LSTM(1, 4, batch_first=True), "lin": nn.Linear(4, 1)})
settings = {"model": "SimpleRNN", "unit_type": "LSTM", "hidden_size": 4, "skip": 1}
state = {name: tensor.tolist() for name, tensor in model.state_dict().items()}
guitarml, audio = folder_for("guitarml"), x.reshape(1, -1, 1)
(guitarml / "amplifier.json").write_text(json.dumps({"model_data": settings, "state_dict": state}))
record(guitarml / "amplifier", audio, model.lin(model.rec(audio)[0]) + audio)


class Denoiser(nn.Module):
    """One frame (1, 3 bands, 2): a convolution's cache, a GRU across bands and one along time."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, (2, 3), padding=(0, 1)), nn.LayerNorm(4)
        self.across = nn.GRU(4, 2, batch_first=True, bidirectional=True)
        self.along, self.head = nn.GRU(4, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, frame, conv_cache, gru_cache):
        both = torch.cat([conv_cache, frame.transpose(1, 2)[:, :, None]], 2)
        y = self.conv(both)[:, :, 0].transpose(1, 2).tanh()
        y, gru_cache = self.along(self.norm(y + self.across(y)[0]).transpose(0, 1), gru_cache)
        return frame * self.head(y.transpose(0, 1)).sigmoid(), both[:, :, 1:], gru_cache


class Detector(nn.Module):
    """A chunk (1, 16) of audio, whose sample rate picks a branch."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv1d(1, 3, 8, 4), nn.Linear(4, 1)
        self.wide, self.narrow = nn.LSTM(3, 4), nn.LSTM(3, 4)

    def forward(self, chunk, state, sr):
        y = self.conv(nn.functional.pad(chunk[:, None], (0, 4), "reflect")).relu().permute(2, 0, 1)
        if bool(sr == 16000):
            _, (h, c) = self.wide(y, (state[:1], state[1:]))
        else:
            _, (h, c) = self.narrow(y, (state[:1], state[1:]))
        return self.head(h[0]).sigmoid(), torch.cat([h, c])


class Scorer(nn.Module):
    """Spectra (1, time, 8) of any length and a rater's vector, from a learned initial state."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.LeakyReLU(), nn.MaxPool2d(2))
        self.gru, self.head = nn.GRU(8, 3, bidirectional=True), nn.Linear(8, 1)
        self.h0 = nn.Parameter(torch.randn(2, 1, 3))

    def forward(self, spectra, rater):
        y = self.front(spectra[:, None]).permute(2, 0, 1, 3).flatten(2)
        h = self.gru(y, self.h0.expand(-1, y.shape[1], -1))[1]
        return self.head(torch.cat([h[0], h[1], rater], 1))


def exported(name, model, inputs, outputs, **options):
    path, example = folder / f"{name}.onnx", tuple(inputs.values())
    names = {"input_names": list(inputs), "output_names": outputs}
    torch.onnx.export(model.eval(), example, path, external_data=False, **names, **options)
    file = onnx.load(path)
    for node in file.graph.node:  # its stack traces name this machine's folders
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    onnx.save(file, path)
    record(folder / name, example, model(*example))


inputs = {
    "frame": torch.randn(1, 3, 2),
    "conv_cache": torch.randn(1, 2, 1, 3),
    "gru_cache": torch.randn(1, 3, 4),
}
outputs = ["clean", "conv_cache_out", "gru_cache_out"]
exported("denoiser", Denoiser(), inputs, outputs, dynamo=False, opset_version=11)
exported("denoiser_dynamo", Denoiser(), inputs, outputs, dynamo=True)

inputs = {"chunk": torch.randn(1, 16), "state": torch.randn(2, 1, 4), "sr": torch.tensor(16000)}
exported("detector", torch.jit.script(Detector()), inputs, ["speech", "stateN"], dynamo=False)

inputs = {"spectra": torch.randn(1, 10, 8), "rater": torch.randn(1, 2)}
free = {"spectra": {0: "batch", 1: "time"}, "rater": {0: "batch"}}
exported("scorer", Scorer(), inputs, ["score"], dynamo=False, opset_version=9, dynamic_axes=free)
