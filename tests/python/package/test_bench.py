"""The benchmark's own logic, without the peers."""

import json
import subprocess
import sys
from pathlib import Path

import libkernels as lk
import pytest

from bench import cases, report
from bench.sides import kernels, winograd


def bench(*arguments):
    build = Path(lk.__path__[0]).parent.parent
    command = [sys.executable, "-m", "bench", "--build", build, "--budget", "0.001", *arguments]
    return subprocess.run(command, cwd=Path(cases.__file__).parent.parent, capture_output=True, text=True)


def test_one_wrong_element_fails_the_check():
    array = cases.values((8, 64, 28, 28), seed=1)
    expected = [cases.digest(array)]
    assert cases.agree([cases.digest(array * (1 + 1e-6))], expected, "float32")
    array[3, 2, 1, 0] += 1
    assert not cases.agree([cases.digest(array)], expected, "float32")


def test_means_leave_out_what_a_peer_lacks():
    seconds = [{"kernels": 1, "torch": 2}, {"kernels": 1, "torch": 8}, {"kernels": 1}]
    rows = [{"family": "pooling", "column": "f32-nchw", "seconds": entry} for entry in seconds]
    assert report.mean_ratio(rows, "pooling", "f32-nchw", "torch", "kernels") == pytest.approx(4)


def test_a_run_is_checked_before_it_is_timed(tmp_path):
    path = tmp_path / "results.json"
    one_case = ["--set=extra", "--layer=maxpool_14", "--column=bf16-nhwc", "--family=no_mask"]
    assert bench(*one_case, "--side=kernels,floor", "--json", path).returncode == 0
    results = json.loads(path.read_text())
    (row,) = results["rows"].values()
    assert row["seconds"]["kernels"] > 0 and row["seconds"]["floor"] > 0

    next(iter(results["expected"].values()))[0][0] += 100
    path.write_text(json.dumps(results))
    rerun = bench(*one_case, "--baseline", path)
    assert rerun.returncode == 1 and "wrong result" in rerun.stderr


def test_an_earlier_build_is_timed_in_the_same_run(tmp_path):
    one_case = ["--set=extra", "--layer=maxpool_14", "--column=f32-nhwc", "--direction=forward"]
    run = bench(*one_case, "--side=kernels,earlier", "--earlier", Path(lk.__path__[0]).parent.parent)
    assert run.returncode == 0 and "Our speed over the earlier build's" in run.stdout
    assert "has no Python package" in bench("--earlier", tmp_path).stderr


@pytest.mark.parametrize("module", [kernels, winograd])
def test_winograd_is_a_side_of_its_own(module):
    layer = {"op": "conv2d", "x": [1, 32, 16, 16], "filter": [32, 32, 3, 3], "attrs": {"paddings": 1}}
    side = module.Contestant("cpu", 0)
    side.bind(cases.Case("layers", layer, "f32-nchw", "forward"))
    assert ("winograd" in side.remark()) == (module is winograd)


def test_max_pooling_is_timed_with_masks_and_its_gradient_also_without():
    rows = [case for case in cases.load("layers", 1) if case.layer["name"].startswith("resnet50.maxpool")]
    assert {(case.op, case.direction, case.family) for case in rows} == {
        ("max_pool2d_with_index", "forward", "pooling"),
        ("max_pool2d_with_index", "gradient", "pooling"),
        ("pool2d", "gradient", "no_mask"),
    }
