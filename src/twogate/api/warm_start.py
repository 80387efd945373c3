"""Going on from a trained model: which models qualify, and the options that one settles."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from twogate.api.models import load
from twogate.core.chain import Chain
from twogate.core.precision import narrowed, precision_of
from twogate.data.audio import is_audio
from twogate.data.messages import flag, note
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import to_bytes
from twogate.tasks.base import TaskModel

# A rate that suits random weights would undo much of what trained ones hold.
RATE_SHARE = 0.3


def for_data(model: object, data: object, name: str) -> object:
    """The model, unless only one of the two is for audio. There a chain serves as a task."""
    of_audio = hasattr(model, "sample_rate")
    if is_audio(data) and isinstance(model, Chain):
        from twogate.tasks.audio.model import Effect

        return Effect(model)
    if isinstance(model, TaskModel) and is_audio(data) != of_audio:
        shown = data if isinstance(data, str | os.PathLike) else f"a {type(data).__name__}"
        raise InputError(
            f"{name} is {'' if of_audio else 'not '}a model of audio, and got {shown}. Give "
            f"{'a WAV file' if of_audio else 'data like that of its training'}."
        )
    return model


def starting_model(task: str, data: object, init: object) -> TaskModel:
    """The model that `init` is or names, in full precision."""
    is_path = isinstance(init, str | os.PathLike)
    name = f"{flag('init')} {init}" if is_path else flag("init")
    model = for_data(load(str(init)) if is_path else init, data, name)
    if not isinstance(model, TaskModel):
        raise InputError(
            f"{name} is a {type(model).__name__}, which has no preprocessing to keep. Give a model "
            f"that `twogate train {task}` made, or its path."
        )
    if model.task != task:
        raise InputError(
            f"{name} is a {model.task} model, and this run trains {task}. Give a {task} model, or "
            f"leave out {flag('init')}."
        )
    if precision := next(filter(None, map(precision_of, model._to_stored().chains.values())), None):
        note(f"{name} is quantized to {precision}; training goes on in float32.")
        return model._with_each_chain(partial(narrowed, precision=None))
    return model


def settled(given: Mapping[str, Any], fixed: Mapping[str, Any], lr: float) -> dict[str, Any]:
    """The options given, with those that the model has `fixed`, and a share of the usual `lr`."""
    chosen = {name: value for name, value in given.items() if value is not None}
    for name, value in fixed.items():
        if name in chosen and chosen[name] != value:
            raise InputError(
                f"The model of {flag('init')} has {flag(name)} {value}, which it keeps; got "
                f"{chosen[name]}. Leave out {flag(name)}, or leave out {flag('init')} to train a "
                "new model."
            )
    return {**given, **fixed} | {"lr": chosen.get("lr", RATE_SHARE * lr)}


def digest_of(model: TaskModel) -> str:
    """Of its weights and preprocessing, whether it came from a file or from memory."""
    stored = model._to_stored()
    content = to_bytes(replace(stored, settings=stored.settings | {"report": {}}))
    return hashlib.sha256(content).hexdigest()
