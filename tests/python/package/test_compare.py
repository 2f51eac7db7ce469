"""The launcher and its --compare, on programs that need no framework."""

import json
import os
import signal
import subprocess
import sys

import pytest


@pytest.fixture
def launch(tmp_path):
    def run(*words, **keywords):
        command = [sys.executable, "-m", "libkernels", *words]
        keywords = {"input": ""} | keywords
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, **keywords)

    return run


def test_a_command_on_the_path_gets_its_arguments_and_gives_its_status(launch, tmp_path):
    (tmp_path / "my tools").mkdir()
    (tool := tmp_path / "my tools/tool").write_text('#!/bin/sh\nprintf "[%s]" "$@"\nexit 7')
    tool.chmod(0o755)
    path = f"{tool.parent}:{os.environ['PATH']}"
    result = launch("tool", "a b", "--json", env=os.environ | {"PATH": path})
    assert (result.returncode, result.stdout) == (7, "[a b][--json]") and "exit status 7" in result.stderr


def test_a_program_that_a_signal_ends(launch):
    result = launch("-c", "import os; os.kill(os.getpid(), 15)")
    assert result.returncode == -signal.SIGTERM and "signal 15" in result.stderr


def test_a_signal_for_the_launcher_reaches_the_program():
    code = "import signal, sys; signal.signal(15, lambda *_: sys.exit(9)); print(flush=True); signal.pause()"
    with subprocess.Popen(
        [sys.executable, "-m", "libkernels", "-c", code], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(timeout=30) == 9


def test_a_path_with_spaces_that_is_not_quoted(launch, tmp_path):
    (tmp_path / "my train.py").write_text("print(5)")
    result = launch("my", "train.py")
    assert result.returncode == 2 and "to run 'my train.py', put it in quotes" in result.stderr
    assert launch("my train.py").stdout == "5\n"


def test_the_users_own_sitecustomize_still_runs(launch, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import os; os.environ['SEEN'] = str(os.getpid())")
    path = f"{tmp_path / 'site'}:{os.environ.get('PYTHONPATH', '')}"
    code = "import os; print(os.environ['SEEN'] == str(os.getpid()))"
    assert launch("-c", code, env=os.environ | {"PYTHONPATH": path}).stdout == "True\n"


def test_each_run_gets_the_input_and_is_announced(launch, tmp_path):
    code = "open('runs', 'a').write(input())"
    result = launch("--compare", "--rounds", "2", "--json", "-c", code, input="x\n")
    assert (tmp_path / "runs").read_text() == "x" * 7
    assert "will run 7 times" in result.stderr.splitlines()[0] and "[7/7]" in result.stderr
    data = json.loads(result.stdout)
    assert [len(side["seconds"]) for side in data["sides"].values()] == [2, 2, 2]
    assert data["sides"]["with"]["peak_bytes"] > 1e6 and "gains nothing" in data["verdict"]


def test_a_comparison_stops_at_a_program_that_fails(launch):
    result = launch("--compare", "-c", "import sys; print('no data', file=sys.stderr); sys.exit(4)")
    assert (result.returncode, result.stdout) == (4, "")
    assert "exit status 4" in result.stderr and "no data" in result.stderr and "[2/" not in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--json", "-c", "pass"], "--json needs --compare"),
        (["--compare", "--rounds", "0", "-c", "pass"], "at least 1"),
        (["model.onnx"], "--compare times it"),
        (["--compare", "other.onnx"], "there is no file 'other.onnx'"),
    ],
)
def test_mistakes_are_named(launch, tmp_path, words, message):
    (tmp_path / "model.onnx").touch()
    result = launch(*words)
    assert result.returncode == 2 and message in result.stderr
