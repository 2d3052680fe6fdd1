"""Marking the memory that a kernel allocates, to see what it leaves unwritten and where it writes past the end."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from opshell.core.kernel_source import KernelSource
from opshell.engines.protocol import CPU, Kernel
from opshell.engines.stored_calls import GAP
from opshell.engines.tensor_access import TensorAccess
from opshell.tools.check.subject import Subject, Target

GUARD_BYTES = 2048  # after each tensor, in the same storage
_FACTORIES = ("aten::empty.memory_format", "aten::empty_strided")
_SOURCE = KernelSource("builtin", label="marks new memory")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6

# Gets the results by label. Says for each tensor that the kernel allocated and overran, where it wrote.
Overruns = Callable[[dict[str, Any]], dict[str, str]]


class Marks(NamedTuple):
    byte: int  # fills new memory
    padding: float = GAP  # lies around the arguments


NAN_MARKS = Marks(0xFF, float("nan"))  # NaN in every floating point type, so it survives a multiplication by zero
OTHER_MARKS = Marks(0x5C, 1)


@contextlib.contextmanager
def marked_allocations(
    subject: Subject, access: TensorAccess, target: Target, marks: Marks | None
) -> Iterator[Overruns]:
    made: list[tuple[Any, Any, int]] = []  # each tensor, its shape, and where its guard zone starts

    def factory(meta: Any, device: str, /, *args: Any, **kwargs: Any) -> Any:
        assert marks is not None
        template = meta(*args, **(kwargs | {"device": "meta", "pin_memory": None}))
        spec = access.spec(template)
        size = spec.span * template.element_size()
        memory = np.full(size + GUARD_BYTES * bool(size), marks.byte, np.uint8)
        (tensor,) = access.views(memory, [spec], device)
        made.append((tensor, spec.shape, size))
        return tensor

    def overruns(results: dict[str, Any]) -> dict[str, str]:
        labels = {access.address(tensor): label for label, tensor in results.items()} if made else {}
        return {
            labels.get(access.address(tensor), "a tensor that it allocated"): "past the end of"
            for tensor, shape, size in made
            if marks
            and size
            and tuple(tensor.shape) == shape
            and access.memory(tensor)[size:].strip(bytes([marks.byte]))
        }

    with contextlib.ExitStack() as undo:
        if marks is not None and subject.op not in _FACTORIES:
            engine = subject.engine
            for backend in {CPU, target.backend}:
                for op in _FACTORIES if access.is_in_host_memory(backend.name) else ():
                    kernel = Kernel(partial(factory, engine.handle(op), backend.name), "tensors", _SOURCE)
                    undo.callback(engine.impl(op, backend.key, kernel))
            undo.enter_context(_marked_arrays(marks.byte))
        yield overruns


@contextlib.contextmanager
def _marked_arrays(byte: int) -> Iterator[None]:
    """glibc can mark all that `malloc` hands out. numpy keeps small blocks of its own, so its `empty` is replaced."""

    def marking(allocate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        array = allocate(*args, **kwargs)
        if type(array) is np.ndarray and not array.dtype.hasobject:
            ctypes.memset(array.ctypes.data, byte, array.nbytes)
        return array

    originals = {name: getattr(np, name) for name in ("empty", "empty_like")}
    vars(np).update({name: partial(marking, original) for name, original in originals.items()})
    _mallopt()(_M_PERTURB, 0x100 | byte ^ 0xFF)
    try:
        yield
    finally:
        _mallopt()(_M_PERTURB, 0)
        vars(np).update(originals)


def keep_freed_memory() -> None:
    """Otherwise glibc asks the system anew for each large tensor, which takes longer than most kernels do."""
    _mallopt()(_M_MMAP_THRESHOLD, 16 << 20)
    _mallopt()(_M_TRIM_THRESHOLD, 64 << 20)


@cache
def _mallopt() -> Callable[[int, int], object]:
    try:
        return ctypes.CDLL("libc.so.6").mallopt
    except OSError:
        return lambda option, value: None
