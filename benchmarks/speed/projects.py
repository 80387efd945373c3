"""Darts's and pytorch-forecasting's models, trained in the ordinary way. It never imports twogate.

`unchanged.py` runs it under `python` and under `twogate run`. Each training step waits for a line
on standard input, so that the two take turns, and then prints its loss and its times.
"""

import json
import logging
import time
import warnings

import numpy as np
import pandas as pd
import torch

QUIET = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
HORIZON = 10


def turns(lightning):
    class Turns(lightning.Callback):
        def on_train_epoch_start(self, *_):
            self.ended = time.perf_counter()

        def on_train_batch_start(self, *_):
            self.loading = time.perf_counter() - self.ended
            print("ready", flush=True)
            input()
            self.started = time.perf_counter()

        def on_train_batch_end(self, trainer, model, outputs, *_):
            step = time.perf_counter() - self.started
            print(json.dumps([float(outputs["loss"]), step, self.loading]), flush=True)
            input()
            self.ended = time.perf_counter()

    return Turns()


def darts_model(cell, values, batch, length, hidden, steps):
    import pytorch_lightning
    from darts import TimeSeries
    from darts.models import RNNModel

    options = {"max_steps": steps, "callbacks": [turns(pytorch_lightning)], **QUIET}
    RNNModel(
        model=cell,
        hidden_dim=hidden,
        input_chunk_length=length - HORIZON,
        training_length=length,
        batch_size=batch,
        n_epochs=1,
        random_state=0,
        pl_trainer_kwargs=options | {"accelerator": "cpu"},
    ).fit(TimeSeries.from_values(values))


def forecasting_model(cell, values, batch, length, hidden, steps):
    import lightning
    from pytorch_forecasting import RecurrentNetwork, TimeSeriesDataSet

    target, *known = names = [f"x{index}" for index in range(values.shape[1])]
    data = TimeSeriesDataSet(
        pd.DataFrame(values, columns=names).assign(series=0, time=np.arange(len(values))),
        time_idx="time",
        target=target,
        group_ids=["series"],
        max_encoder_length=length - HORIZON + 1,  # the network reads all of these but the first
        max_prediction_length=HORIZON,
        time_varying_known_reals=known,
        time_varying_unknown_reals=[target],
    )
    model = RecurrentNetwork.from_dataset(
        data, cell_type=cell, hidden_size=hidden, rnn_layers=1, dropout=0
    )
    options = {"max_steps": steps, "callbacks": [turns(lightning)], **QUIET}
    trainer = lightning.Trainer(accelerator="cpu", enable_checkpointing=False, **options)
    trainer.fit(model, data.to_dataloader(batch_size=batch))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    for line in iter(input, ""):
        project, cell, (batch, length, inputs, hidden), steps = json.loads(line)
        torch.manual_seed(0)
        size = (batch * (steps + 1) + length, inputs)
        values = np.random.default_rng(0).standard_normal(size, np.float32)
        fit = {"Darts": darts_model, "pytorch-forecasting": forecasting_model}[project]
        fit(cell, values, batch, length, hidden, steps)
