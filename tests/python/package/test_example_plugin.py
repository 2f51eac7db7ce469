"""examples/plugin_op, in a process of its own: a plugin stays loaded."""

import subprocess
import sys
from pathlib import Path

import libkernels as lk

PROGRAM = """
import sys
import libkernels as lk
import numpy as np

lk.load_plugin(sys.argv[1])
x = np.array([[0.0, 2.0, 5.0, 3.0]])
assert lk.swiglu(x, beta=0).tolist() == [[0, 3]]
assert lk.swiglu_grad(x, np.ones((1, 2)), beta=0).tolist() == [[2.5, 1.5, 0, 1]]
"""


def test_swiglu_and_its_gradient_become_functions():
    plugin = Path(lk.__path__[0]).parents[1] / "examples/plugin_op/libkernels_swiglu.so"
    subprocess.run([sys.executable, "-c", PROGRAM, plugin], check=True)
