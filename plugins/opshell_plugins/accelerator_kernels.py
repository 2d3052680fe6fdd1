"""The accelerator's native kernels. They get numpy arrays on its memory, and a Python number for the 1 in `x + 1`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opshell import OpshellError


class OperandError(OpshellError, RuntimeError):
    pass


@np.errstate(all="ignore")
def add(self: Any, other: Any, *, alpha: Any) -> Any:
    dtype, self, other = _promoted(self, other)
    if _ranked(alpha)[0].category > max(_CATEGORIES[dtype.kind], 1):
        raise OperandError(f"alpha cannot be {alpha} for a sum in {dtype}")
    return (self + other if alpha == 1 else self + other * other.dtype.type(alpha)).astype(dtype)


@np.errstate(all="ignore")
def mul(self: Any, other: Any) -> Any:
    dtype, self, other = _promoted(self, other)
    return (self * other).astype(dtype)


@np.errstate(all="ignore")
def mm(self: Any, mat2: Any) -> Any:
    if self.ndim != 2 or mat2.ndim != 2 or self.shape[1] != len(mat2) or self.dtype != mat2.dtype:
        raise OperandError(f"mm cannot multiply {self.dtype}{list(self.shape)} by {mat2.dtype}{list(mat2.shape)}")
    return (_widened(self, self.dtype) @ _widened(mat2, self.dtype)).astype(self.dtype)


@np.errstate(all="ignore")
def relu(self: Any) -> Any:
    return np.maximum(self, self.dtype.type(0))


_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}  # V is bfloat16
_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}


class _Rank(NamedTuple):
    category: int
    standing: int  # a tensor with dimensions stands above one without, and that one above a number


def _promoted(left: Any, right: Any) -> tuple[Any, Any, Any]:
    """The result's dtype by PyTorch's rules, which are not numpy's, and both operands ready to compute with."""
    try:
        np.broadcast_shapes(np.shape(left), np.shape(right))
    except ValueError:
        raise OperandError(f"the shapes {list(left.shape)} and {list(right.shape)} do not broadcast") from None
    (low_rank, low), (high_rank, high) = sorted(map(_ranked, (left, right)), key=lambda ranked: ranked[0])
    if low_rank == high_rank:
        is_mixed_half = {low.name, high.name} == {"float16", "bfloat16"}
        dtype = np.dtype("float32") if is_mixed_half else np.promote_types(low, high)
    elif high.kind == "c" and low.kind in "fV" and low_rank.standing >= high_rank.standing:
        # The real operand has its say in the precision.
        is_double = low == "float64" or (high == "complex128" and low_rank.standing == high_rank.standing)
        dtype = np.dtype("complex128" if is_double else "complex64")
    else:
        dtype = high
    return dtype, _widened(left, dtype), _widened(right, dtype)


def _ranked(operand: Any) -> tuple[_Rank, Any]:
    if isinstance(operand, np.ndarray):
        return _Rank(_CATEGORIES[operand.dtype.kind], 2 if operand.ndim else 1), operand.dtype
    dtype = np.dtype(_NUMBER_DTYPES[type(operand)])
    return _Rank(_CATEGORIES[dtype.kind], 0), dtype


def _widened(operand: Any, dtype: Any) -> Any:
    return np.asarray(operand).astype("float32" if dtype.name in ("float16", "bfloat16") else dtype, copy=False)
