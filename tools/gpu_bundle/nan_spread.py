"""Report how far a dense convolution spreads one NaN, beyond the results that have it in a term."""

import argparse
import itertools
from typing import Any

import libkernels as lk
import torch

# Channels, window and stride, on 8 images of 28x28.
LAYERS = ((64, 3, 1), (64, 3, 2), (64, 1, 1), (3, 7, 2))
FORMATS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


def nan_counts(x: Any, w: Any, out_grad: Any, **keywords: Any) -> list[int]:
    out = lk.conv2d(x, w, **keywords)
    gradients = lk.call("conv2d_grad", x, w, out_grad, outputs=["input_grad", "filter_grad"], **keywords)
    return [int(result.isnan().sum()) for result in (out, *gradients)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    print("A NaN in a corner of the input and of out_grad. Results that are NaN, of those that should be:\n")
    print("| Layer | Column | out | input_grad | filter_grad |\n|---|---|---|---|---|")
    for channels, window, stride in LAYERS:
        attrs = {"strides": stride, "paddings": window // 2}
        x, w = torch.randn(8, channels, 28, 28), torch.randn(64, channels, window, window)
        out_grad = torch.randn(8, 64, 28 // stride, 28 // stride)
        x[1, 0, 0, 0] = out_grad[1, 0, 0, 0] = torch.nan
        # The other samples add no NaN.
        expected = nan_counts(x[1:2], w, out_grad[1:2], backend="reference", **attrs)
        for dtype, layout in itertools.product((torch.float32, torch.bfloat16), FORMATS):
            tensors = (tensor.to(device, dtype, memory_format=FORMATS[layout]) for tensor in (x, w, out_grad))
            cells = (
                f"{got} of {due}" for got, due in zip(nan_counts(*tensors, **attrs), expected, strict=True)
            )
            name = f"{channels} to 64 channels, {window}x{window}, stride {stride}"
            print(f"| {name} | {str(dtype).removeprefix('torch.')} {layout} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
