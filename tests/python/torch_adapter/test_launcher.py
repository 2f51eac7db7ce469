"""python -m libkernels."""

import re
import socket
import subprocess
import sys
import urllib.request

import pytest

POOL = "import torch\ntorch.nn.functional.avg_pool2d(torch.ones(1, 2, 2), 2)\n"


@pytest.fixture
def launch(tmp_path):
    def run(source, *arguments):
        (tmp_path / "my scripts").mkdir()
        (tmp_path / "my scripts/sibling.py").write_text("VALUE = 5")
        (tmp_path / "my scripts/train.py").write_text(source)
        (tmp_path / "as_module.py").write_text(source)
        command = [sys.executable, "-m", "libkernels", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_a_script_sees_what_python_would_show_it(launch):
    source = POOL + "import sibling, sys\nprint(__name__, sibling.VALUE, sys.argv)\nsys.exit(3)"
    arguments = ["my scripts/train.py", "--help", "--", "--cuda", "a b"]
    result = launch(source, "--allow-winograd", *arguments)
    assert (result.returncode, result.stdout) == (3, f"__main__ 5 {arguments}\n")
    assert re.search(r"^avg_pool2d .* ms .*% .* libkernels$", result.stderr, re.MULTILINE)


def test_a_module_that_fails_still_gets_its_stats(launch):
    source = f"import libkernels.torch\n{POOL}raise KeyError('mine')"
    result = launch(source, "-m", "as_module", "-m")
    assert result.returncode == 1 and "KeyError: 'mine'" in result.stderr and "avg_pool2d" in result.stderr


def test_a_spawned_process_is_enabled_too(launch):
    source = f"""{POOL}
import libkernels as lk, multiprocessing

def work():
    torch.nn.functional.max_pool2d(torch.ones(1, 2, 2), 2)
    print(lk.torch.stats().ran["max_pool2d_with_indices"])

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
"""
    assert launch(source, "my scripts/train.py").stdout == "1\n"


@pytest.mark.parametrize(
    "words",
    [
        ["-c", POOL],
        ["-c", "import subprocess, sys; subprocess.run([sys.executable, 'as_module.py'])"],
        ["-c", "import torch, os\nif os.fork() == 0: import as_module\nelse: os.wait()"],
        ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "as_module.py"],
    ],
    ids=["-c", "subprocess", "fork", "torchrun"],
)
def test_the_summary_has_the_time_of_every_process(launch, words):
    result = launch(POOL, *words)
    assert result.returncode == 0 and "our kernels ran" in result.stderr and "avg_pool2d" in result.stderr


def test_gunicorns_workers_are_enabled(tmp_path):
    (tmp_path / "app.py").write_text(f"""
def app(environment, start_response):
    exec({POOL!r})
    start_response("200 OK", [])
    return [b"done"]""")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "libkernels",
            "gunicorn",
            f"--bind=fd://{listener.fileno()}",
            "app:app",
        ]
        options = {"cwd": tmp_path, "pass_fds": [listener.fileno()], "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as server:
            try:
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                assert (
                    opener.open(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60).read() == b"done"
                )
            finally:
                server.terminate()
            assert "avg_pool2d" in server.communicate(timeout=60)[1]


@pytest.mark.parametrize(
    ("layers", "advice"),
    [
        ("nn.Conv2d(64, 64, 3, padding=1)", ["--allow-winograd"]),
        ("nn.Conv2d(64, 64, 1, groups=64), nn.BatchNorm2d(64), nn.SiLU()", ["torch.compile"]),
        ("nn.Conv2d(64, 64, 1)", []),
    ],
)
def test_the_summary_says_what_would_gain_more(launch, layers, advice):
    source = f"""import torch
from torch import nn
model, x = nn.Sequential({layers}), torch.randn(4, 64, 96, 96)
for _ in range(60):
    model(x)"""
    assert re.findall(r"estimate, (\S+) would", launch(source, "as_module.py").stderr) == advice


def test_no_framework_is_imported_unasked(launch):
    result = launch("import sys\nprint('torch' in sys.modules)", "my scripts/train.py")
    assert result.stdout == "False\n" and "did not import torch" in result.stderr


def test_a_missing_script_is_named(launch):
    result = launch("", "trian.py")
    assert result.returncode == 2 and "there is no file 'trian.py'" in result.stderr


PROGRAMS = {
    "what it sees": """
import os, sys
os.chdir("/")
print(__file__, sys.argv, sys.path[0], sorted(globals()), __spec__ and __spec__.name, __package__)
print(type(__loader__).__name__, sys.modules["__main__"].__dict__ is globals())
""",
    "jobs that are pending at its end": """
import os
from concurrent.futures import ProcessPoolExecutor

def work(i):
    os.write(1, b"done ")

if __name__ == "__main__":
    pool = ProcessPoolExecutor(2)
    for i in range(6):
        pool.submit(work, i)
""",
    "its own class after its end": """
import atexit, pickle, threading

class Mine:
    pass

def save():
    print(type(pickle.loads(pickle.dumps(Mine()))))

atexit.register(save)
threading.Thread(target=lambda: (threading.main_thread().join(), save())).start()
""",
    "an exception": "def fail():\n    raise KeyError('mine')\nfail()",
    "a syntax error": "def (",
    "an interrupt": "raise KeyboardInterrupt",
    "a module of its own named as a framework": """
import pathlib, sys
pathlib.Path(sys.path[0], "paddle.py").write_text("VALUE = 7")
import importlib
importlib.invalidate_caches()
import paddle
print(paddle.VALUE)
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("command", [["folder/main.py"], ["-m", "folder.main"], ["folder"]], ids=" ".join)
def test_a_program_runs_as_under_python(name, command, tmp_path):
    (tmp_path / "folder").mkdir()
    for file in ("main.py", "__main__.py"):
        (tmp_path / "folder" / file).write_text(PROGRAMS[name])

    def outcome(*launcher):
        line = [sys.executable, *launcher, *command, "an argument"]
        result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return result.returncode, result.stdout, result.stderr.partition("libkernels: the program did not")[0]

    assert outcome("-m", "libkernels") == outcome()


FAULTS = """
import resource, torch
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(b"x") * (64 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
print(min(faults() for _ in range(4)) < 16)
"""


@pytest.mark.parametrize(("flags", "is_kept"), [([], True), (["--no-keep-memory"], False)])
def test_freed_memory_is_kept_unless_the_user_says_no(launch, flags, is_kept):
    assert launch(FAULTS, *flags, "as_module.py").stdout == f"{is_kept}\n"
