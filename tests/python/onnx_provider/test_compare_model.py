"""python -m libkernels --compare model.onnx."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest


@pytest.fixture
def compare(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        g (float[batch, 32, height, width] x) => (float[batch, 32, height, width] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w)
            y = Atan(c)
        }""")
    weights = np.random.default_rng(0).normal(size=(32, 32, 3, 3)).astype("float32") / 17
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "my model.onnx")

    def run(*words):
        command = [sys.executable, "-m", "libkernels", "--compare", "--rounds", "1", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run


def test_a_model_gets_the_sizes_that_are_named(compare):
    data = json.loads(
        compare("my model.onnx", "--size", "width=40-60", "--size", "height=32,48", "--json").stdout
    )
    assert data["inputs"] == {"x": "[1, 32, 32 or 48, 40-60]"}
    assert data["sides"]["with"]["largest_difference"] < 1e-5 < data["largest_output"]
    assert data["sides"]["winograd"]["largest_difference"] < 1e-3
    assert 0 < data["our_share"] <= 1
    assert {part["is_ours"] for part in data["ops"]} == {True, False}


def test_the_text_has_the_table_the_bars_and_a_verdict(compare):
    text = compare("my model.onnx").stdout
    assert "Input x: [1, 32, 192-512, 192-512]" in text and "peak memory" in text and "####" in text
    assert "this model" in text.splitlines()[-1].lower()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["notes.txt"], "'notes.txt' is no model"),
        (["my model.onnx", "--size", "depth=3"], "names no input and no axis"),
        (["my model.onnx", "--size", "1,3,8,8"], "does not fit its shape"),
        (["my model.onnx", "--size", "width=wide"], "cannot read --size"),
        (["my model.onnx", "--inputs", "notes.txt"], "numpy.savez"),
    ],
)
def test_mistakes_are_named(compare, tmp_path, words, message):
    (tmp_path / "notes.txt").write_text("These are no weights.")
    result = compare(*words)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr
