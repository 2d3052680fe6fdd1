"""The ways to write a built-in ATen kernel. Each gets all the schema's arguments by position, defaults filled in.

`pointwise.py`, `reducing.py` and `checked.py` build on `@kernel`, and bring the shape rules of their kinds of ops.
Write the functional op only: its in-place and out= forms are derived from it unless they have a rule of their own.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Aten = Any  # a session's `ops.aten`


class Rule(NamedTuple):
    style: Literal["arrays", "composite", "primitive"]
    function: Callable[..., Any]
    meta: Callable[..., Any] | None = None
    everywhere: bool = False
    decomposition: Callable[..., Any] | None = None
    on_floats: np.ufunc | None = None
    elementwise: bool = False


_RULES: dict[str, Rule] = {}

# Searched first, so that a short script loads little else.
_COMMONEST = ("creation", "memory", "arithmetic", "views", "reductions", "elementary", "reshaping", "products")
_unloaded: list[str] | None = None


def kernel(
    *names: str, meta: Callable[..., Any] | None, on_floats: np.ufunc | None = None, elementwise: bool = False
) -> Callable[[Function], Function]:
    """A CPU kernel on numpy arrays. ScalarTypes are numpy's dtypes.

    `meta` takes the same arguments, whose arrays have no data, and returns `blank` arrays of the results' shapes and
    dtypes. It is None only where those depend on the data. `on_floats` is the numpy function that the kernel amounts to
    on float32 and float64 when its other arguments are at their defaults; calling it directly saves two frames.
    An `elementwise` result keeps its operands' order in memory, as do those of all ops that PyTorch tags `pointwise`.
    """
    return _adding(names, lambda function: Rule("arrays", function, meta, on_floats=on_floats, elementwise=elementwise))


def composite(*names: str) -> Callable[[Function], Function]:
    """A kernel `(aten, *arguments)` on Tensors that calls other ops. It takes the composite key that PyTorch's has."""
    return _adding(names, lambda function: Rule("composite", function))


def primitive(*names: str, everywhere: bool = True) -> Callable[[Function], Function]:
    """A kernel `(runtime, *arguments)` on Tensors that calls no op, and serves Meta too: a view, an allocation."""
    return _adding(names, lambda function: Rule("primitive", function, everywhere=everywhere))


def decomposition(*names: str) -> Callable[[Function], Function]:
    """A composite for other devices, where PyTorch has one besides its CPU kernel. Write it after the `@kernel`."""

    def add(function: Function) -> Function:
        for name in names:
            _RULES[f"aten::{name}"] = _RULES[f"aten::{name}"]._replace(decomposition=function)
        return function

    return add


def _adding(names: tuple[str, ...], make: Callable[[Callable[..., Any]], Rule]) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        for name in names:
            if f"aten::{name}" in _RULES:
                raise AssertionError(f"aten::{name} has two rules")
            _RULES[f"aten::{name}"] = make(function)
        return function

    return add


def find_rule(op: str) -> Rule | None:
    while op not in _RULES and _load_another_module():
        pass
    return _RULES.get(op)


def all_rules() -> dict[str, Rule]:
    while _load_another_module():
        pass
    return _RULES


def _load_another_module() -> bool:
    global _unloaded
    if _unloaded is None:
        files = os.listdir(os.path.join(os.path.dirname(__file__), "kernels"))
        found = {file.removesuffix(".py") for file in files if file.endswith(".py") and not file.startswith("_")}
        _unloaded = [*_COMMONEST, *sorted(found.difference(_COMMONEST))]
    if not _unloaded:
        return False
    name = _unloaded[0]
    importlib.import_module(f"opshell.engines.embedded.aten.kernels.{name}")
    _unloaded = [other for other in _unloaded if other != name]
    return True
