from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def plugin_path():
    """Defines `scale`, its gradient and `meet`; see package/scale_plugin.cpp."""
    import libkernels as lk

    return Path(lk.__path__[0]).parent / "libkernels_python_test.so"


@pytest.fixture(scope="session", autouse=True)
def own_inductor_cache(tmp_path_factory):
    """torch.compile reuses code cached for another vector width, and then gives wrong results."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield
