"""One link in a chain of views: how to take the view again, and how to carry a write to it back to its parent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.tensor.geometry import same_layout, span, wrap_dim
from opshell.engines.embedded.tensor.tensor import Tensor


class Step(NamedTuple):
    op: Operator
    rest: tuple[Any, ...]  # the view op's values after the tensor
    position: int | None = None  # which of several views

    def apply(self, parent: Tensor) -> Any:
        result = self.op.dispatch((parent, *self.rest))
        return result if self.position is None else result[self.position]

    def scatter(self, parent: Tensor, value: Tensor) -> Any:
        """The parent as it would be after `value` was written to this view of it."""
        inverse = _INVERSES.get(self.op.full_name.removeprefix("aten::"))
        if inverse is not None:
            return inverse(parent, value, *self.rest, *([] if self.position is None else [self.position]))
        view = self.apply(parent)
        if view.dtype is not parent.dtype or view.untyped_storage() is not parent.untyped_storage():
            raise OpRuntimeError(f"functionalize cannot carry a write back through {self.op.full_name}")
        return parent._runtime.aten.as_strided_scatter(parent, value, *view._placement())


def laid_out_as(model: Tensor, value: Tensor) -> Any:
    """The value with the model's strides and offset, on which the views of the model can be taken again."""
    size, stride, offset = placement = model._placement()
    if placement.may_overlap() or (same_layout(size, stride, value.stride()) and offset == value.storage_offset()):
        return value
    memory = value.new_empty(offset + span(size, stride))
    return value._runtime.aten.as_strided_scatter(memory, value, *placement).as_strided(*placement)


def _reshaped(parent: Tensor, value: Tensor, *rest: Any) -> Any:
    return value.reshape(parent.shape)


def _permuted_back(parent: Tensor, value: Tensor, dims: list[int]) -> Any:
    wrapped = [wrap_dim(dim, parent.ndim) for dim in dims]
    return value.permute([wrapped.index(dim) for dim in range(parent.ndim)])


def _into_part(parent: Tensor, value: Tensor, dim: int, start: int) -> Any:
    return parent.slice_scatter(value, dim, start, start + value.size(dim))


_INVERSES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("view", "_reshape_alias", "alias", "detach", "unsqueeze"), _reshaped),
    **dict.fromkeys(("squeeze", "squeeze.dim", "squeeze.dims"), _reshaped),
    "view.dtype": lambda parent, value, dtype: value.contiguous().view(parent.dtype),
    "t": lambda parent, value: value.t(),
    "transpose.int": lambda parent, value, dim0, dim1: value.transpose(dim0, dim1),
    "permute": _permuted_back,
    "select.int": lambda parent, value, *where: parent.select_scatter(value, *where),
    "slice.Tensor": lambda parent, value, *where: parent.slice_scatter(value, *where),
    "diagonal": lambda parent, value, *where: parent.diagonal_scatter(value, *where),
    "unbind.int": lambda parent, value, dim, index: parent.select_scatter(value, dim, index),
    "split.Tensor": lambda parent, value, length, dim, index: _into_part(parent, value, dim, index * length),
    "split_with_sizes": lambda parent, value, sizes, dim, index: _into_part(parent, value, dim, sum(sizes[:index])),
}
