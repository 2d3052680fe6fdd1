"""`x[index]` and `x[index] = value`, as the ATen calls that PyTorch makes of them."""

from __future__ import annotations

import numbers
import sys
from typing import TYPE_CHECKING, Any

from opshell.core.errors import OpIndexError, OpValueError
from opshell.engines.embedded.tensor import dtypes

if TYPE_CHECKING:
    from opshell.engines.embedded.tensor.tensor import Tensor


def get_item(tensor: Tensor, index: Any) -> Any:
    view, indices = _apply_basic(tensor, index)
    aten = tensor._runtime.aten
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(tensor) if view is tensor else view


def set_item(tensor: Tensor, index: Any, value: Any) -> None:
    view, indices = _apply_basic(tensor, index)
    runtime = tensor._runtime
    if isinstance(value, numbers.Number) and not indices:
        runtime.aten.fill_.Scalar(view, value)
        return
    if not isinstance(value, runtime.Tensor):
        value = runtime.tensor(value, dtype=tensor.dtype, device=tensor.device)
    if indices:
        runtime.aten.index_put_.default(view, indices, value)
        return
    while value.ndim > view.ndim and value.shape[0] == 1:
        value = value[0]
    runtime.aten.copy_.default(view, value)


def _apply_basic(tensor: Tensor, index: Any) -> tuple[Any, list[Tensor | None]]:
    """The view that numbers, slices and None select, and the index tensors that are left to apply to it."""
    aten = tensor._runtime.aten
    parts = [_normalised(tensor, part) for part in (index if isinstance(index, tuple) else (index,))]
    unnamed = tensor.ndim - sum(map(_dimensions_taken, parts))
    if unnamed < 0:
        raise OpIndexError(f"too many indices for a tensor of {tensor.ndim} dimensions")
    view, dim = tensor, 0
    indices: list[Tensor | None] = []
    covered = 0  # the dimensions of the view that `indices` speaks for
    for part in parts:
        if type(part) is int:
            view = aten.select.int(view, dim, part)
        elif part is Ellipsis:
            dim, unnamed = dim + unnamed, 0
        elif part is None:
            view, dim = aten.unsqueeze.default(view, dim), dim + 1
        elif isinstance(part, slice):
            view, dim = _sliced(view, dim, part, keep_whole=len(parts) > 1), dim + 1
        else:
            if not part.ndim:  # True or False: a new dimension, taken or not
                view, part = aten.unsqueeze.default(view, dim), aten.unsqueeze.default(part, 0)
            indices += [*[None] * (dim - covered), part]
            covered = dim = dim + _dimensions_taken(part)
    return view, indices


def _sliced(view: Any, dim: int, part: slice, keep_whole: bool) -> Any:
    if part.step is not None and part.step <= 0:
        raise OpValueError("a slice's step must be greater than zero", hint="flip() reverses a dimension")
    if keep_whole and part.start is part.stop is part.step is None:
        return view
    start, stop = 0 if part.start is None else part.start, sys.maxsize if part.stop is None else part.stop
    return view._runtime.aten.slice.Tensor(view, dim, start, stop, 1 if part.step is None else part.step)


def _normalised(tensor: Tensor, part: Any) -> Any:
    """An int, a slice, None, the ellipsis or a tensor."""
    if type(part) in (int, slice) or part is None or part is Ellipsis:
        return part
    if isinstance(part, numbers.Integral) and not isinstance(part, bool):
        return int(part)
    runtime = tensor._runtime
    if isinstance(part, bool | list | tuple | range) or type(part).__module__ == "numpy":
        part = runtime.tensor(part)
        part = part if part.numel() or part.dtype is dtypes.bool_ else part.long()
    if not isinstance(part, runtime.Tensor) or part.dtype.category > dtypes.INTEGRAL:
        kind = f"a {part.dtype} tensor" if isinstance(part, runtime.Tensor) else type(part).__name__
        raise OpIndexError(f"an index is an int, a slice, None, ..., or a tensor of integers or bools, not {kind}")
    return part.item() if not part.ndim and not _is_mask(part) else part


def _is_mask(part: Tensor) -> bool:
    return part.dtype in (dtypes.bool_, dtypes.uint8)


def _dimensions_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return 1 if type(part) in (int, slice) or not _is_mask(part) else int(part.ndim)
