"""Time libkernels against its peers and the machine's floor. Lists are separated by commas."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy starts a pool that would spin beside the timed one

from . import cases, layers, networks, report  # noqa: E402
from .worker import VARIANTS, Worker  # noqa: E402

ROOT = Path(__file__).resolve().parent.parent
SIDES = ("kernels", "winograd", "earlier", "plain", "torch", "paddle", "ncnn", "onnx", "cudnn", "floor")
SETS = (*cases.SETS, *networks.SETS)


def list_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = text.lower().replace(",", " ").split()
        if not words or set(words) - set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
        return words

    return parse


def positive(kind: type) -> Callable[[str], Any]:
    def positive_number(text: str) -> Any:
        if not kind(text) > 0:
            raise ValueError
        return kind(text)

    return positive_number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)

    def add_list(name: str, choices: Iterable[str], default: Sequence[str] | None, note: str = "") -> None:
        parser.add_argument(name, type=list_of(choices), default=default, help=", ".join(choices) + note)

    add_list("--set", SETS, None, " (default: all but extra; with --docs, all)")
    parser.add_argument("--layer", help="layers or networks whose name holds one of these words")
    add_list("--family", cases.FAMILIES, None)
    add_list("--column", cases.COLUMNS, None, " (the last by default only in the extra set)")
    add_list("--direction", cases.DIRECTIONS, None)
    add_list("--side", SIDES, None, " (default: all that can run)")
    add_list(
        "--variant", (*VARIANTS, "none"), None, " (default: all on the CPU), beside the default settings"
    )
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=positive(int), default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=positive(int), default=1, help="multiplies every batch size")
    parser.add_argument("--budget", type=positive(float), default=0.06, help="seconds per case and side")
    parser.add_argument("--avx2", action="store_true", help="hold every side to AVX2")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="the CMake build tree")
    parser.add_argument("--earlier", type=Path, help="also time this build tree of an earlier commit")
    parser.add_argument("--json", type=Path, help="write the results here, after every case")
    parser.add_argument("--resume", action="store_true", help="keep what --json holds, and measure the rest")
    parser.add_argument("--baseline", type=Path, help="time only libkernels; take the others from this JSON")
    parser.add_argument("--report", type=Path, help="measure nothing, and report this JSON")
    parser.add_argument("--explain", action="store_true", help="show which of our kernels ran")
    parser.add_argument("--means", action="store_true", help="print the means, and not every case")
    parser.add_argument("--chart", type=Path, help="draw the chart into this .svg or .png file")
    parser.add_argument("--docs", action="store_true", help="rewrite the published tables, chart and data")
    arguments = parser.parse_args()
    if arguments.resume and not arguments.json:
        parser.error("--resume needs --json")
    if arguments.docs and arguments.baseline:
        parser.error("published figures come from one run, so --docs takes no --baseline")
    if arguments.earlier and not (arguments.earlier / "python/libkernels/__init__.py").exists():
        parser.error(f"{arguments.earlier} has no Python package: run `make python` in its checkout")
    arguments.set = arguments.set or [name for name in SETS if name != "extra" or arguments.docs]
    arguments.variant = arguments.variant or list(VARIANTS) * (arguments.device == "cpu")
    if not arguments.side:
        absent = dict.fromkeys(("paddle", "ncnn", "onnx"), arguments.device != "cpu") | {
            "earlier": not arguments.earlier,
            "cudnn": arguments.device != "gpu",
        }
        arguments.side = ["kernels"] if arguments.baseline else [s for s in SIDES if not absent.get(s)]
    if "earlier" in arguments.side and not arguments.earlier:
        parser.error("the side `earlier` needs --earlier")
    return arguments


def set_environment(arguments: argparse.Namespace) -> None:
    """What every side's process inherits."""
    sys.path.insert(0, str(arguments.build.resolve() / "python"))
    os.environ |= {
        "OMP_PROC_BIND": "true",
        "OMP_NUM_THREADS": str(arguments.threads),
    }
    if arguments.earlier:
        os.environ["KERNELS_BENCH_EARLIER"] = str(arguments.earlier.resolve() / "python")
    if arguments.avx2:
        limits = ("KERNELS_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS")
        os.environ |= dict.fromkeys(limits, "AVX2") | {"ATEN_CPU_CAPABILITY": "avx2"}


def select(arguments: argparse.Namespace) -> list[Any]:
    """The cases, networks and tiny calls that pass the filters."""

    def named(name: str) -> bool:
        return not arguments.layer or any(word in name for word in arguments.layer.lower().split(","))

    def passes(case: cases.Case) -> bool:
        usual = [column for column in cases.COLUMNS if column != "f16-nhwc" or case.layer_set == "extra"]
        return (
            named(case.layer["name"])
            and case.family in (arguments.family or cases.FAMILIES)
            and case.column in (arguments.column or usual)
            and case.direction in (arguments.direction or cases.DIRECTIONS)
        )

    chosen: list[Any] = []
    for layer_set in cases.SETS:
        if layer_set in arguments.set:
            chosen += filter(passes, cases.load(layer_set, arguments.batch))
    # These compare the two libraries within one process, and have no family or direction.
    if not (arguments.family or arguments.direction):
        chosen += [
            contest
            for contest in networks.contests(arguments.batch)
            if contest.layer_set in arguments.set
            and {"kernels", contest.host} <= set(arguments.side)
            and (contest.host == "torch" or arguments.device == "cpu")
            and named(contest.name)
            and contest.column in (arguments.column or cases.COLUMNS)
        ]
    return chosen


def timed_sides(arguments: argparse.Namespace) -> list[str]:
    """Those of a layer, with their variants."""
    varied = {"kept": ("kernels", "torch", "paddle"), "mkl": ("paddle",)}
    pairs = [(side, variant) for variant in arguments.variant for side in varied.get(variant, ())]
    return arguments.side + [f"{side} {variant}" for side, variant in pairs if side in arguments.side]


def progress(items: list[Any]) -> Iterable[Any]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, unit="case", leave=False)


def run(arguments: argparse.Namespace, workers: dict[str, Worker]) -> dict[str, Any]:
    set_environment(arguments)
    chosen = select(arguments)
    if not chosen:
        sys.exit("No case passes these filters.")
    settings = {name: getattr(arguments, name) for name in ("device", "threads", "batch", "avx2")}
    results: dict[str, Any] = {"settings": settings, "cpu": report.cpu_name(), "versions": {}}
    results |= {"rows": {}, "expected": {}}
    if arguments.resume and arguments.json.exists():
        results = json.loads(arguments.json.read_text())
        if results["settings"] != settings:
            sys.exit(f"{arguments.json} was measured with other settings: {results['settings']}")
    baseline = json.loads(arguments.baseline.read_text()) if arguments.baseline else results
    if baseline["settings"] != settings:
        print(f"The baseline was measured with other settings: {baseline['settings']}", file=sys.stderr)
    results["versions"] = baseline["versions"] | results["versions"]
    results["expected"] = baseline["expected"] | results["expected"]
    for name in arguments.side:
        results["versions"][name] = workers[name].ask("version")

    for case in progress(chosen):
        key = f"{case.problem} {case.column}"
        if isinstance(case, networks.Contest):
            if key not in results["rows"]:
                setup = arguments.device, arguments.threads, arguments.side
                results["rows"][key] = networks.measure(case, workers, *setup, arguments.variant)
        elif missing := [
            s for s in timed_sides(arguments) if s not in results["rows"].get(key, {}).get("notes", {})
        ]:
            if case.problem not in results["expected"]:
                results["expected"][case.problem] = layers.expected_digests(case, workers, "torch" in missing)
            timed = {name: workers[name] for name in missing}
            fresh = layers.measure(case, timed, results["expected"][case.problem], arguments.budget)
            row = {"set": case.layer_set, "name": case.layer["name"], "family": case.family}
            row |= {"column": case.column, "direction": case.direction}
            earlier = results["rows"].get(key) or baseline["rows"].get(key, {})
            for field, measured in fresh.items():
                row[field] = {s: v for s, v in earlier.get(field, {}).items() if s not in missing} | measured
            results["rows"][key] = row
        else:
            continue
        if arguments.json:
            partial = arguments.json.with_name(arguments.json.name + ".part")
            partial.write_text(json.dumps(results))
            partial.replace(arguments.json)
    return results


def main() -> int:
    arguments = parse_arguments()
    names = [*SIDES, "reference", *(f"{side} {variant}" for side in SIDES for variant in VARIANTS)]
    workers = {name: Worker(name, arguments.device, arguments.threads) for name in names}
    try:
        results = json.loads(arguments.report.read_text()) if arguments.report else run(arguments, workers)
    finally:
        for worker in workers.values():
            worker.close()
    print(report.text(results, arguments.explain, arguments.means))
    if arguments.docs:
        report.write_docs(results, ROOT / "docs/use/performance.md")
        report.write_docs(results, ROOT / "README.md")
        report.write_rows(results, ROOT / "docs/use/performance.csv")
    if chart_path := arguments.chart or (arguments.docs and ROOT / "docs/use/performance.svg"):
        from . import chart

        chart.draw(results, chart_path)
    failures = [
        f"{key}: {row['notes']['kernels']}"
        for key, row in results["rows"].items()
        if "kernels" in row["notes"] and "kernels" not in row["seconds"]
    ]
    if failures:
        print("libkernels failed:", *failures, sep="\n  ", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
