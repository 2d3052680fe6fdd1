"""softmax and log_softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, require_shape, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.dtypes import Array, DType, NumpyType
from opshell.engines.embedded.tensor.geometry import wrap_dim
from opshell.engines.embedded.tensor.promotion import FLOAT32
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor


def _shape(self: Array, dim: int, half_to_float: bool) -> Array:
    wrap_dim(dim, self.ndim)
    dtype = same_floating(self)
    if half_to_float and dtype != np.float16:
        raise OpRuntimeError(f"half_to_float is for float16, not {dtype}")
    return blank(self.shape, FLOAT32 if half_to_float else dtype)


def _below_largest(self: Array, dim: int) -> Any:
    return self - self.max(dim, keepdims=True, initial=-np.inf)


@checked("_softmax", shapes=_shape)
def softmax(self: Array, dim: int, half_to_float: bool) -> Any:
    powers = np.exp(_below_largest(self, dim))
    return powers / powers.sum(dim, keepdims=True)


@checked("_log_softmax", shapes=_shape)
def log_softmax(self: Array, dim: int, half_to_float: bool) -> Any:
    shifted = _below_largest(self, dim)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def _gradient_shape(grad: Array, output: Array, dim: int, input_dtype: NumpyType) -> Array:
    wrap_dim(dim, output.ndim)
    require_shape("the gradient", grad, output.shape)
    dtype = same_floating(grad, output)
    return blank(output.shape, input_dtype if dtype == FLOAT32 and input_dtype == np.float16 else dtype)


@checked("_softmax_backward_data", shapes=_gradient_shape)
def softmax_backward(grad: Array, output: Array, dim: int, input_dtype: NumpyType) -> Any:
    return output * (grad - (grad * output).sum(dim, keepdims=True))


@checked("_log_softmax_backward_data", shapes=_gradient_shape)
def log_softmax_backward(grad: Array, output: Array, dim: int, input_dtype: NumpyType) -> Any:
    return grad - np.exp(output) * grad.sum(dim, keepdims=True)


@composite("softmax.int", "special_softmax")
def softmax_as(aten: Aten, self: Tensor, dim: int, dtype: DType | None) -> Any:
    return aten._softmax.default(self if dtype is None else self.to(dtype), dim, False)


@composite("log_softmax.int", "special_log_softmax")
def log_softmax_as(aten: Aten, self: Tensor, dim: int, dtype: DType | None) -> Any:
    return aten._log_softmax.default(self if dtype is None else self.to(dtype), dim, False)


@composite("_safe_softmax")
def safe_softmax(aten: Aten, self: Tensor, dim: int, dtype: DType | None) -> Any:
    """A row that is masked out altogether gives zeros rather than NaNs."""
    result = aten.softmax.int(self, dim, dtype)
    is_masked_out = aten.all.dim(aten.isneginf.default(self), dim, True)
    zero = aten.scalar_tensor.default(0.0, dtype=result.dtype, device=result.device)
    return aten.where.self(is_masked_out, zero, result)
