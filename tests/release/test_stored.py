import json
import pickle
import re

import numpy as np
import pytest
import safetensors.numpy

import twogate as tg
from tests.release import stored
from twogate.core.stages import STAGE_CLASSES
from twogate.formats.safetensors.model_file import FORMAT_VERSION
from twogate.tasks import TASKS

FILES = sorted(stored.FOLDER.glob("*/*.safetensors"))


def description(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()["twogate"]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_gives_the_answers_that_it_gave(path):
    stored.check(path)


@pytest.mark.parametrize("name", ["graph_denoiser", "graph_detector", "graph_mixer_int8"])
def test_a_released_pickle_of_a_stream_goes_on(name):
    stem = stored.FOLDER / "version_2" / name
    (x,), (y,) = (
        json.loads(stem.with_suffix(f".{part}.json").read_text()).values()
        for part in ("input", "expected")
    )
    stream = pickle.loads(stem.with_suffix(".stream.pickle").read_bytes())
    np.testing.assert_allclose(stream.process(x[2:]), y[2:], atol=1e-5)


def test_a_released_pickle_of_a_quantized_chain_equals_its_file():
    path = stored.FOLDER / "version_2" / "chain_tagger_int8.safetensors"
    chain, tokens = pickle.loads(path.with_suffix(".pickle").read_bytes()), np.arange(9)
    np.testing.assert_array_equal(chain(tokens), tg.load(path)(tokens))


def test_the_files_cover_every_version_task_and_stage():
    texts = list(map(description, FILES))
    described = list(map(json.loads, texts))
    assert {each["format_version"] for each in described} == set(range(1, FORMAT_VERSION + 1))
    kinds = {each.get("task", each["type"]) for each in described}
    assert kinds == {*TASKS, "chain", "graph", "layer"}
    assert [kind for kind in STAGE_CLASSES if f'"kind": "{kind}"' not in "".join(texts)] == []


def keys_in(value):
    """Its keys at any depth, less those that are the user's own names or measurements."""
    if isinstance(value, list):
        return set().union(*map(keys_in, value))
    if not isinstance(value, dict):
        return set()
    free = {"report", "metadata", "shapes", "states"}
    return set(value).union(*(keys_in(value[key]) for key in value.keys() - free))


def test_the_format_page_names_every_stored_key():
    page = (stored.FOLDER.parents[2] / "docs" / "format.md").read_text("utf-8")
    keys = keys_in([json.loads(description(path)) for path in FILES])
    assert {"stateful", "magnitudes", "closed", "ranges", "date_format"} < keys
    assert keys - set(re.findall(r"`(\w+)", page)) == set()


@pytest.mark.parametrize("name", ["layer_gru_deep", "chain_text", *TASKS])
def test_a_file_from_a_later_version_says_so(name, tmp_path):
    path = stored.path_of(name)
    later = json.loads(description(path)) | {"format_version": FORMAT_VERSION + 1, "type": "new"}
    arrays = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(arrays, tmp_path / "later", {"twogate": json.dumps(later)})
    with pytest.raises(tg.TwogateError, match=f"version {FORMAT_VERSION + 1}.*Upgrade twogate"):
        tg.load(tmp_path / "later")
