import numpy as np
import pytest
import torch
from torch import nn

from twogate.errors import InputError
from twogate.training.callbacks import Callback
from twogate.training.job import Job
from twogate.training.loop import Loss, Validation, fit
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

X = torch.randn(32, 3, generator=torch.Generator().manual_seed(0))
Y = X @ torch.tensor([[1.0], [-2.0], [3.0]])


class Line:
    def batches(self, size, rng):
        return np.array_split(rng.permutation(32), 32 // size)

    def loss(self, network, batch, device):
        return Loss((network(X[batch]) - Y[batch]).square().sum(), len(batch))


def start():
    network = nn.Linear(3, 1, bias=False)
    nn.init.zeros_(network.weight)
    return network


def run(validation=None, recipe=None, job=None, **options):
    options = TrainingOptions(**{"batch_size": 8, "epochs": 5, "lr": 0.1, **options})
    return fit(start(), Line(), options, job or Job(), validation, recipe or Recipe())


def test_the_loop_is_adam_with_clipping_and_a_running_mean():
    network, mean = start(), torch.zeros(1, 3)
    optimiser = torch.optim.Adam(network.parameters(), 0.1)
    for epoch in range(1, 6):
        for batch in Line().batches(8, np.random.default_rng([3, epoch])):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(X[batch]), Y[batch]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            optimiser.step()
            mean += (network.weight.detach() - mean) / 4
    torch.testing.assert_close(run(seed=3, clip=0.5).best.weight, network.weight)
    torch.testing.assert_close(
        run(recipe=Recipe(average_epochs=1), seed=3, clip=0.5).best.weight, mean
    )


def test_early_stopping_keeps_the_best_weights():
    errors = iter([5, 4, 2, 3, 2, 6, 1])
    stopped = run(Validation(lambda network: next(errors), patience=3), epochs=20)
    assert (stopped.best_epoch, stopped.epochs) == (2, 5)
    assert torch.equal(stopped.best.weight, run(epochs=2).best.weight)


def test_a_callback_hears_each_step_and_can_stop_the_run():
    heard = []

    class Stopper(Callback):
        def end_step(self, run, loss):
            heard.append(loss)
            run.stopped = run.history.steps == 6

        def end_epoch(self, run):
            heard.append("epoch")

    options = TrainingOptions(batch_size=8, epochs=5, lr=0.1)
    history = fit(start(), Line(), options, Job(), callbacks=[Stopper()]).history
    assert (history.steps, len(heard), heard.index("epoch")) == (6, 7, 4)
    assert history.losses == [pytest.approx(np.mean(heard[:4]))]


def test_the_rate_rises_and_falls_as_with_pytorchs_scheduler():
    network = start()
    optimiser = torch.optim.Adam(network.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: np.interp(step + 0.5, [0, 4, 10, 20], [0, 1, 1, 0])
    )
    for epoch in range(1, 6):
        for batch in Line().batches(8, np.random.default_rng([0, epoch])):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(X[batch]), Y[batch]).backward()
            optimiser.step()
            schedule.step()
    trained = run(recipe=Recipe(warmup=0.2, decay=0.5), clip=0).best
    torch.testing.assert_close(trained.weight, network.weight)


def test_training_leaves_the_callers_random_numbers_alone():
    network, before = start(), torch.get_rng_state()
    fit(network, Line(), TrainingOptions(epochs=1, batch_size=8), Job())
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("lr", [1e4, 1e30])
def test_a_diverging_run_stops(lr):
    with pytest.raises(InputError, match=r"diverged in epoch 1.*--lr"):
        run(lr=lr)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cell", "transformer"),
        ("hidden", 0),
        ("hidden", 10**6),
        ("layers", 1.5),
        ("epochs", -1),
        ("lr", float("nan")),
        ("clip", -1),
        ("dropout", 1),
        ("seed", -1),
        ("device", "abacus"),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(InputError, match=f"--{name}"):
        run(**{name: value})


def test_progress_in_a_log_is_a_line_an_epoch(capsys):
    run(job=Job(shown=True), epochs=2)
    out, err = capsys.readouterr()
    assert out == ""
    assert [line.partition(":")[0] for line in err.splitlines()] == [
        "Training, epoch 1/2",
        "Training, epoch 2/2",
    ]
