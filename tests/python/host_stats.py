import contextlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import libkernels as lk


@contextlib.contextmanager
def counting(adapter):
    """Yields stats that hold the calls of the block once it ends."""
    before, during = adapter.stats(), lk.Stats(Counter(), Counter())
    yield during
    for counter, earlier, now in zip(during, before, adapter.stats(), strict=True):
        counter.update(Counter(now) - Counter(earlier))
    during.backends.update(Counter(adapter.stats().backends) - Counter(before.backends))


def exceptions_thrown(setup, code):
    """Runs both in a new process, and counts the C++ exceptions that the second throws."""
    counter = Path(lk.__path__[0]).parent / "libthrow_counter.so"
    program = f"""
import ctypes, libkernels as lk
thrown = ctypes.CDLL({str(counter)!r}).kernels_test_thrown
try:
    lk.schema("no such op")
except lk.Error:
    assert thrown() > 0
else:
    raise AssertionError
{setup}
before = thrown()
{code}
print(thrown() - before)"""
    environment = os.environ | {"LD_PRELOAD": str(counter)}
    return int(subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=300))


def refusals(stats):
    """The calls that were handed back for another reason than that we would gain nothing."""
    no_gain = ("too small to gain", "no faster than PyTorch's")
    return Counter({key: calls for key, calls in stats.declined.items() if key[1] not in no_gain})
