"""Looking up rows of a table, one by one or summed in bags."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpIndexError, OpRuntimeError, UnsupportedError
from opshell.engines.embedded.aten.checked import checked, require_ndim, require_shape, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.taps import summed_into
from opshell.engines.embedded.tensor.array_kernels import tensors_in
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType
from opshell.engines.embedded.tensor.promotion import promote_types
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

SUM, MEAN, MAX = range(3)


def _index_type(indices: Array) -> NumpyType:
    if indices.dtype not in (np.int64, np.int32):
        raise OpRuntimeError(f"indices must be int64 or int32, not {indices.dtype}", hint="convert with .long()")
    dtype: NumpyType = indices.dtype
    return dtype


def _require_rows(indices: Array, count: int) -> None:
    outside = indices[(indices < 0) | (indices >= count)]
    if outside.size:
        raise OpIndexError(f"index {outside[0]} is out of range for a table of {count} rows")


def _require_dense(sparse: bool) -> None:
    if sparse:
        raise UnsupportedError("the embedded engine has no sparse gradients", hint="pass sparse=False, or use --torch")


@composite("embedding")
def embedding(aten: Aten, weight: Tensor, indices: Tensor, *gradient_options: Any) -> Any:
    require_ndim("embedding's weight", weight.shape, 2)
    _index_type(indices._array)
    if indices.ndim == 1:
        return aten.index_select.default(weight, 0, indices)
    return aten.index_select.default(weight, 0, indices.reshape([-1])).view([*indices.shape, weight.shape[1]])


@composite("embedding_backward")
def embedding_backward(aten: Aten, *arguments: Any) -> Any:
    _require_dense(arguments[-1])
    return aten.embedding_dense_backward.default(*arguments[:-1])


def _table_gradient_shape(grad: Array, indices: Array, count: int, *options: Any) -> Array:
    _index_type(indices)
    if not grad.ndim or grad.size != indices.size * grad.shape[-1]:
        raise OpRuntimeError(f"a gradient of {list(grad.shape)} has no row for each of {indices.size} indices")
    return blank((count, grad.shape[-1]), same_floating(grad))


@checked("embedding_dense_backward", shapes=_table_gradient_shape)
def embedding_dense_backward(grad: Array, indices: Array, count: int, padding_idx: int, by_frequency: bool) -> Any:
    indices = indices.ravel()
    _require_rows(indices, count)
    used = indices != padding_idx
    result = summed_into(count, indices[used], grad.reshape(len(indices), grad.shape[-1])[used])
    return result / np.maximum(np.bincount(indices, minlength=count), 1)[:, None] if by_frequency else result


@composite("embedding_bag")
def embedding_bag(aten: Aten, weight: Tensor, *rest: Any) -> Any:
    needs_gradient = any(tensor.requires_grad for tensor in tensors_in([weight, *rest]))
    return (aten._embedding_bag if needs_gradient else aten._embedding_bag_forward_only).default(weight, *rest)


@composite("embedding_bag.padding_idx")
def embedding_bag_with_padding(aten: Aten, weight: Tensor, *rest: Any) -> Any:
    *arguments, padding_idx = rest
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise OpRuntimeError(f"padding_idx {padding_idx} is out of range for a table of {len(weight)} rows")
    return embedding_bag(aten, weight, *arguments, -1 if padding_idx is None else padding_idx % len(weight))


def _bag_shapes(weight: Array, indices: Array, offsets: Array, *options: Any) -> Any:
    _, mode, _, factors, includes_end, padding_idx = options
    require_ndim("the weight", weight.shape, 2)
    require_ndim("indices", indices.shape, 1)
    require_ndim("offsets", offsets.shape, 1)
    require_shape("per_sample_weights", factors, indices.shape)
    if mode not in (SUM, MEAN, MAX) or (factors is not None and mode != SUM):
        raise OpRuntimeError(f"mode must be 0 (sum) or, without per_sample_weights, 1 (mean) or 2 (max), not {mode}")
    if includes_end and not offsets.size:
        raise OpRuntimeError("include_last_offset needs at least one offset")
    index_type = promote_types(_index_type(indices), _index_type(offsets))
    result = blank((len(offsets) - includes_end, weight.shape[1]), same_floating(weight, factors))
    # PyTorch leaves out each index's bag where its fast sum has no need of it.
    is_plain_sum = mode == SUM and padding_idx < 0 and weight.itemsize < 8
    shapes = (0,) if is_plain_sum else indices.shape, result.shape[:1], result.shape[: 2 if mode == MAX else 1]
    return result, *(blank(shape, index_type) for shape in shapes)


def _bag_of_each(offsets: Array, count: int) -> Any:
    if offsets.size and (offsets[0] or offsets[-1] > count or (np.diff(offsets) < 0).any()):
        raise OpRuntimeError(f"offsets must rise from 0 to at most {count}, the number of indices")
    return np.searchsorted(offsets, np.arange(count), "right") - 1


@checked("_embedding_bag", shapes=_bag_shapes)
def bags_of_rows(weight: Array, indices: Array, offsets: Array, *options: Any) -> Any:
    _, mode, _, factors, _, padding_idx = options
    promised, promised_bags, *_ = _bag_shapes(weight, indices, offsets, *options)
    _require_rows(indices, len(weight))
    count, all_bags = len(promised), _bag_of_each(offsets, len(indices))
    used = (indices != padding_idx) & (all_bags >= 0) & (all_bags < count)
    bags, indices = all_bags[used], indices[used]
    rows = weight[indices] if factors is None else weight[indices] * factors[used, None]
    sizes = np.zeros(count) if mode == SUM else np.bincount(bags, minlength=count)
    if mode == MAX:
        result, chosen = _largest_of_bags(count, bags, indices, rows)
    else:
        result, chosen = summed_into(count, bags, rows) / np.maximum(sizes, 1)[:, None], sizes.copy()
    return result, all_bags[: len(promised_bags)], sizes, chosen


def _forward_only_shapes(weight: Array, indices: Array, offsets: Array, *options: Any) -> Any:
    """A sum leaves the last two results unused, and PyTorch then makes them as long as `offsets`."""
    result, bags, *counts = _bag_shapes(weight, indices, offsets, *options)
    return result, bags, *([blank(offsets.shape, bags.dtype)] * 2 if options[1] == SUM else counts)


@checked("_embedding_bag_forward_only", shapes=_forward_only_shapes)
def bags_without_gradient(weight: Array, indices: Array, offsets: Array, *options: Any) -> Any:
    result, bags, *counts = bags_of_rows(weight, indices, offsets, *options)
    return result, bags, *(np.zeros((2, len(offsets))) if options[1] == SUM else counts)


def _largest_of_bags(count: int, bags: Array, indices: Array, rows: Array) -> tuple[Array, Array]:
    largest, chosen = np.zeros((count, rows.shape[1]), rows.dtype), np.zeros((count, rows.shape[1]), indices.dtype)
    filled, starts = np.unique(bags, return_index=True)
    if filled.size:
        largest[filled] = np.maximum.reduceat(rows, starts)
        candidates = np.where(rows < largest[bags], len(rows), np.arange(len(rows))[:, None])
        chosen[filled] = indices[np.minimum.reduceat(candidates, starts)]
    return largest, chosen


def _bag_gradient_shape(grad: Array, *rest: Any) -> Array:
    *_, count, _, _, sparse, _, _ = rest
    _require_dense(sparse)
    require_ndim("the gradient", grad.shape, 2)
    return blank((count, grad.shape[1]), same_floating(grad))


@checked("_embedding_bag_backward", shapes=_bag_gradient_shape)
def embedding_bag_backward(grad: Array, indices: Array, offsets: Array, *rest: Any) -> Any:
    _, sizes, chosen, count, by_frequency, mode, _, factors, padding_idx = rest
    if mode == MAX:
        result = np.zeros((count, grad.shape[1]), grad.dtype)
        np.add.at(result, (chosen[sizes > 0], np.arange(grad.shape[1])), grad[sizes > 0])
        return result
    rows = _rows_by_index(grad / np.maximum(sizes, 1)[:, None] if mode == MEAN else grad, indices, offsets)
    rows = rows if factors is None else rows * factors[:, None]
    return embedding_dense_backward(rows, indices, count, padding_idx, by_frequency)


def _rows_by_index(grad: Array, indices: Array, offsets: Array) -> Any:
    """The gradient of each index's bag. Indices past the last bag get zeros."""
    return np.pad(grad, ((0, 1), (0, 0)))[_bag_of_each(offsets, len(indices))]


def _factor_gradient_shape(grad: Array, weight: Array, indices: Array, *rest: Any) -> Array:
    return blank(indices.shape, same_floating(grad, weight))


@checked("_embedding_bag_per_sample_weights_backward", shapes=_factor_gradient_shape)
def per_sample_weights_backward(grad: Array, weight: Array, indices: Array, offsets: Array, *rest: Any) -> Any:
    padding_idx = rest[-1]
    return np.where(indices == padding_idx, 0, (_rows_by_index(grad, indices, offsets) * weight[indices]).sum(1))
