"""An ONNX file as the subject of `--compare`. Each run is a process of `model_runner.py`."""

import dataclasses
import importlib.util
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import compare, program
from .program import Outcome, Refusal, Settings
from .summary import Part


class Model:
    kind = "model"

    def __init__(self, path: str, sizes: Sequence[str], inputs: str | None, folder: Path) -> None:
        if importlib.util.find_spec("onnxruntime") is None:
            raise Refusal("a model is compared in ONNX Runtime, which is missing: pip install onnxruntime")
        self.name, self._folder = path, folder
        self._request: dict[str, Any] = {"model": path, "sizes": sizes, "inputs": inputs}
        self._first: dict[str, Any] = {}  # the result of the first run

    def announcement(self, runs: int) -> str:
        return f"The model will be loaded {runs} times, and run for about a second each time."

    def run(self, side: str, settings: Settings | None) -> Outcome:
        """The outcome's times are those of an average call."""
        stem, log = self._folder / side, self._folder / "log"
        # The first run finds how many calls fill a second, and the others repeat those.
        request = self._request | {"calls": self._first.get("calls"), "stem": str(stem)}
        command = [*program.python(), str(Path(__file__).with_name("model_runner.py")), json.dumps(request)]
        with log.open("wb") as file:
            outcome = program.run(command, settings, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        compare.check(outcome, f"ONNX Runtime failed {compare.SIDES[side]}", log)
        result = json.loads(stem.with_suffix(".json").read_text())
        if "refusal" in result and settings is not None:
            self.run("without", None)  # which raises if the fault is not ours
            raise Refusal(f"only {compare.SIDES[side]}, {result['refusal']}", 1)
        if "refusal" in result:
            raise Refusal(result["refusal"])
        self._first = self._first or result

        seconds, times = result["call_seconds"], outcome.times
        parts = [it._replace(seconds=it.seconds / result["all_seconds"] * seconds) for it in times.parts]
        rest = max(0, seconds - sum(part.seconds for part in parts))
        parts += [Part(op, "ONNX Runtime", False, rest * it) for op, it in self._first["shares"].items()]
        parts.sort(key=lambda part: -part.seconds)
        return outcome._replace(seconds=seconds, times=dataclasses.replace(times, parts=parts))

    def details(self) -> dict[str, dict[str, Any]]:
        # Only now, since a child's peak of memory starts at ours.
        import numpy as np

        plain = dict(np.load(self._folder / "without.npz"))

        def largest_difference(side: str) -> float | None:
            largest = 0.0
            for name, ours in np.load(self._folder / f"{side}.npz").items():
                if ours.shape != plain[name].shape:
                    return None
                differs = (ours != plain[name]) & ~(np.isnan(ours) & np.isnan(plain[name]))
                gaps = np.abs(ours[differs].astype(float) - plain[name][differs].astype(float))
                if not np.isfinite(gaps).all():
                    return None
                largest = max(largest, float(gaps.max(initial=0)))
            return largest

        magnitudes = [np.abs(it[np.isfinite(it)].astype(float)).max(initial=0) for it in plain.values()]
        whole = {"inputs": self._first["inputs"], "largest_output": float(max(magnitudes, default=0))}
        return {"": whole} | {
            it: {"largest_difference": largest_difference(it)} for it in ("with", "winograd")
        }
