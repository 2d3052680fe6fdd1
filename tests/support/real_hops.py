"""Tracing the real dispatcher from a test."""

import os
import shutil

import pytest

from opshell.engines.recorder import Recorder


def can_compile():
    return bool(os.environ.get("CI") or shutil.which(os.environ.get("CXX", "c++").split()[0]))


def choose_hook(name, monkeypatch):
    if name == "native" and not can_compile():
        pytest.skip("the native hook needs a C++ compiler")
    monkeypatch.setenv("OPSHELL_HOOK", name)
    return name


def traced(call, **settings):
    """The call's result and its trace."""
    from opshell.engines.pytorch.tracing import tracing

    recorder = Recorder(**{"hook": os.environ.get("OPSHELL_HOOK"), **settings})
    with tracing(recorder):
        result = call()
    return result, recorder.finish()


def walk(hops):
    for hop in hops:
        yield hop
        yield from walk(hop.children)


def keys_taken(trace, op):
    return [hop.site.key for hop in walk(trace.hops) if hop.site.op == op]


def outermost(trace):
    return [hop.site.op for hop in trace.hops]
