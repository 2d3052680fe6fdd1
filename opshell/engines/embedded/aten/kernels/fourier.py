"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.core.wording import listed
from opshell.engines.embedded.aten.checked import checked
from opshell.engines.embedded.aten.kernels.complex_parts import COMPLEX_OF
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType
from opshell.engines.embedded.tensor.geometry import wrap_dims
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

Norm = Literal["backward", "ortho", "forward"]

# PyTorch's `normalization` divides by 1, by the root of the size or by the size, whichever the direction.
_FORWARD_NORMS: tuple[Norm, ...] = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]
_REAL_OF = {complex_type: real_type for real_type, complex_type in COMPLEX_OF.items()}


def _shape(
    self: Array, dims: list[int], normalization: int, types: dict[NumpyType, NumpyType], last: int | None = None
) -> Array:
    if self.dtype not in types:
        raise OpRuntimeError(f"it takes {listed(types, 'or')}, not {self.dtype}")
    if normalization not in (0, 1, 2):
        raise OpRuntimeError(f"normalization must be 0, 1 or 2, not {normalization}")
    shape = list(self.shape)
    if last is not None:
        shape[dims[-1]] = last
    if any(shape[dim] < 1 for dim in wrap_dims(dims, self.ndim)):
        raise OpRuntimeError(f"there is nothing to transform in the dimensions {list(dims)} of {shape}")
    return blank(shape, types[self.dtype])


def _spectrum_shape(self: Array, dims: list[int], normalization: int, onesided: bool) -> Array:
    return _shape(self, dims, normalization, COMPLEX_OF, self.shape[dims[-1]] // 2 + 1 if onesided else None)


@checked("_fft_r2c", shapes=_spectrum_shape)
def real_to_complex(self: Array, dims: list[int], normalization: int, onesided: bool) -> Any:
    return (np.fft.rfftn if onesided else np.fft.fftn)(self, axes=dims, norm=_FORWARD_NORMS[normalization])


def _signal_shape(self: Array, dims: list[int], normalization: int, last_dim_size: int) -> Array:
    return _shape(self, dims, normalization, _REAL_OF, last_dim_size)


@checked("_fft_c2r", shapes=_signal_shape)
def complex_to_real(self: Array, dims: list[int], normalization: int, last_dim_size: int) -> Any:
    lengths = [*(self.shape[dim] for dim in dims[:-1]), last_dim_size]
    return np.fft.irfftn(self, lengths, dims, _INVERSE_NORMS[normalization])


def _complex_shape(self: Array, dims: list[int], normalization: int, forward: bool) -> Array:
    return _shape(self, dims, normalization, {dtype: dtype for dtype in _REAL_OF})


@checked("_fft_c2c", shapes=_complex_shape)
def complex_to_complex(self: Array, dims: list[int], normalization: int, forward: bool) -> Any:
    if forward:
        return np.fft.fftn(self, axes=dims, norm=_FORWARD_NORMS[normalization])
    return np.fft.ifftn(self, axes=dims, norm=_INVERSE_NORMS[normalization])


def resized(aten: Aten, self: Tensor, dim: int, length: int) -> Any:
    """Cut off, or filled up with zeros, along one dimension."""
    missing = length - self.shape[dim]
    if missing <= 0:
        return self.narrow(dim, 0, length) if missing else self
    return aten.constant_pad_nd.default(self, [0, 0] * (self.ndim - 1 - dim % self.ndim) + [0, missing])


def _prepared(aten: Aten, self: Tensor, lengths: list[int] | None, dims: list[int] | None) -> tuple[Any, list[int]]:
    """The input at the lengths asked for, where -1 keeps one, and the dimensions to transform."""
    count = self.ndim if lengths is None else len(lengths)
    dims = list(wrap_dims(range(-count, 0) if dims is None else dims, self.ndim))
    if not self.ndim or not dims or (lengths is not None and len(lengths) != len(dims)):
        raise OpRuntimeError(f"cannot transform the dimensions {dims} of {list(self.shape)} at the lengths {lengths}")
    self = self if self.dtype.category >= dtypes.FLOATING else self.float()
    for dim, length in zip(dims, lengths or (), strict=False):
        if length < 1 and length != -1:
            raise OpRuntimeError(f"a transform cannot have the length {length}")
        self = self if length == -1 else resized(aten, self, dim, length)
    return self, dims


def _normalization(norm: Any, names: tuple[Norm, ...]) -> int:
    if norm is not None and norm not in names:
        raise OpRuntimeError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return names.index(norm or "backward")


def _as_complex(self: Tensor) -> Any:
    return self.to(dtypes.dtype_of(COMPLEX_OF.get(self.dtype.dtype, self.dtype.dtype)))


@composite("fft_fftn")
def fftn(aten: Aten, self: Tensor, lengths: Any, dims: Any, norm: str | None) -> Any:
    self, dims = _prepared(aten, self, lengths, dims)
    return aten._fft_c2c.default(_as_complex(self), dims, _normalization(norm, _FORWARD_NORMS), True)


@composite("fft_ifftn")
def ifftn(aten: Aten, self: Tensor, lengths: Any, dims: Any, norm: str | None) -> Any:
    self, dims = _prepared(aten, self, lengths, dims)
    return aten._fft_c2c.default(_as_complex(self), dims, _normalization(norm, _INVERSE_NORMS), False)


@composite("fft_rfftn")
def rfftn(aten: Aten, self: Tensor, lengths: Any, dims: Any, norm: str | None) -> Any:
    self, dims = _prepared(aten, self, lengths, dims)
    return aten._fft_r2c.default(self, dims, _normalization(norm, _FORWARD_NORMS), True)


@composite("fft_irfftn")
def irfftn(aten: Aten, self: Tensor, lengths: Any, dims: Any, norm: str | None) -> Any:
    last = lengths[-1] if lengths else -1
    self, dims = _prepared(aten, self, lengths and [*lengths[:-1], -1 if last == -1 else last // 2 + 1], dims)
    last = 2 * (self.shape[dims[-1]] - 1) if last == -1 else last
    return aten._fft_c2r.default(_as_complex(self), dims, _normalization(norm, _INVERSE_NORMS), last)


def _register_special_cases(name: str, transform: Callable[..., Any]) -> None:
    composite(f"fft_{name}2")(transform)

    @composite(f"fft_{name}")
    def along_one_dimension(aten: Aten, self: Tensor, length: int | None, dim: int, norm: str | None) -> Any:
        return transform(aten, self, None if length is None else [length], [dim], norm)


for _name, _transform in {"fft": fftn, "ifft": ifftn, "rfft": rfftn, "irfft": irfftn}.items():
    _register_special_cases(_name, _transform)
