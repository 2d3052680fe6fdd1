"""Fake tensors and the compiler's settings. They take seconds to import, so each function imports its own."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any

from opshell.engines.pytorch.private.lookup import need, torch

has_fake_kernel = need("_library.utils.has_fake_kernel", feature="checking fake kernels")
_LARGEST_SIZE = 2**62
# The compiler, and what the first compilation and the first export import.
_MODULES = ("torch._dynamo.backends.debugging", "torch.export._trace", "torch._inductor.compile_fx")


def load(compiling: bool) -> None:
    for name in _MODULES if compiling else ("torch._dynamo",):
        importlib.import_module(name)


def fake_mode(symbolic: bool) -> Any:
    """A mode remembers what is assumed about its symbols, so each symbolic call needs a new one."""
    return _new_fake_mode() if symbolic else _static_fake_mode()


def _new_fake_mode() -> Any:
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    # Sizes that happen to be equal get different symbols, so that freezing one leaves the others free.
    return FakeTensorMode(shape_env=ShapeEnv(duck_shape=False))


_static_fake_mode = functools.cache(_new_fake_mode)


@contextlib.contextmanager
def faking(mode: Any) -> Iterator[None]:
    from torch._dispatch.python import enable_python_dispatcher

    with mode, enable_python_dispatcher():
        yield


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Sizes and numbers may depend on the data, and a backward may run more than once."""
    from torch._dynamo import config as dynamo
    from torch._functorch import config as functorch

    capturing = dynamo.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
    with capturing, functorch.patch(donated_buffer=False):
        yield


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
