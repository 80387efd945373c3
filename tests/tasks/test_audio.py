"""`regress` on a pair of WAV files."""

import json
import struct
import wave

import numpy as np
import pytest
import soundfile

import twogate as tg
from twogate.data.audio import delay_between, read_audio
from twogate.errors import FileError, InputError
from twogate.tasks.audio.pair import Pair

pytest.importorskip("torch")

RATE = 16_000
QUICK = {"hidden": 4, "epochs": 1, "batch_size": 4, "progress": False}


def notes(count, seed=0):
    """Decaying tones with overtones and a noisy attack."""
    rng, time = np.random.default_rng(seed), np.arange(2_000)
    played = [
        sum(np.sin(pitch * n * time) / n for n in range(1, 6)) * np.exp(-time / 600)
        + rng.normal(size=len(time)) * np.exp(-time / 40)
        for pitch in rng.uniform(0.03, 0.2, count)
    ]
    return 0.2 * np.concatenate(played)


def pedal(dry):
    return np.convolve(np.tanh(6 * dry), [0.4, 0.2])[:-1]


def write(path, samples, rate=RATE, subtype="FLOAT", **more):
    soundfile.write(path, samples, rate, subtype, **more)
    return path


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder, dry = tmp_path_factory.mktemp("pair"), notes(10)
    return write(folder / "in.wav", dry), write(folder / "out.wav", pedal(dry))


@pytest.fixture(scope="module")
def saved(pair):
    path = pair[0].with_name("pedal.safetensors")
    options = {"hidden": 8, "epochs": 5, "batch_size": 16, "lr": 0.03}
    tg.train("regress", pair[0], target=pair[1], output=path, **QUICK | options)
    return path


def test_it_learns_what_a_linear_filter_cannot_and_scores_new_playing(saved, tmp_path):
    model, dry = tg.load(saved), notes(3, seed=1)
    assert model.report["esr"] < 0.01 < 0.03 < model.report["baseline"]["esr"]
    expected = np.sum((model(dry) - pedal(dry)) ** 2) / np.sum(pedal(dry) ** 2)
    late = write(tmp_path / "late.wav", np.r_[np.zeros(70), pedal(dry)])
    scored = model.evaluate(write(tmp_path / "dry.wav", dry), target=late)
    assert (scored["esr"], scored["delay"]) == (pytest.approx(expected, rel=1e-4), 70)
    assert expected < 0.01


def test_the_json_is_what_aida_x_runs(saved, tmp_path):
    """By RTNeural's equations, on the file's own numbers."""
    tg.save(model := tg.load(saved), tmp_path / "pedal.json")
    tree = json.loads((tmp_path / "pedal.json").read_text())
    assert [layer["type"] for layer in tree["layers"]] == ["gru", "dense"]
    assert (tree["in_shape"][-1], tree["in_skip"], tree["samplerate"]) == (1, 1, RATE)
    (w, u, b), (dense, bias) = (map(np.array, layer["weights"]) for layer in tree["layers"])
    h, dry, wet = np.zeros(8), notes(1)[:300], []
    for x in dry:
        given, carried = (x * w[0] + b[0]).reshape(3, -1), (h @ u + b[1]).reshape(3, -1)
        z, r = 1 / (1 + np.exp(-given[:2] - carried[:2]))
        h = z * h + (1 - z) * np.tanh(given[2] + r * carried[2])
        wet.append(x + (h @ dense + bias)[0])
    np.testing.assert_allclose(model(dry), wet, atol=1e-5)
    np.testing.assert_allclose(model.stream().process(dry[:, None])[:, 0], wet, atol=1e-5)


def test_predict_writes_each_channel_at_the_inputs_rate_and_depth(saved, cli, tmp_path):
    dry = write(tmp_path / "dry.wav", notes(2).reshape(2, -1).T / 2, subtype="PCM_16")
    tg.save(model := tg.load(saved), foreign := tmp_path / "pedal.json")
    expected = model(soundfile.read(dry)[0].T[..., None])[..., 0].T
    for path in (saved, foreign):
        assert cli("predict", path, dry, "-o", tmp_path / "wet.wav").returncode == 0
        with wave.open(str(tmp_path / "wet.wav")) as file:
            assert file.getparams()[:4] == (2, 2, RATE, 2_000)
            found = np.frombuffer(file.readframes(2_000), "<i2").reshape(-1, 2) / 2**15
        np.testing.assert_allclose(found, expected, atol=2**-14)
    assert "-o OUT.wav" in cli("predict", saved, dry).stderr
    fast = write(tmp_path / "fast.wav", notes(1), 48_000)
    assert "48000 Hz" in cli("predict", saved, fast, "-o", tmp_path / "wet.wav").stderr


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("kind", ["i2", "i3", "i4", "f4", "f8"])
def test_wav_files_as_editors_save_them(kind, extensible, tmp_path):
    width, tag = int(kind[1]), 3 if kind[0] == "f" else 1
    samples = np.array([[0.5, -0.25], [-1, 0.125], [0, 0.75]])
    whole = (samples * 2**31).astype("<i4").view("u1").reshape(-1, 4)[:, -width:]
    data = (samples.astype(f"<{kind}") if tag == 3 else whole).tobytes()
    form = struct.pack("<HIIHH", 2, RATE, 2 * width * RATE, 2 * width, 8 * width)
    form = struct.pack("<H", 0xFFFE if extensible else tag) + form
    if extensible:
        form += struct.pack("<HHIH", 22, 8 * width, 3, tag)
        form += bytes.fromhex("000000001000800000aa00389b71")
    chunks = [(b"JUNK", bytes(28)), (b"fmt ", form), (b"data", data), (b"id3 ", b"tags")]
    body = b"WAVE" + b"".join(name + struct.pack("<I", len(c)) + c for name, c in chunks)
    (tmp_path / "take.WAV").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    np.testing.assert_array_equal(read_audio(tmp_path / "take.WAV").samples, samples)


def test_a_stereo_file_with_one_signal_is_that_signal(pair, tmp_path):
    wet = soundfile.read(pair[1], dtype="float32")[0]
    hiss = np.random.default_rng(0).normal(0, 1e-4, len(wet))
    for channels in ([wet, wet + hiss], [hiss, wet]):
        stereo = write(tmp_path / "stereo.wav", np.transpose(channels))
        np.testing.assert_array_equal(Pair.read(pair[0], stereo).y, wet)


@pytest.mark.parametrize("delay", [0, 9, 333, 5_000, -120])
@pytest.mark.parametrize("polarity", [1, -1])
def test_the_delay_of_a_distorted_note_is_found(delay, polarity):
    dry = notes(10)
    wet = np.r_[np.zeros(max(delay, 0)), polarity * pedal(dry)[max(-delay, 0) :]]
    assert delay_between(dry, wet) == delay
    assert delay_between(dry, pedal(notes(10, seed=1))) is None


def test_a_response_that_builds_up_is_not_moved_ahead_of_its_cause():
    dry = notes(10)
    wet = np.convolve(np.tanh(6 * dry), [0.2, 0.4, 1, 0.8, 0.5, 0.3])
    assert delay_between(dry, wet) == 0
    assert 98 <= delay_between(dry, np.r_[np.zeros(100), wet]) <= 100


def test_steady_tones_suggest_no_delay():
    time = np.arange(100_000)
    dry = sum(0.15 * np.sin(time / period) * np.sin(time / period**2.5) for period in (16, 43, 64))
    assert delay_between(dry, np.convolve(np.tanh(6 * dry), 0.95 ** np.arange(99))) is None
    for pitches in ([440], [110, 330], [100, 220, 1000]):
        dry = sum(0.25 * np.sin(2 * np.pi * pitch * time / 48_000) for pitch in pitches)
        for delay in (37, 100, 480, 1_234):
            assert delay_between(dry, np.r_[np.zeros(delay), pedal(dry)][: len(dry)]) is None


def test_a_late_target_trains_as_a_prompt_one(pair, cli, tmp_path):
    late = write(tmp_path / "late, take 2.wav", np.r_[np.zeros(200), soundfile.read(pair[1])[0]])
    options = ["--hidden=4", "--epochs=1", "--batch-size=4", "-o", tmp_path / "m.safetensors"]
    result = cli("train", "regress", pair[0], "--target", late, "--no-skip", *options)
    assert "200 samples" in " ".join(result.stderr.split())
    assert "error-to-signal" in result.stdout
    prompt = tg.train("regress", pair[0], target=pair[1], skip=False, **QUICK)
    np.testing.assert_array_equal(tg.load(tmp_path / "m.safetensors")(notes(1)), prompt(notes(1)))


def test_what_is_no_pair_is_refused(pair, tmp_path):
    dry, wet = (soundfile.read(path)[0] for path in pair)
    (tmp_path / "text.wav").write_text("a,b\n1,2\n")
    with pytest.raises(FileError, match="as audio"):
        tg.train("regress", pair[0], target=tmp_path / "text.wav")
    for message, target in {
        "sample rates differ": (wet, 44_100),
        "is silent": (0 * wet,),
        "same signal": (dry,),
        "channels that differ": (np.c_[dry, wet],),
        "NaN": (np.r_[wet, np.nan],),
        "no delay matches": (np.random.default_rng(7).normal(0, 0.1, 40_000),),
    }.items():
        with pytest.raises(InputError, match=message):
            tg.train("regress", pair[0], target=write(tmp_path / "bad.wav", *target), **QUICK)
    with pytest.raises(InputError, match="is audio, and classify"):
        tg.train("classify", pair[0])
    for message, options in {
        "OUT.wav": {},
        "not for audio": {"target": pair[1], "bidirectional": True},
        "delay": {"target": pair[1], "delay": 10**6},
    }.items():
        with pytest.raises(InputError, match=message):
            tg.train("regress", pair[0], **options)


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_training_goes_on_from_a_model_or_from_a_plug_ins_file(suffix, pair, saved, tmp_path):
    tg.save(first := tg.load(saved), path := tmp_path / f"first{suffix}")
    options = {"epochs": 1, "batch_size": 2, "lr": 1e-12, "progress": False}
    still = tg.train("regress", pair[0], target=pair[1], init=path, **options)
    assert still.report["initial_error"] == pytest.approx(first.report["esr"], rel=1e-4)
    np.testing.assert_allclose(still(notes(1)), first(notes(1)), atol=1e-6)


def test_it_is_inspected_raced_and_streamed(pair, saved, cli, tmp_path):
    assert cli("inspect", saved, pair[0], "-o", tmp_path / "report.html").returncode == 0
    options = ["--cells=gru,lstm", "--seeds=1", "--jobs=1", "--epochs=1", "--batch-size=2"]
    raced = cli("race", "regress", pair[0], "--target", pair[1], *options, "-o", tmp_path / "race")
    assert "ESR" in raced.stdout, raced.stderr
    from twogate.api.streaming import stream_lines

    outputs = [answer.output[0] for answer in stream_lines(tg.load(saved), ["0.1", "-0.2"])]
    np.testing.assert_allclose(outputs, tg.load(saved)([0.1, -0.2]), atol=1e-6)


def test_a_second_pair_validates(pair, cli, tmp_path):
    dry = write(tmp_path / "dry.wav", riff := notes(4, seed=2))
    late = write(tmp_path / "late.wav", np.r_[np.zeros(90), pedal(riff)])
    options = ["--hidden=4", "--epochs=1", "--batch-size=4", "-o", tmp_path / "m.safetensors"]
    options += ["--validation", dry, "--validation-target", late]
    assert cli("train", "regress", pair[0], "--target", pair[1], *options).returncode == 0
    model = tg.load(tmp_path / "m.safetensors")
    errors, scored = (model(riff) - pedal(riff))[2_000:], pedal(riff)[2_000:]  # after the warm-up
    assert model.report["esr"] == pytest.approx(errors @ errors / (scored @ scored), rel=1e-2)
    assert model.report["rows"]["training"] == 20_000
    with pytest.raises(InputError, match="--validation-target OUT"):
        tg.train("regress", pair[0], target=pair[1], validation=dry, **QUICK)


def test_whole_number_samples_get_a_note(saved, caplog):
    model = tg.load(saved)
    model(notes(1))
    assert not caplog.text
    model((notes(1) * 2**14).astype(np.int16))
    assert "full scale is 1" in caplog.text
