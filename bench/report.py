"""Results as Markdown tables, which also read well in a terminal."""

import csv
import functools
import platform
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .cases import ACTIVATIONS, COLUMNS, FAMILIES, SETS
from .layers import CRASHED, WRONG

Row = dict[str, Any]
# The slower side of each ratio comes first.
RATIOS = {
    "Our speed over PyTorch's": ("torch", "kernels"),
    "Our speed over Paddle's": ("paddle", "kernels"),
    "Our speed over Paddle's, with MKL at full speed": ("paddle mkl", "kernels"),
    "Our speed over ONNX Runtime's": ("onnx", "kernels"),
    "Our speed over cuDNN's": ("cudnn", "kernels"),
    "Our speed over the earlier build's": ("earlier", "kernels"),
    "With allow_winograd, over the earlier build's": ("earlier", "winograd"),
    "Our time over the floor": ("kernels", "floor"),
}
# Only for these columns do the peers have tuned kernels on every CPU. Elsewhere a ratio may show no more than
# that such a kernel is missing, so the tables of means leave it out. On a GPU they have every column.
PEERS, PEER_COLUMNS = ("torch", "paddle"), ("f32-nchw", "f32-nhwc")
VECTOR_FLAGS = {
    "amx_bf16": "AMX",
    "avx512_bf16": "AVX-512 with bfloat16",
    "avx512f": "AVX-512",
    "avx2": "AVX2",
}


def cpu_name() -> str:
    """Virtual machines often hide the model's name, so this adds its numbers and its instructions."""
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    if "model name" not in facts or "flags" not in facts:
        return platform.machine()
    vectors = next((name for flag, name in VECTOR_FLAGS.items() if flag in facts["flags"].split()), "SSE")
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']}, {vectors})"


def rows_of(results: dict[str, Any], layer_set: str) -> list[Row]:
    return [row for row in results["rows"].values() if row["set"] == layer_set]


def columns_of(rows: list[Row]) -> list[str]:
    return [column for column in COLUMNS if any(row["column"] == column for row in rows)]


def ratio(row: Row, over: str, under: str) -> float | None:
    seconds = row["seconds"]
    # These sides never wait for fresh memory, so they are compared with our time without that wait.
    if {over, under} & {"floor", "onnx"} and "kernels kept" in seconds:
        seconds = seconds | {"kernels": seconds["kernels kept"]}
    return seconds[over] / seconds[under] if over in seconds and under in seconds else None


def _mean(rows: list[Row], over: str, under: str) -> float | None:
    """The geometric mean over the cases that both sides have."""
    known = [cell for row in rows if (cell := ratio(row, over, under))]
    return statistics.geometric_mean(known) if known else None


def mean_ratio(rows: list[Row], family: str, column: str, over: str, under: str) -> float | None:
    return _mean([row for row in rows if (row["family"], row["column"]) == (family, column)], over, under)


def _table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, cells)) for cells in zip(header, *lines, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, cells, widths)) + " |" for cells in (header, rule, *lines)
    )


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _times(value: float | None) -> str:
    return "-" if value is None else f"{value:.{2 if value < 10 else 1}f}x"


def _with_kept(measure: Callable[[str, str], float | None], over: str, under: str) -> str:
    """A ratio, and in parentheses the same with freed memory kept on both sides."""
    kept = measure(f"{over} kept", f"{under} kept")
    return _times(measure(over, under)) + (f" ({_times(kept)})" if kept else "")


def _time(row: Row, side: str, unit: float = 1e-3) -> str:
    if side in row["seconds"]:
        return _number(row["seconds"][side] / unit)
    return {WRONG: "wrong", CRASHED: "crash"}.get(row["notes"].get(side), "-")


def _speed_over(side: str, row: Row) -> str:
    return _times(ratio(row, side, "kernels"))


def _column(row: Row) -> str:
    return " ".join(COLUMNS[row["column"]])


def _means_table(rows: list[Row], title: str, sides: tuple[str, str], on_gpu: bool = False) -> str:
    every_column = on_gpu or sides[0].split()[0] not in PEERS
    columns = [column for column in columns_of(rows) if every_column or column in PEER_COLUMNS]
    lines = [
        [
            name,
            *(_with_kept(functools.partial(mean_ratio, rows, family, column), *sides) for column in columns),
        ]
        for family, name in FAMILIES.items()
        if any(row["family"] == family and ratio(row, *sides) for row in rows)
    ]
    if not any(ratio(row, *sides) for row in rows if row["column"] in columns):
        return ""
    return _table([title, *(" ".join(COLUMNS[column]) for column in columns)], lines)


def _means(rows: list[Row], on_gpu: bool) -> str:
    return "\n\n".join(filter(None, (_means_table(rows, *entry, on_gpu) for entry in RATIOS.items())))


def _fusion(rows: list[Row]) -> str:
    columns = columns_of(rows)

    def line(family: str, activation: str) -> list[str]:
        some = [row for row in rows if row["name"].endswith(f"+{activation}")]
        means = (mean_ratio(some, family, column, "kernels", "plain") for column in columns)
        return [f"{FAMILIES[family]}, {activation}", *map(_times, means)]

    header = ["Our time over the plain convolution's", *(" ".join(COLUMNS[column]) for column in columns)]
    return _table(header, [line(family, name) for family in ("dense", "depthwise") for name in ACTIVATIONS])


def _cases(rows: list[Row], explain: bool = False, other_sides: Sequence[str] = ()) -> str:
    cells: dict[str, Callable[[Row], str]] = {
        "Layer": lambda row: row["name"],
        "Column": _column,
        "Direction": lambda row: row["direction"],
        "Ours, ms": lambda row: _time(row, "kernels"),
        "PyTorch": lambda row: _time(row, "torch"),
        "Paddle": lambda row: _time(row, "paddle"),
        "Floor": lambda row: _time(row, "floor"),
        "vs PyTorch": lambda row: _with_kept(functools.partial(ratio, row), "torch", "kernels"),
        "vs Paddle": lambda row: _with_kept(functools.partial(ratio, row), "paddle", "kernels"),
        "Over floor": lambda row: _times(ratio(row, "kernels", "floor")),
    }
    for side in other_sides:
        if any(side in row["seconds"] for row in rows):
            cells[f"vs {side}"] = functools.partial(_speed_over, side)
    if explain:
        cells["Kernels"] = lambda row: row["notes"].get("kernels", "")
    return _table(list(cells), [[cell(row) for cell in cells.values()] for row in rows])


def _winograd(rows: list[Row]) -> str:
    columns = columns_of(rows)
    gains = [_times(mean_ratio(rows, "dense", column, "kernels", "winograd")) for column in columns]
    header = ["With allow_winograd", *(" ".join(COLUMNS[column]) for column in columns)]
    layers = [
        [row["name"], *(_time(row, side) for side in ("kernels", "winograd", "ncnn"))]
        + [_times(ratio(row, "ncnn", "winograd"))]
        for row in rows
        if "ncnn" in row["seconds"] and "winograd" in row["notes"].get("winograd", "")
    ]
    tables = [_table(header, [["our speed over the default's", *gains]])]
    if layers:
        tables.append(_table(["Forward, float32 NCHW", "Default, ms", "Winograd", "ncnn", "vs ncnn"], layers))
    return "\n\n".join(tables)


def _networks(rows: list[Row]) -> str:
    sides = [(column, side) for side in ("kernels", "winograd") for column in columns_of(rows)]
    sides = [(c, side) for c, side in sides if any(r["column"] == c and side in r["notes"] for r in rows)]

    def line(title: str, names: Sequence[str]) -> list[str]:
        some = [row for row in rows if row["name"] in names]
        means = {c: functools.partial(_mean, [row for row in some if row["column"] == c]) for c, _ in sides}
        return [title, *(_with_kept(means[c], "torch", side) for c, side in sides)]

    shapes = {row["name"]: list(row["shape"]) for row in rows}
    lines = [line(f"{name} {shape}", [name]) for name, shape in shapes.items()]
    lines.append(line("geometric mean", list(shapes)))
    titles = (" ".join(COLUMNS[column]) + ", Winograd" * (side == "winograd") for column, side in sides)
    return _table(["Our speed over PyTorch's", *titles], lines)


def _losses(rows: list[Row]) -> str:
    rows = [row for row in rows if row["family"] != "no_mask"]  # the peers read what they saved

    def speed(row: Row) -> float:
        return min(ratio(row, peer, "kernels") or 1 for peer in PEERS)

    lost = sorted((row for row in rows if speed(row) < 1), key=speed)
    count = f"A peer is faster in {len(lost)} of {len(rows)} cases."
    return f"{count} The worst:\n\n{_cases(lost[:8])}" if lost else count


def _contests(rows: list[Row], header: Sequence[str], unit: float, host: str = "torch") -> str:
    has_mkl = any("kernels mkl" in row["seconds"] for row in rows)
    lines = [
        [row["name"], f"{_column(row)} {list(row['shape'])}", _time(row, host, unit)]
        + [_time(row, "kernels", unit), _with_kept(functools.partial(ratio, row), host, "kernels")]
        + [_times(ratio(row, f"{host} mkl", "kernels mkl"))] * has_mkl
        for row in rows
    ]
    return _table([*header, *["With MKL at full speed"] * has_mkl], lines)


def _setup(results: dict[str, Any]) -> str:
    settings = results["settings"]
    facts = [f"Measured on {results['cpu']}", f"{settings['threads']} pinned threads"]
    facts += filter(None, results["versions"].values())
    if settings["avx2"]:
        facts.append("every side held to AVX2")
    if settings["batch"] > 1:
        facts.append(f"batch sizes times {settings['batch']}")
    return "; ".join(facts) + "."


def sections(results: dict[str, Any], explain: bool = False) -> dict[str, str]:
    found = {"setup": _setup(results)}
    on_gpu = results["settings"]["device"] == "gpu"
    for layer_set in SETS:
        if rows := rows_of(results, layer_set):
            found[f"{layer_set}-cases"] = _cases(
                rows, explain, ("winograd", "ncnn", "cudnn", "earlier", "plain", "onnx")
            )
            found[f"{layer_set}-means"] = _fusion(rows) if layer_set == "fused" else _means(rows, on_gpu)
            if layer_set == "fused" and on_gpu:
                found["fused-peer"] = _means_table(rows, *next(iter(RATIOS.items())), on_gpu)
            found[f"{layer_set}-losses"] = _losses(rows)
    if any("winograd" in row["seconds"] for row in rows_of(results, "layers")):
        found["winograd"] = _winograd(rows_of(results, "layers"))
    if rows := rows_of(results, "networks"):
        header = ["Training step", "Input", "PyTorch, ms", "Enabled, ms", "Speed"]
        found["networks"] = _contests(rows, header, 1e-3) if on_gpu else _networks(rows)
    if rows := rows_of(results, "inference"):
        found["inference"] = _contests(
            rows, ["Inference", "Input", "PyTorch, ms", "Enabled, ms", "Speed"], 1e-3
        )
    for layer_set, what, peer in (
        ("paddle-training", "Training step", "Paddle"),
        ("paddle-inference", "Inference", "Paddle"),
        ("paddle-predictor", "Predictor", "Paddle on oneDNN"),
    ):
        if rows := rows_of(results, layer_set):
            found[layer_set] = _contests(
                rows, [what, "Input", f"{peer}, ms", "Enabled, ms", "Speed"], 1e-3, "paddle"
            )
    if rows := rows_of(results, "overhead"):
        found["overhead"] = _contests(rows, ["Call", "Input", "PyTorch, µs", "Ours, µs", "Speed"], 1e-6)
    return found


def text(results: dict[str, Any], explain: bool, only_means: bool = False) -> str:
    parts = sections(results, explain)
    if only_means:
        parts = {name: part for name, part in parts.items() if not name.endswith("cases")}
    return "\n\n".join(
        part.split("\n")[0] if name.endswith("losses") else part for name, part in parts.items() if part
    )


def write_docs(results: dict[str, Any], page: Path) -> None:
    """Replace what stands between <!-- bench:NAME --> and <!-- /bench -->, for each section measured."""
    parts = sections(results)
    if rows := rows_of(results, "layers") + rows_of(results, "norms"):
        parts["headline"] = _means_table(rows, *next(iter(RATIOS.items())))

    def fill(match: re.Match[str]) -> str:
        if match[1] not in parts:
            return match[0]
        return f"<!-- bench:{match[1]} -->\n\n{re.sub(' {2,}', ' ', parts[match[1]])}\n\n<!-- /bench -->"

    page.write_text(re.sub(r"<!-- bench:(\S+) -->.*?<!-- /bench -->", fill, page.read_text(), flags=re.S))


def write_rows(results: dict[str, Any], path: Path) -> None:
    """Every case with each side's milliseconds, as CSV."""
    fields, sides = (
        ("set", "name", "column", "direction"),
        ("kernels", *PEERS, "floor", "plain", "winograd", "ncnn", "onnx", "kernels kept", "torch kept"),
    )
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*fields, *(f"{side.replace(' ', '_')}_ms" for side in sides)])
        for row in results["rows"].values():
            writer.writerow([*(row.get(field) for field in fields), *(_time(row, side) for side in sides)])
