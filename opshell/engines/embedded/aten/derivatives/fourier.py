"""Derivatives of the Fourier transforms: each is linear, and its transpose is the opposite transform."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import derivative
from opshell.engines.embedded.aten.kernels.fourier import resized
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.dtypes import DType
from opshell.engines.embedded.tensor.tensor import Tensor


def _of_signal(
    aten: Aten, grad: Tensor, self_shape: tuple[int, ...], self_dtype: DType, dim: list[int], normalization: int
) -> Any:
    whole = resized(aten, grad, dim[-1], self_shape[dim[-1]])
    return aten._fft_c2c.default(whole, dim, normalization, False).to(self_dtype)


def _of_spectrum(aten: Aten, grad: Tensor, self_shape: tuple[int, ...], dim: list[int], normalization: int) -> Any:
    spectrum = aten._fft_r2c.default(grad, dim, normalization, True)
    mirrored = grad.shape[dim[-1]] - spectrum.shape[dim[-1]]  # these frequencies stand for their negatives too
    spectrum.narrow(dim[-1], 1, mirrored).mul_(2)
    return resized(aten, spectrum, dim[-1], self_shape[dim[-1]])


derivative("_fft_r2c", self=_of_signal)
derivative("_fft_c2r", self=_of_spectrum)
derivative(
    "_fft_c2c",
    self=lambda aten, grad, dim, normalization, forward: aten._fft_c2c(grad, dim, normalization, not forward),
)
