import pytest
from support.real_hops import choose_hook


@pytest.fixture(params=["native", "python"])
def hook(request, torch, monkeypatch):
    """A test that has this runs on both hooks."""
    return choose_hook(request.param, monkeypatch)


@pytest.fixture
def native_hook(torch, monkeypatch):
    choose_hook("native", monkeypatch)
