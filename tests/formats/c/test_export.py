"""The files of a C export: their interface, their report, and what is refused."""

import json
import re
import sys

import numpy as np
import pytest

import twogate as tg
from tests.formats.c.building import STRICT, run
from tests.formats.c.networks import FIXED_LENGTHS, STREAMS, WINDOWS, dense, normal
from twogate.api.device import export_c
from twogate.api.subjects import subject_of
from twogate.core.branches import walk
from twogate.core.stages import STAGE_CLASSES, Activation, Dense
from twogate.core.time_stages import Centre, Flip
from twogate.errors import ConversionError, FileError, InputError
from twogate.formats.c.source import Source


def test_a_gru_and_a_dense_layer_need_no_heap_library_or_mutable_global(tmp_path):
    chain = tg.Chain([tg.GRU(128, 64), dense(64, 10), Activation("log_softmax")])
    report = export_c(chain, tmp_path / "net.c")
    run("gcc", "-O2", "-fno-stack-protector", "-fstack-usage", "-c", "net.c", cwd=tmp_path)
    symbols = [line.split()[-2:] for line in run("nm", tmp_path / "net.o").splitlines()]
    assert {name for kind, name in symbols if kind == "T"} == set(report.functions)
    assert {name for kind, name in symbols if kind not in "Ttr"} <= {"memcpy", "memset"}
    # Nothing in the interface or the sizes depends on a sequence's length.
    assert report.multiply_adds == 3 * 64 * (128 + 64) + 64 * 10
    assert report.state_bytes == 4 * 64
    assert report.flash_bytes == 4 * (3 * 64 * (128 + 64 + 2) + 16 * 64 + 10)
    frames = re.findall(r"\t(\d+)\t", (tmp_path / "net.su").read_text())
    assert max(map(int, frames)) < report.stack_bytes + 512
    assert report.check.steps == 10_000
    assert report.check.error <= 1e-5
    assert json.loads(json.dumps(report.to_json()))["ram_bytes"] == report.ram_bytes
    assert all(word in "\n".join(report.lines()) for word in ("flash", "RAM", "multiply-adds"))


def test_a_window_counts_each_step_of_each_pass(tmp_path):
    report = export_c(WINDOWS["forecaster"], tmp_path / "net.c")
    assert report.functions == ["net_predict"]
    assert report.multiply_adds == 12 * 3 * 10 * (3 + 10) + 10 * 4 + 36 * 4


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("language", ["c", "c++"])
def test_two_models_link_into_one_cpp_program(compiler, language, tmp_path):
    export_c(STREAMS["skip"], tmp_path / "my-amp.c", check=False)
    export_c(STREAMS["masked_tokens"], tmp_path / "2 words.c", int8=True, check=False)
    (tmp_path / "main.cpp").write_text("""
        #include <stdio.h>
        #include "my-amp.h"
        #include "2 words.h"
        #include "my-amp.h"
        int main() {
            my_amp_state amp;
            model_2_words_state words;
            float x[MY_AMP_INPUT_SIZE] = {0.5f}, y[MODEL_2_WORDS_OUTPUT_SIZE];
            int32_t token = MODEL_2_WORDS_VOCABULARY_SIZE - 1;
            my_amp_reset(&amp);
            model_2_words_reset(&words);
            my_amp_step(&amp, x, x);
            model_2_words_step(&words, &token, y);
            printf("%f %f", double(x[0]), double(y[0]));
        }""")
    run(compiler, *STRICT, "-O1", "-c", "-x", language, "my-amp.c", "2 words.c", cwd=tmp_path)
    run(compiler, *STRICT, "main.cpp", "my-amp.o", "2 words.o", "-o", "main", cwd=tmp_path)
    amp, words = map(float, run(tmp_path / "main").split())
    assert amp == pytest.approx(STREAMS["skip"]([[0.5]])[0, 0], abs=1e-5)
    assert words == pytest.approx(STREAMS["masked_tokens"]([6])[0], abs=1e-2)


@pytest.mark.parametrize("name", ["gru_wide", "lstm_projected", "masked_tokens", "forecaster"])
def test_no_access_is_out_of_bounds(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc -fsanitize=address,undefined -fno-sanitize-recover=all")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    report = export_c((STREAMS | WINDOWS)[name], tmp_path / "net.c", int8=name == "gru_wide")
    if report.check is None or report.check.compiler != "gcc":
        pytest.skip("GCC's sanitisers are not installed")
    assert report.check.error <= 1e-5


@pytest.mark.parametrize(
    "stem", ["int", "a.b", "süß", "模型", "_x", "a;b(){}", "a*", "%s {{ 7*7 }}"]
)
def test_a_file_name_stays_a_name(stem, tmp_path):
    report = export_c(tg.RNN(1, 2), tmp_path / f"{stem}.c")
    assert all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in report.functions)


@pytest.mark.parametrize("stem", ['a"b', "a\n#error", "a\\", "a??", "stdint"])
def test_a_name_that_c_cannot_include_is_refused(stem, tmp_path):
    with pytest.raises(InputError, match="cannot include"):
        export_c(tg.RNN(1, 2), tmp_path / f"{stem}.c")
    assert not list(tmp_path.iterdir())


def test_a_column_name_stays_in_its_comment(tmp_path):
    names = [
        "*/ oops /*",
        "a\n#error oops",
        "*\\\n/ oops",
        "*??/\n/ oops",
        "\u202e°C",
        "/*/",
        "m/s",
    ]
    source = Source(subject_of(tg.RNN(7, 7))[0], "net", input_names=names, output_names=names)
    source.write(tmp_path / "net.c", tmp_path / "net.h")
    assert "oops" not in run("gcc", "-std=c99", *STRICT, "-E", tmp_path / "net.c")
    assert '"m/s"' in (tmp_path / "net.h").read_text("ascii")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (tg.GRU(2, 3, bidirectional=True), "bidirectional.*later steps"),
        (tg.LSTM(2, 3, reverse=True), "reversed.*later steps"),
        (tg.Chain([tg.GRU(2, 3), Flip()]), "forward in time.*flip"),
        (tg.Chain([Centre(normal(2)), tg.GRU(2, 3)]), "no fixed window"),
        (tg.Chain([Activation("tanh")]), "input size"),
        (tg.Chain([Dense(np.array([[1e300]]))]), "NaN or infinite"),
        (tg.Chain([Dense(np.zeros((4097, 4096), np.float32))]), "at most 16,777,216"),
    ],
)
def test_refusals_give_the_reason(model, reason, tmp_path):
    with pytest.raises(ConversionError, match=reason):
        export_c(model, tmp_path / "net.c")
    assert not list(tmp_path.iterdir())


def test_every_kind_of_stage_is_tested():
    chains = (STREAMS | WINDOWS | FIXED_LENGTHS).values()
    exported = {stage.kind for chain in chains for stage in walk(chain.stages)}
    assert set(STAGE_CLASSES) == exported


def test_the_report_says_when_a_sequence_needs_a_reset(tmp_path):
    for name, expected in (("last_step_skip", True), ("skip", False)):
        lines = export_c(STREAMS[name], tmp_path / "net.c", check=False).lines()
        assert any("call net_reset before each sequence" in line for line in lines) == expected


def test_without_a_compiler_the_report_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    report = export_c(tg.GRU(2, 3), tmp_path / "net.c")
    assert report.check is None
    assert "no working C compiler" in report.lines()[-1]
    assert (tmp_path / "net.h").exists()


def test_float64_is_rounded_checked_and_reported(tmp_path):
    report = export_c(tg.GRU(2, 3, dtype=np.float64), tmp_path / "net.c")
    assert 0 < report.check.error <= 1e-5
    assert "rounded to float32" in report.lines()[-1]


def test_an_unwritable_header_is_found_first(tmp_path):
    (tmp_path / "net.h").mkdir()
    with pytest.raises(FileError, match="folder"):
        export_c(tg.GRU(2, 3), tmp_path / "net.c")
    assert not (tmp_path / "net.c").exists()


def test_the_convert_command(cli, tmp_path):
    tg.save(STREAMS["gru_wide"], tmp_path / "net.safetensors")
    np.save(tmp_path / "x.npy", normal(50, 9))
    options = ["--int8", "--sample", tmp_path / "x.npy"]
    result = cli("convert", tmp_path / "net.safetensors", tmp_path / "net.c", *options)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("flash", "RAM", "multiply-adds", "the sample"))
