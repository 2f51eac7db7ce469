"""Time whole applications, start-up included, with `python -m libkernels --compare`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

from .onnx_models import PHOTOGRAPH, inputs
from .report import cpu_name

TEXT = """The lighthouse stood at the end of a long spit of sand. Each evening its keeper climbed the stairs,
trimmed the wick, and wrote the weather in a book. Ships passed far out. Nobody thanked him, and he did not
mind. In winter the storms threw stones against the glass, so he kept spare panes under his bed. When the lamp
was made electric he moved inland, grew beans, and still woke at dusk to look for the light."""


def piper() -> None:
    """Piper speaks 60 sentences (ONNX Runtime)"""
    from piper import PiperVoice

    from examples.speak import speak

    voice = PiperVoice.load(speak.download_voice())
    words = TEXT.split()
    for i in range(60):
        list(voice.synthesize(" ".join(words[i % 50 : i % 50 + 6 + i % 11]).replace(".", ",")))


def rapidocr() -> None:
    """RapidOCR reads 12 pages (ONNX Runtime)"""
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    engine = RapidOCR()
    for i in range(12):
        page = Image.new("RGB", (1100 + 40 * i, 700 + 30 * i), "white")
        ImageDraw.Draw(page).multiline_text(
            (20, 20), TEXT[7 * i :], fill="black", font_size=18 + i, spacing=40
        )
        engine(page)


def fine_tuning() -> None:
    """timm fine-tunes MobileNetV3 for 20 steps of 16 (PyTorch)"""
    import timm
    import torch

    model = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=10)
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    crops = inputs("resnet50", (1, 3, 224, 224))
    for _ in range(20):
        batch = torch.cat([torch.from_numpy(next(crops)["x"]) for _ in range(16)])
        torch.nn.functional.cross_entropy(model(batch), torch.arange(16) % 10).backward()
        optimiser.step()
        optimiser.zero_grad()


def classification() -> None:
    """timm classifies 200 images with ResNet-50 (PyTorch)"""
    import timm
    import torch

    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    crops = inputs("resnet50", (1, 3, 224, 224))
    with torch.inference_mode():
        for _ in range(200):
            model(torch.from_numpy(next(crops)["x"]))


def segmentation() -> None:
    """A 3-D U-Net segments 30 patches of a scan, untrained (PyTorch)"""
    import torch

    from .unet import UNet

    model = UNet(3, (32, 64, 128, 256), "InstanceNorm").eval()
    with torch.inference_mode():
        for _ in range(30):
            model(torch.randn(1, 3, 48, 64, 64))


def yolo() -> None:
    """Ultralytics' YOLO11n looks at 150 images, untrained (PyTorch)"""
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    model = YOLO("yolo11n.yaml")
    for _ in range(150):
        model.predict(PHOTOGRAPH, verbose=False)


def whisper() -> None:
    """Whisper tiny decodes 8 clips (PyTorch)"""
    import torch
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    for _ in range(8):
        model.generate(torch.randn(1, 80, 3000), language="en", min_new_tokens=40, max_new_tokens=40)


APPLICATIONS = {
    it.__name__: it for it in (fine_tuning, segmentation, classification, piper, yolo, rapidocr, whisper)
}


def compare(name: str) -> str:
    with tempfile.TemporaryDirectory() as settings:
        variables = {"ORT_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": settings}
        # Our venv is installed without bytecode, and a user's run would not compile PyTorch's modules.
        variables["PYTHONDONTWRITEBYTECODE"] = ""
        command = [sys.executable, "-m", "libkernels", "--compare", "--json"]
        command += ["-m", "bench.applications", "--run", name]
        result = json.loads(
            subprocess.check_output(command, env=os.environ | variables, stdin=subprocess.DEVNULL)
        )
    plain, ours, winograd = result["sides"].values()
    cells = [APPLICATIONS[name].__doc__, f"{statistics.median(plain['seconds']):.1f}"]
    cells += ["{:.2f}x ({:.2f} to {:.2f})".format(it["speed"], *it["speed_range"]) for it in (ours, winograd)]
    cells += [f"{result['our_share']:.0%}", f"{ours['peak_bytes'] / plain['peak_bytes']:.2f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.applications", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=APPLICATIONS, default=APPLICATIONS)
    parser.add_argument("--run", choices=APPLICATIONS, help="run this one once, and time nothing")
    arguments = parser.parse_args()
    if arguments.run:
        return APPLICATIONS[arguments.run]()
    print(f"{cpu_name()}, {len(os.sched_getaffinity(0))} cores.\n")
    print("| Application | Without us, s | Our speed | With Winograd | Our share | Peak memory |")
    print("|---" * 6 + "|")
    for name in arguments.only:
        print(compare(name), flush=True)


if __name__ == "__main__":
    main()
