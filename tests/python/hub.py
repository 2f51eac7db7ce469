import contextlib

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError


@contextlib.contextmanager
def skipping_if_offline():
    """Skips the test if the hub is out of reach and the file is not cached. Any other error fails it."""
    try:
        yield
    except OSError as error:
        cause = error
        while cause is not None and not isinstance(cause, LocalEntryNotFoundError):
            cause = cause.__cause__
        if cause is None:
            raise
        pytest.skip(f"the model hub cannot be reached: {cause}")
