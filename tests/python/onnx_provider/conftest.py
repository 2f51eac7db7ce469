import os

import libkernels as lk
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True, scope="session")
def provider_is_built():
    try:
        lk.onnxruntime.library_path()
    except lk.Error as error:
        pytest.skip(str(error))
