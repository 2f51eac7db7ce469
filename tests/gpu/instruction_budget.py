"""Usage: instruction_budget.py CUOBJDUMP OBJECT...

Hold the tiled kernels to a budget of sm_90 instructions for each output, and print what each one has.

A tile's code is straight, and the compiler is told which path is the usual one, so the count is that of the
listing up to the first unconditional exit. That is the path of a two-dimensional layer with finite values,
an even width and no activation. A filter gradient repeats its loop over tiles, so only that loop counts.
"""

import re
import subprocess
import sys
from pathlib import Path

SKIPPED = 77
# By (window, stride). An H100 can issue 89 instructions for each float32 that it copies, and 44 for each
# 16-bit number. An output with a stride of 2 stands for two and a half copied numbers.
BUDGETS = {
    "ConvolveTile": {(3, 1): 30, (5, 1): 60, (7, 1): 100, (3, 2): 60, (4, 2): 80, (5, 2): 110},
    "ConvolveTile, upsampling": {(3, 2): 25, (4, 2): 25, (5, 2): 30},
    "CorrelateTiles": {(3, 1): 30, (5, 1): 60, (7, 1): 100, (3, 2): 60, (4, 2): 80, (5, 2): 110},
    "PoolTile": {(2, 2): 110, (3, 2): 110, (3, 1): 89},
    "AverageGradientTile": {(3, 1): 44},
    "AverageGradientTile, upsampling": {(2, 2): 28, (3, 2): 28},
    "MaskGradientTile": {(3, 1): 89},
    "MaskGradientTile, upsampling": {(2, 2): 44, (3, 2): 44},
}
KERNEL = re.compile(r"::(\w+)<kernels::gpu::Tile<(\w+), (true|false), (\d), (\d), (\d), (\d+), (\d), (\d)>")
# What tells apart the kernels that share a functor and a tile, by the end of the functor's name.
VARIANTS = {
    "Outputs)0>": ", average",
    "Outputs)1>": ", maximum",
    "Outputs)2>": ", maximum and mask",
    ", int>": ", int32 mask",
    ", long>": ", int64 mask",
}
ARITHMETIC = re.compile(r"\b[FD](FMA|ADD|SETP|MUL)")
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(.*?);")


def kernels_in(cuobjdump, path):
    """Yields each kernel's name and its instructions, by address."""
    listing = subprocess.check_output([cuobjdump, "-sass", "-arch", "sm_90", path], text=True)
    listing = subprocess.check_output(["c++filt"], input=listing, text=True)
    for function in listing.split("Function : ")[1:]:
        yield function.partition("\n")[0], {int(at, 16): text for at, text in INSTRUCTION.findall(function)}


def usual_path(code):
    end = min(at for at, text in code.items() if text.strip() == "EXIT")
    skipped = activations(code, end)
    return [text for at, text in code.items() if at <= end and at not in skipped]


def activations(code, end):
    """The addresses that a layer without an activation jumps over: all of them, with swish's exponential."""
    jumps = [
        range(at + 1, int(text.split()[-1], 16)) for at, text in code.items() if "BRA" in text and at < end
    ]

    def is_activation(jump):
        text = " ".join(code[at] for at in jump if at in code)
        return "MUFU.EX2" in text and not re.search(r"\b(LDG|STG|EXIT)", text)

    return max(filter(is_activation, jumps), key=len, default=range(0))


def longest_loop(code):
    jumps = [(int(text.split()[-1], 16), at) for at, text in code.items() if "BRA" in text]
    start, end = max(
        jumps, key=lambda jump: sum(jump[0] <= at <= jump[1] and "FMA" in code[at] for at in code)
    )
    return [text for at, text in code.items() if start <= at <= end]


def main(cuobjdump, *objects):
    if not Path(cuobjdump).is_file():
        print("There is no cuobjdump.")
        return SKIPPED
    seen, over = set(), 0
    for file in filter(re.compile("depthwise|tiles").search, objects):
        for name, code in kernels_in(cuobjdump, file):
            functor, dtype, channels_last, *numbers = KERNEL.search(name).groups()
            window, down, up, rows, columns, lanes = map(int, numbers)
            kind, shape = functor + ", upsampling" * (up > 1), (window, down * up)
            path = longest_loop(code) if functor == "CorrelateTiles" else usual_path(code)
            outputs = rows * columns * lanes
            count = len(path) / outputs
            # What was counted must hold the work: an instruction for each term, at least.
            arithmetic = sum(bool(ARITHMETIC.search(text)) for text in path)
            assert arithmetic >= outputs * (window // up) ** 2, name
            # float64 has twice float32's bytes, and so twice its time.
            budget = BUDGETS[kind][shape] * (2 if dtype == "double" else 1)
            seen.add((kind, shape))
            over += count > budget
            layout = "NHWC" if channels_last == "true" else "NCHW"
            variant = "".join(words for end, words in VARIANTS.items() if end in name)
            label = f"{kind}{variant} {window}x{window}/{down * up} {layout} {dtype}"
            print(f"{label}: {count:.1f} of {budget}" + " OVER" * (count > budget))
    if not seen:
        print("This build has no code for sm_90.")
        return SKIPPED
    missing = {(kind, shape) for kind, shapes in BUDGETS.items() for shape in shapes} - seen
    print(f"{over} kernels are over their budgets. Not found: {sorted(missing)}")
    return 1 if over or missing else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
