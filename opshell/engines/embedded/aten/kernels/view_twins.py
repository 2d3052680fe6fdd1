"""The ops that go with a view: NAME_copy, NAME_scatter, which writes to that view of a copy, and NAME_backward."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.core.op_names import op_name
from opshell.engines.embedded.aten.composing import call
from opshell.engines.embedded.aten.rules import Aten, composite, kernel
from opshell.engines.embedded.tensor.array_kernels import map_tensors
from opshell.engines.embedded.tensor.dtypes import Array, contiguous_format
from opshell.engines.embedded.tensor.geometry import wrap_dim
from opshell.engines.embedded.tensor.promotion import widened
from opshell.engines.embedded.tensor.storage import blank, require_room
from opshell.engines.embedded.tensor.tensor import Tensor

_VIEWS = (
    *("alias", "as_strided", "detach", "diagonal", "expand", "permute", "select.int", "slice.Tensor", "split.Tensor"),
    *("split_with_sizes", "squeeze", "squeeze.dim", "squeeze.dims", "t", "transpose.int", "unbind.int", "unfold"),
    *("unsqueeze", "view", "view.dtype", "view_as_complex", "view_as_real", "_reshape_alias", "narrow"),
)


COPIED_VIEWS = {str(op_name(view).with_suffix("_copy")): view for view in _VIEWS}


def _copying(name: str, view: str) -> None:
    @composite(name)
    def view_copy(aten: Aten, self: Tensor, *rest: Any) -> Any:
        if view == "view":  # a copy can take any shape, whatever the strides
            self = self.contiguous()
        return map_tensors(lambda part: part.clone(memory_format=contiguous_format), call(aten, view, self, *rest))


for _name, _view in COPIED_VIEWS.items():
    _copying(_name, _view)


def _fill_part(part: Tensor, source: Tensor) -> None:
    if part.shape != source.shape:
        raise OpRuntimeError(f"the source must have the part's shape, {list(part.shape)}, not {list(source.shape)}")
    part.copy_(source)


def _scatter_and_backward(view: str) -> None:
    name = op_name(view).name

    @composite(f"{name}_scatter")
    def scatter(aten: Aten, self: Tensor, source: Tensor, *where: Any) -> Any:
        result = self.clone()
        _fill_part(call(aten, view, result, *where), source)
        return result

    @composite(f"{name}_backward")
    def backward(aten: Aten, grad: Tensor, sizes: list[int], *where: Any) -> Any:
        result = aten.zeros.default(sizes, dtype=grad.dtype, device=grad.device)
        call(aten, view, result, *where).copy_(grad)
        return result


for _view in ("select.int", "slice.Tensor", "diagonal"):
    _scatter_and_backward(_view)


@composite("as_strided_scatter")
def as_strided_scatter(aten: Aten, self: Tensor, source: Tensor, *where: Any) -> Any:
    if self._placement().may_overlap():
        result = self.clone()
    else:  # the strides and the offset count from the storage, so all of it is copied
        memory = self.as_strided([self.untyped_storage().nbytes() // self.itemsize], [1], 0)
        result = memory.clone().as_strided(*self._placement())
    _fill_part(result.as_strided(*where), source)
    return result


@kernel("unfold_backward", meta=lambda grad, sizes, *windows: blank(sizes, grad.dtype))
def unfold_backward(grad: Array, sizes: list[int], dim: int, size: int, step: int) -> Any:
    if not sizes:
        return grad.sum().astype(grad.dtype)
    require_room(sizes, grad.itemsize)
    dim, windows = wrap_dim(dim, len(sizes)), widened(grad)
    result = np.zeros(sizes, windows.dtype)
    places = np.arange(grad.shape[dim])[:, None] * step + np.arange(size)
    np.add.at(np.moveaxis(result, dim, 0), places, np.moveaxis(windows, (dim, -1), (0, 1)))
    return result.astype(grad.dtype, copy=False)
