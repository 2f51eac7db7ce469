"""One chart: our speed over PyTorch's, by family and column."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from . import report
from .cases import COLUMNS, FAMILIES

COLOURS = ("#0072b2", "#e69f00")


def draw(results: dict[str, Any], path: Path) -> None:
    rows = report.rows_of(results, "layers") + report.rows_of(results, "norms") or report.rows_of(
        results, "extra"
    )
    columns = [column for column in report.columns_of(rows) if column in report.PEER_COLUMNS]
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    axes = figure.subplots()
    width = 0.84 / max(1, len(columns))
    for index, column in enumerate(columns):
        for place, family in enumerate(FAMILIES):
            mean = report.mean_ratio(rows, family, column, "torch", "kernels")
            if mean is None:
                continue
            x = place + (index - (len(columns) - 1) / 2) * width
            label = " ".join(COLUMNS[column])
            axes.bar(x, mean - 1, width * 0.92, bottom=1, color=COLOURS[index], label=label)
            axes.annotate(
                f"{mean:.1f}", (x, max(mean, 1)), (0, 2), textcoords="offset points", ha="center", size=9
            )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.yaxis.set_minor_formatter("")
    axes.set_xticks(range(len(FAMILIES)), list(FAMILIES.values()))
    axes.set_title("Speed over PyTorch's: geometric mean of the layers, forward and gradient", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    legend = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "libkernels"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
