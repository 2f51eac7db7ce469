from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def plugin_path():
    """Defines `scale`, its gradient and `meet`; see package/scale_plugin.cpp."""
    import libkernels as lk

    return Path(lk.__path__[0]).parent / "libkernels_python_test.so"
