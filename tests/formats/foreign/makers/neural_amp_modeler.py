"""With Neural Amp Modeler's trainer: an LSTM as it exports it, and its output after silence."""

import nam
import torch
from recording import STEPS, folder_for, record

torch.manual_seed(0)
folder = folder_for(f"nam_{nam.__version__}")
model = nam.models.LSTM(3, num_layers=2, sample_rate=48_000).eval()
model.export(folder, basename="amplifier")
audio = torch.from_numpy(STEPS).reshape(1, -1)
y = model(torch.cat([torch.zeros(1, 48_000), audio], 1))[:, 48_000:]
record(folder / "amplifier", audio[..., None], y[..., None])
