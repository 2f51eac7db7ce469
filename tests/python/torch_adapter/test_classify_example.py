"""examples/classify, against PyTorch on the same pretrained weights."""

import os
import subprocess
from pathlib import Path

import libkernels as lk
import numpy as np
import pytest
import timm
import torch
from hub import skipping_if_offline
from huggingface_hub import hf_hub_download
from PIL import Image

PROGRAM = Path(lk.__path__[0]).parents[1] / "bin/classify"
CAT = Path(__file__).parents[3] / "examples/denoise/chelsea.png"
CATS = range(281, 286)

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the examples are not built")


@pytest.fixture(scope="module")
def weights():
    with skipping_if_offline():
        return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def classify(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, env=os.environ, check=False)


def expected_logits(model, path):
    x = torch.tensor(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)[None] / 255
    shorter = min(x.shape[2:])
    x = torch.nn.functional.adaptive_avg_pool2d(x, [it * min(shorter, 256) // shorter for it in x.shape[2:]])
    mean, deviation = (torch.tensor(model.pretrained_cfg[it]).view(3, 1, 1) for it in ("mean", "std"))
    with torch.no_grad():
        return model((x - mean) / deviation)[0]


def test_logits_are_pytorchs_at_any_size(weights, tmp_path):
    paths = [CAT]
    for size in ((1203, 801), (97, 150), (1, 1), (700, 20)):
        paths.append(tmp_path / f"{size[0]} wide.png")
        Image.open(CAT).resize(size).save(paths[-1])
    lines = classify(weights, *paths, "--logits").stdout.splitlines()
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    for index, path in enumerate(paths):
        title, *logits = lines[index * 1001 : (index + 1) * 1001]
        expected = expected_logits(model, path)
        torch.testing.assert_close(torch.tensor([float(it) for it in logits]), expected, rtol=1e-4, atol=2e-4)
        assert title.startswith(f"{path}: class {expected.argmax()}, ")
    assert int(lines[0].split("class ")[1].split(",")[0]) in CATS


def test_it_takes_backends(weights, tmp_path):
    Image.open(CAT).resize((16, 12)).save(tmp_path / "small.png")
    assert 'unknown backend "acme"' in classify("--backends", "acme,cpu", weights, CAT).stderr
    on_cpu, on_reference = (
        classify("--backends", name, weights, tmp_path / "small.png", "--logits").stdout.splitlines()[1:]
        for name in ("cpu", "reference")
    )
    assert len(on_cpu) == 1000 and on_cpu != on_reference
    np.testing.assert_allclose(np.array(on_cpu, float), np.array(on_reference, float), atol=2e-4)


def test_wrong_weights_are_named(weights, tmp_path):
    (tmp_path / "cut").write_bytes(Path(weights).read_bytes()[:100_000])
    for path, reason in (
        (CAT, "not a safetensors file"),
        (tmp_path / "cut", "reaches outside"),
        (tmp_path / "no", "No such"),
    ):
        result = classify(path, CAT)
        assert result.returncode == 1 and f"cannot read {path}" in result.stderr and reason in result.stderr
