"""Fake tensors and the compiler's settings. Importing this module takes seconds."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from opshell.engines.pytorch.private.lookup import need, torch

importlib.import_module("torch._dynamo")
_shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")

has_fake_kernel = need("_library.utils.has_fake_kernel", feature="checking fake kernels")
_FakeTensorMode = need("_subclasses.fake_tensor.FakeTensorMode", feature="checking fake kernels")
_python_dispatcher = need("_dispatch.python.enable_python_dispatcher", feature="checking fake kernels")
_patch_dynamo = need("_dynamo.config.patch", feature="checking compiled calls")
_LARGEST_SIZE = 2**62
# What the first compilation and the first opcheck import.
_LATE_MODULES = ("torch._dynamo.backends.debugging", "torch.export._trace", "torch._inductor.compile_fx")


def load_late_modules() -> None:
    for name in _LATE_MODULES:
        importlib.import_module(name)


def fake_mode() -> Any:
    """Sizes that happen to be equal get different symbols in it, so that freezing one leaves the others free."""
    return _FakeTensorMode(shape_env=_shapes.ShapeEnv(duck_shape=False))


@contextlib.contextmanager
def faking(mode: Any) -> Iterator[None]:
    with mode, _python_dispatcher():
        yield


def capturing_data_dependence() -> Any:
    return _patch_dynamo(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)


def is_constant(size: int | torch.SymInt) -> bool:
    return isinstance(size, int) or bool(size.node.expr.is_number)


def size_or_range(size: int | torch.SymInt) -> int | range:
    """The value that a size has in this call, or the values that it may have if it depends on data."""
    if isinstance(size, int):
        return size
    if size.node.has_hint():
        return int(size.node.hint)
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return range(int(max(bounds.lower, 0)), int(min(bounds.upper, _LARGEST_SIZE)) + 1)


def storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
