"""Reading and writing along one dimension, at the places that an index tensor names."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpIndexError, OpRuntimeError
from opshell.engines.embedded.aten.kernels.indexing import require_storable
from opshell.engines.embedded.aten.rules import Aten, composite, kernel
from opshell.engines.embedded.aten.scalars import as_element
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import Shape, wrap_dim
from opshell.engines.embedded.tensor.promotion import INT64, is_integral, widened
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor

_COMBINERS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
_OLD_NAMES = {"add": "sum", "multiply": "prod"}


def _sizes(array: Array) -> Shape:
    """Here a zero-dimensional tensor counts as a vector of one element."""
    return array.shape or (1,)


def _require_integers(index: Array) -> None:
    if index.size and index.dtype not in (INT64, np.int32):
        raise OpRuntimeError(f"an index must be of int64 or int32, not {index.dtype}", hint="convert with .long()")


def _in_range(index: Array, self: Array, dim: int, error: type[Exception], from_the_end: bool = False) -> Array:
    length = _sizes(self)[dim]
    outside = (index < (-length if from_the_end else 0)) | (index >= length)
    if outside.any():
        raise error(f"index {index[outside].flat[0]} is out of range for dimension {dim}, whose size is {length}")
    return np.atleast_1d(index).astype(INT64, copy=False)


def _gather_shape(self: Array, dim: int, index: Array, *rest: Any) -> Array:
    dim = wrap_dim(dim, self.ndim)
    _require_integers(index)
    too_long = (axis != dim and a > b for axis, (a, b) in enumerate(zip(_sizes(index), _sizes(self), strict=False)))
    if index.size and (len(_sizes(index)) != len(_sizes(self)) or any(too_long)):
        raise OpRuntimeError(
            f"an index of the shape {list(index.shape)} does not fit a tensor of {list(self.shape)}: "
            f"it needs as many dimensions, and may be larger only in dimension {dim}"
        )
    return blank(index.shape, self.dtype)


def _places(self: Array, dim: int, index: Array) -> tuple[Array, ...]:
    """Each element of the index names a place that differs from its own only along `dim`."""
    dim = wrap_dim(dim, self.ndim)
    places = list(np.indices(_sizes(index), sparse=True))
    places[dim] = _in_range(index, self, dim, OpRuntimeError)
    return tuple(places)


@kernel("gather", meta=_gather_shape)
def gather(self: Array, dim: int, index: Array, sparse_grad: bool) -> Array:
    model = _gather_shape(self, dim, index)
    return np.atleast_1d(self)[_places(self, dim, index)].reshape(index.shape) if index.size else model


@composite("gather_backward")
def gather_backward(aten: Aten, grad: Tensor, self: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Any:
    return aten.scatter_add.default(grad.new_zeros(self.shape), dim, index, grad)


@composite("take_along_dim")
def take_along_dim(aten: Aten, self: Tensor, indices: Tensor, dim: int | None) -> Any:
    if dim is None:
        return self.reshape(-1).gather(0, indices.reshape(-1))
    if self.ndim != indices.ndim:
        raise OpRuntimeError(f"the indices need {self.ndim} dimensions, as the tensor has, not {indices.ndim}")
    dim = wrap_dim(dim, self.ndim)
    pairs = enumerate(zip(self.shape, indices.shape, strict=True))
    shape = [-1 if axis == dim else other if own == 1 else own for axis, (own, other) in pairs]
    return self.expand(shape).gather(dim, indices.expand(shape) % max(self.size(dim), 1))


def _scatter_shape(self: Array, dim: int, index: Array, source: Any, *rest: Any) -> Array:
    _gather_shape(self, dim, index)
    if isinstance(source, np.ndarray):
        require_storable(self, source)
        too_long = (a > b for a, b in zip(_sizes(index), _sizes(source), strict=False))
        if index.size and (len(_sizes(index)) != len(_sizes(source)) or any(too_long)):
            raise OpRuntimeError(
                f"a source of the shape {list(source.shape)} is too small for {list(index.shape)} places"
            )
    return blank(self.shape, self.dtype)


def _scattered(self: Array, dim: int, index: Array, source: Any, reduce: str | None, include_self: bool) -> Array:
    _scatter_shape(self, dim, index, source)
    if not index.size:
        return self
    if isinstance(source, np.ndarray):
        values = np.atleast_1d(source)[tuple(map(slice, _sizes(index)))].reshape(-1)
    else:
        values = np.broadcast_to(as_element(source, self.dtype), index.size)
    # numpy is quick at this only in one dimension.
    places = np.ravel_multi_index(_places(self, dim, index), _sizes(self)).reshape(-1)
    result, values = widened(self).flatten(), widened(values)
    if reduce is None:
        result[places] = values
    else:
        _combine(result, places, values, reduce, include_self)
    return result.astype(self.dtype, copy=False).reshape(self.shape)


def _combine(result: Array, places: Array, values: Array, reduce: str, include_self: bool) -> None:
    if not include_self:
        result[places] = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, values)
    _COMBINERS[reduce].at(result, places, values)
    if reduce == "mean":
        counts = np.maximum(np.bincount(places, minlength=result.size) + include_self, 1)
        result[...] = result // counts if is_integral(result.dtype) else result / counts


@kernel("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", meta=_scatter_shape)
def scatter(self: Array, dim: int, index: Array, source: Any, reduce: str | None = None) -> Array:
    if reduce is not None and reduce not in _OLD_NAMES:
        raise OpRuntimeError(f"reduce must be 'add' or 'multiply', not {reduce!r}")
    return _scattered(self, dim, index, source, reduce and _OLD_NAMES[reduce], include_self=True)


@kernel("scatter_add", meta=_scatter_shape)
def scatter_add(self: Array, dim: int, index: Array, source: Array) -> Array:
    return _scattered(self, dim, index, source, "sum", include_self=True)


@kernel("scatter_reduce.two", meta=_scatter_shape)
def scatter_reduce(self: Array, dim: int, index: Array, source: Array, reduce: str, include_self: bool) -> Array:
    if reduce not in _COMBINERS:
        raise OpRuntimeError(f"reduce must be one of {', '.join(_COMBINERS)}, not {reduce!r}")
    return _scattered(self, dim, index, source, reduce, include_self)


def _index_select_shape(self: Array, dim: int, index: Array) -> Array:
    dim = wrap_dim(dim, self.ndim)
    _require_integers(index)
    if index.ndim > 1:
        raise OpIndexError(f"the index must be a vector, not of the shape {list(index.shape)}")
    return blank([index.size if axis == dim else length for axis, length in enumerate(self.shape)], self.dtype)


@kernel("index_select", meta=_index_select_shape)
def index_select(self: Array, dim: int, index: Array) -> Array:
    model = _index_select_shape(self, dim, index)
    require_room(model.shape, model.itemsize)
    return np.atleast_1d(self).take(_in_range(index, self, dim, OpIndexError), dim).reshape(model.shape)


@composite("index_select_backward")
def index_select_backward(aten: Aten, grad: Tensor, sizes: list[int], dim: int, index: Tensor) -> Any:
    return aten.index_add.default(grad.new_zeros(sizes), dim, index, grad)


def _slices_shape(self: Array, dim: int, index: Array, source: Array, *alpha: complex) -> Array:
    wanted = _index_select_shape(np.atleast_1d(self), dim, index).shape
    require_storable(self, source)
    if _sizes(source) != wanted:
        raise OpRuntimeError(f"the source must have the shape {list(wanted)}, not {list(source.shape)}")
    return blank(self.shape, self.dtype)


def _slices(self: Array, dim: int, index: Array, from_the_end: bool = False) -> tuple[Any, ...]:
    dim = wrap_dim(dim, self.ndim)
    return (*[slice(None)] * dim, _in_range(index, self, dim, OpIndexError, from_the_end))


@kernel("index_add", meta=_slices_shape)
def index_add(self: Array, dim: int, index: Array, source: Array, alpha: complex) -> Array:
    _slices_shape(self, dim, index, source)
    result = np.atleast_1d(widened(self)).copy()
    np.add.at(result, _slices(self, dim, index), widened(source) * as_element(alpha, result.dtype))
    return result.astype(self.dtype, copy=False).reshape(self.shape)


@kernel("index_copy", meta=_slices_shape)
def index_copy(self: Array, dim: int, index: Array, source: Array) -> Array:
    _slices_shape(self, dim, index, source)
    result = self.copy()
    np.atleast_1d(result)[_slices(self, dim, index)] = source
    return result


def _index_fill_shape(self: Array, dim: int, index: Array, value: Any) -> Array:
    _index_select_shape(self, dim, index)
    return blank(self.shape, self.dtype)


@kernel("index_fill.int_Scalar", "index_fill.int_Tensor", meta=_index_fill_shape)
def index_fill(self: Array, dim: int, index: Array, value: Any) -> Array:
    _index_select_shape(self, dim, index)
    result = self.copy()
    np.atleast_1d(result)[_slices(self, dim, index, from_the_end=True)] = as_element(value, self.dtype)
    return result
