"""Reading and writing elements that index tensors and masks pick out."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpIndexError, OpRuntimeError, UnsupportedError
from opshell.engines.embedded.aten.rules import Aten, composite, kernel
from opshell.engines.embedded.aten.scalars import as_element
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape, broadcast_shapes
from opshell.engines.embedded.tensor.promotion import BOOL, INT64
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor

Indices = list[Array | None]


def _is_mask(index: Array | None) -> bool:
    return index is not None and index.dtype in (BOOL, np.uint8)


def _subscript(indices: Indices) -> tuple[Any, ...]:
    for index in indices:
        if index is not None and not _is_mask(index) and index.dtype not in (INT64, np.int32):
            raise OpIndexError(f"an index tensor must be of int64, int32 or bool, not {index.dtype}")
    return tuple(
        slice(None) if index is None else index.astype(BOOL) if _is_mask(index) else index for index in indices
    )


def _picked_shape(self: Array, indices: Indices) -> Shape:
    """The indices' common shape stands where they do if they are neighbours, and in front otherwise."""
    if len(indices) > self.ndim:
        raise OpIndexError(f"too many indices for a tensor of {self.ndim} dimensions")
    shapes = {dim: index.shape for dim, index in enumerate(indices) if index is not None}
    try:
        common = broadcast_shapes(*shapes.values())
    except OpRuntimeError as error:
        raise OpIndexError(f"the index tensors do not go together: {error.message}") from None
    others = [length for dim, length in enumerate(self.shape) if dim not in shapes]
    place = min(shapes) if shapes and max(shapes) - min(shapes) < len(shapes) else 0
    return (*others[:place], *common, *others[place:])


def _index_shape(self: Array, indices: Indices) -> Array:
    _subscript(indices)
    if any(map(_is_mask, indices)):
        raise UnsupportedError("the shape of what a mask selects depends on the data, and a meta tensor has none")
    return blank(_picked_shape(self, indices), self.dtype)


@kernel("index.Tensor", meta=_index_shape)
def index(self: Array, indices: Indices) -> Any:
    if not any(map(_is_mask, indices)):
        require_room(_picked_shape(self, indices), self.itemsize)
    return self[_subscript(indices)]


def require_storable(self: Array, values: Array) -> None:
    if values.dtype != self.dtype:
        raise OpRuntimeError(f"cannot put {values.dtype} values into a tensor of {self.dtype}", hint="use .to()")


def _index_put_shape(self: Array, indices: Indices, values: Array, accumulate: bool, unsafe: bool) -> Array:
    # PyTorch puts one value at one mask with masked_fill_, which converts it.
    is_fill = values.size == 1 and not accumulate and [_is_mask(each) for each in indices if each is not None] == [True]
    if not is_fill:
        require_storable(self, values)
    _subscript(indices)
    return self


@kernel("_index_put_impl_", meta=_index_put_shape)
def put_in_place(self: Array, indices: Indices, values: Array, accumulate: bool, unsafe: bool) -> Array:
    _index_put_shape(self, indices, values, accumulate, unsafe)
    if values.dtype != self.dtype:
        values = as_element(values.reshape(()), self.dtype)
    # numpy leaves the result open where the values or a mask lie in the memory that is being written.
    values, *subscript = (_apart(part, self) for part in (values, *_subscript(indices)))
    if accumulate:
        np.add.at(self, tuple(subscript), values)
    else:
        self[tuple(subscript)] = values.reshape(()) if values.size == 1 else values
    return self


def _apart(part: Any, target: Array) -> Any:
    return part.copy() if isinstance(part, np.ndarray) and np.may_share_memory(part, target) else part


@composite("index_put_")
def index_put_(aten: Aten, self: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Any:
    return aten._index_put_impl_.default(self, indices, values, accumulate)


@composite("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(aten: Aten, self: Tensor, indices: list[Tensor | None], values: Tensor, *options: bool) -> Any:
    return aten._index_put_impl_.default(self.clone(), indices, values, *options)


def _masked_shape(self: Array, mask: Array, *source: Any) -> Array:
    if mask.dtype != BOOL:
        raise OpRuntimeError(f"a mask must be a bool tensor, not {mask.dtype}", hint="convert it with .bool()")
    shape = broadcast_shapes(self.shape, mask.shape)
    return blank(shape, self.dtype)


@kernel("masked_fill.Scalar", "masked_fill.Tensor", meta=_masked_shape)
def masked_fill(self: Array, mask: Array, value: Any) -> Array:
    require_room(_masked_shape(self, mask).shape, self.itemsize)
    return np.where(mask, as_element(value, self.dtype), self)


@kernel("masked_scatter", meta=_masked_shape)
def masked_scatter(self: Array, mask: Array, source: Array) -> Array:
    shape = _masked_shape(self, mask).shape
    require_room(shape, self.itemsize)
    result, mask = np.broadcast_to(self, shape).copy(), np.broadcast_to(mask, shape)
    count = np.count_nonzero(mask)
    if source.dtype != self.dtype or source.size < count:
        raise OpRuntimeError(
            f"the source needs {count} elements of {self.dtype}; it has {source.size} of {source.dtype}"
        )
    result[mask] = source.reshape(-1)[:count]
    return result


@kernel("masked_select", meta=None)
def masked_select(self: Array, mask: Array) -> Any:
    shape = _masked_shape(self, mask).shape
    return np.broadcast_to(self, shape)[np.broadcast_to(mask, shape)]


@kernel("nonzero", meta=None)
def nonzero(self: Array) -> Array:
    return np.argwhere(self.astype(BOOL, copy=False)).astype(INT64, copy=False)


@composite("nonzero_numpy", "where")
def nonzero_by_dimension(aten: Aten, self: Tensor) -> Any:
    return aten.nonzero.default(aten.atleast_1d.default(self)).t().contiguous().unbind()


def _take_shape(self: Array, index: Array) -> Array:
    if index.dtype != INT64:
        raise OpRuntimeError(f"take needs an index of int64, not {index.dtype}")
    return blank(index.shape, self.dtype)


@kernel("take", meta=_take_shape)
def take(self: Array, index: Array) -> Any:
    _take_shape(self, index)
    return np.take(self, index)


@composite("one_hot")
def one_hot(aten: Aten, self: Tensor, num_classes: int) -> Any:
    if self.dtype is not dtypes.int64:
        raise OpRuntimeError(f"one_hot takes classes as int64, not {self.dtype}")
    if num_classes == -1:
        num_classes = self.max().item() + 1
    return self.new_zeros([*self.shape, num_classes]).scatter_(-1, self.unsqueeze(-1), 1)
