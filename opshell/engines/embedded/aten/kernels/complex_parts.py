"""The parts of complex numbers. There is no lazy conjugate here: `conj` of a complex tensor makes a copy."""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.rules import Aten, composite, kernel, primitive
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import broadcast_shapes
from opshell.engines.embedded.tensor.promotion import FLOAT32, FLOAT64
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

COMPLEX_OF = {FLOAT32: dtypes.complex64.dtype, FLOAT64: dtypes.complex128.dtype}


@primitive("view_as_real")
def view_as_real(runtime: Runtime, self: Tensor) -> Tensor:
    if not self.is_complex():
        raise OpRuntimeError(f"a {self.dtype} tensor has no imaginary part")
    stride = [*(2 * step for step in self.stride()), 1]
    return self._view([*self.shape, 2], stride, 2 * self.storage_offset(), self._array.real.dtype)


@primitive("view_as_complex")
def view_as_complex(runtime: Runtime, self: Tensor) -> Tensor:
    offset, *stride = steps = self.storage_offset(), *self.stride()[:-1]
    is_paired = self.shape[-1:] == (2,) and self.stride(-1) == 1 and not any(step % 2 for step in steps)
    if self._array.dtype not in COMPLEX_OF or not is_paired:
        raise OpRuntimeError("view_as_complex needs float32 or float64, in pairs that lie side by side in memory")
    return self._view(self.shape[:-1], [step // 2 for step in stride], offset // 2, COMPLEX_OF[self._array.dtype])


def _complex_shape(real: Array, imag: Array) -> Array:
    if real.dtype != imag.dtype or real.dtype not in COMPLEX_OF:
        raise OpRuntimeError(f"the parts must both be float32 or float64, not {real.dtype} and {imag.dtype}")
    return blank(broadcast_shapes(real.shape, imag.shape), COMPLEX_OF[real.dtype])


@kernel("complex", meta=_complex_shape)
def from_parts(real: Array, imag: Array) -> Array:
    result = _complex_shape(real, imag).copy()
    result.real, result.imag = real, imag
    return result


@composite("real")
def real(aten: Aten, self: Tensor) -> Any:
    return aten.view_as_real.default(self).select(-1, 0) if self.is_complex() else self


@composite("imag")
def imag(aten: Aten, self: Tensor) -> Any:
    return aten.view_as_real.default(self).select(-1, 1)


@composite("conj", "conj_physical")
def conj(aten: Aten, self: Tensor) -> Any:
    return aten._conj_physical.default(self) if self.is_complex() else self


@composite("_conj_physical")
def conjugate(aten: Aten, self: Tensor) -> Any:
    result = self.clone()
    if self.is_complex():
        imag(aten, result).neg_()
    return result


@composite("resolve_conj", "resolve_neg", "lift_fresh")
def unchanged(aten: Aten, self: Tensor) -> Tensor:
    return self
