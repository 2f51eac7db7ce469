"""Real models give ONNX Runtime's answers, with every convolution on our kernels."""

import subprocess
import sys
import wave

import libkernels as lk
import onnx
import pytest
from graphs import assert_close, ours, theirs
from host_stats import counting
from hub import skipping_if_offline

from bench import onnx_models
from examples.speak import speak

SHAPES = dict.fromkeys(["resnet50", "mobilenet_v2", "efficientnet_b0"], (1, 3, 96, 96))
SHAPES |= {"unet3d": (1, 3, 16, 24, 16), "yolo": (1, 3, 96, 64), "piper": ()}


@pytest.fixture(scope="module")
def voice():
    with skipping_if_offline():
        return speak.download_voice()


@pytest.mark.parametrize("name", SHAPES)
def test_model(name, request, tmp_path):
    request.getfixturevalue("voice") if name == "piper" else pytest.importorskip("onnxscript")
    with skipping_if_offline():
        model = onnx_models.path_of(name, SHAPES[name], tmp_path).read_bytes()
    inputs = next(onnx_models.inputs(name, SHAPES[name]))
    expected = theirs(model).run(None, inputs)
    # Piper magnifies rounding, so that ONNX Runtime differs from itself by nearly 1e-4 when it fuses nothing.
    # So does a detector with random weights.
    tolerance = 3e-4 if name in ("piper", "yolo") else 1e-4
    convolutions = sum(node.op_type.startswith("Conv") for node in onnx.load_from_string(model).graph.node)
    for allow_winograd in (False, True):
        with counting(lk.onnxruntime) as stats:
            assert_close(ours(model, allow_winograd=allow_winograd).run(None, inputs), expected, tolerance)
        assert stats.ran["Conv"] + stats.ran["ConvTranspose"] == convolutions
        assert name == "piper" or not stats.declined


def test_the_example_speaks(voice, tmp_path):
    def run(*arguments):
        command = [
            sys.executable,
            speak.__file__,
            "--voice",
            voice,
            "--output",
            tmp_path / "a.wav",
            *arguments,
        ]
        return subprocess.run(command, capture_output=True, text=True)

    assert "no phonemes ['☃']" in run("☃").stderr
    assert run("həlˈoʊ.", "həlˈoʊ wˈɜːld.").stdout.count(" ms") == 2
    with wave.open(str(tmp_path / "a.wav")) as sound:
        assert 0.4 < sound.getnframes() / sound.getframerate() < 3
        assert len(set(sound.readframes(sound.getnframes()))) > 100
