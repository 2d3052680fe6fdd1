"""The Fourier transforms that PyTorch's fft functions are built on."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from opshell.aten.checked import checked
from opshell.errors import OpRuntimeError
from opshell.tensor.dtypes import Array
from opshell.tensor.geometry import wrap_dims
from opshell.tensor.storage import blank

Norm = Literal["backward", "ortho", "forward"]

# PyTorch's `normalization` divides by 1, by the root of the size or by the size, whichever the direction.
_FORWARD_NORMS: tuple[Norm, ...] = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]
_COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}
_REAL_OF = {complex_name: name for name, complex_name in _COMPLEX_OF.items()}


def _shape(self: Array, dims: list[int], normalization: int, types: dict[str, str], last: int | None = None) -> Array:
    if self.dtype.name not in types:
        raise OpRuntimeError(f"it takes {' or '.join(types)}, not {self.dtype}")
    if normalization not in (0, 1, 2):
        raise OpRuntimeError(f"normalization must be 0, 1 or 2, not {normalization}")
    shape = list(self.shape)
    if last is not None:
        shape[dims[-1]] = last
    if any(shape[dim] < 1 for dim in wrap_dims(dims, self.ndim)):
        raise OpRuntimeError(f"there is nothing to transform in the dimensions {list(dims)} of {shape}")
    return blank(shape, np.dtype(types[self.dtype.name]))


def _spectrum_shape(self: Array, dims: list[int], normalization: int, onesided: bool) -> Array:
    return _shape(self, dims, normalization, _COMPLEX_OF, self.shape[dims[-1]] // 2 + 1 if onesided else None)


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
    return _shape(self, dims, normalization, {name: name for name in _REAL_OF})


@checked("_fft_c2c", shapes=_complex_shape)
def complex_to_complex(self: Array, dims: list[int], normalization: int, forward: bool) -> Any:
    if forward:
        return np.fft.fftn(self, axes=dims, norm=_FORWARD_NORMS[normalization])
    return np.fft.ifftn(self, axes=dims, norm=_INVERSE_NORMS[normalization])
