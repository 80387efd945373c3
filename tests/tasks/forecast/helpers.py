"""What the tests of forecasting share."""

import copy
from dataclasses import replace

import numpy as np

import twogate as tg
from twogate.tasks import restore


def train(frame, **options):
    quick = {"target": "y", "hidden": 8, "epochs": 3, "progress": False}
    return tg.train("forecast", frame, **quick | options)


def settings_paths(value, path):
    yield path
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield from settings_paths(child, (*path, key))


def refuses_or_survives_damage(model, frame, keys):
    """Put junk in each place under these `keys` of the stored settings, and predict."""
    stored = model._to_stored()
    for *parents, key in (p for k in keys for p in settings_paths(stored.settings[k], (k,))):
        for junk in (None, -1, "x", [], {}, 1e300):
            holder = settings = copy.deepcopy(stored.settings)
            for parent in parents:
                holder = holder[parent]
            holder[key] = junk
            try:
                forecast = restore(replace(stored, settings=settings)).predict(frame)
            except tg.TwogateError:
                continue
            assert np.isfinite(forecast["y"]).all()
