import os
import signal

import pytest

# A background job inherits "ignore Ctrl-C", and would pass that on to the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def torch():
    """The installed PyTorch, as the reference. Its tests skip without it, but never in CI."""
    if os.environ.get("CI"):
        import torch

        return torch
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def numpy_device(torch):
    if not hasattr(torch._C, "_acc"):
        pytest.skip("this PyTorch cannot have a device written in Python")


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """Keep history and crash journals out of the developer's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / os.urandom(6).hex()))
