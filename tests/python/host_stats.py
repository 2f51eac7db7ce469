import contextlib
from collections import Counter

import libkernels as lk


@contextlib.contextmanager
def counting(adapter):
    """Yields stats that hold the calls of the block once it ends."""
    before, during = adapter.stats(), lk.Stats(Counter(), Counter())
    yield during
    for counter, earlier, now in zip(during, before, adapter.stats(), strict=True):
        counter.update(Counter(now) - Counter(earlier))
