"""The out= kernels of the static runtime: each turns a node into numpy calls that write a given array.

A recipe runs once for a plan. It gets the result and then the schema's arguments, with `Operand`s for tensors, and
returns the calls to make, each as `(function, *arguments)`, or None if it does not fit this node.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from opshell.core.op_names import op_name
from opshell.engines.embedded.aten.reducing import Dims, axes_of, count_of, reduced_shape
from opshell.engines.embedded.graph.layouts import Layout
from opshell.engines.embedded.tensor.dtypes import Array, NumpyType
from opshell.engines.embedded.tensor.geometry import Shape
from opshell.engines.embedded.tensor.promotion import FLOAT32, FLOAT64


class Operand(Protocol):
    @property
    def layout(self) -> Layout: ...


class Scratch:
    """A small array for a recipe's own use."""

    def __init__(self, shape: Shape, dtype: NumpyType) -> None:
        self.shape, self.dtype = shape, dtype


Calls = list[tuple[Any, ...]]
Recipe = Callable[..., Calls | None]

RECIPES: dict[str, Recipe] = {}

_SMALL = 4096  # up to this many elements, the cost of a call counts for more than that of its loop
_TINY = 1024


def _recipe(*names: str) -> Callable[[Recipe], Recipe]:
    def add(recipe: Recipe) -> Recipe:
        RECIPES.update({f"aten::{name}": recipe for name in names})
        return recipe

    return add


def _is_tensor(operand: Any) -> bool:
    return hasattr(operand, "layout")


def _floats(*operands: Any) -> bool:
    """Whether numpy promotes these tensors and numbers as PyTorch does: they are all float32, or all float64."""
    dtypes = {operand.layout.dtype for operand in operands if _is_tensor(operand)}
    return dtypes in ({FLOAT32}, {FLOAT64}) and not any(isinstance(operand, complex) for operand in operands)


def _as_array(operand: Any, partner: Operand) -> Any:
    """numpy takes longer to convert a Python number than to add a small array."""
    if _is_tensor(operand):
        return operand
    with np.errstate(all="ignore"):
        return np.asarray(operand).astype(partner.layout.dtype)


def _elementwise(function: Callable[..., Any], out: Operand, *operands: Any) -> Calls | None:
    if not _floats(out, *operands):
        return None
    return _broadcasting(function, out, *(_as_array(each, out) for each in operands))


def _broadcasting(function: Callable[..., Any], out: Operand, *operands: Any) -> Calls:
    """Setting up a broadcast takes a ufunc longer than it takes to spread a small operand out first."""
    calls: Calls = []
    spread = list(operands)
    for index, operand in enumerate(operands):
        shape = operand.layout.shape if _is_tensor(operand) else operand.shape
        if shape not in ((), out.layout.shape) and out.layout.size <= _TINY and out.layout.is_contiguous:
            spread[index] = Scratch(out.layout.shape, out.layout.dtype)
            calls.append((operator.setitem, spread[index], ..., operand))
    return [*calls, (function, *spread, out)]


def _comparison(function: np.ufunc, out: Operand, self: Operand, other: Any) -> Calls | None:
    return [(function, self, _as_array(other, self), out)] if _floats(self, other) else None


def _with_in_place(name: str) -> tuple[str, str]:
    return name, str(op_name(name).with_suffix("_"))


_NAMED_ALIKE = "exp expm1 log log2 log10 log1p sqrt square reciprocal sin cos tan sinh cosh tanh floor ceil trunc"
_UFUNCS = {name: name for name in _NAMED_ALIKE.split()}
_UFUNCS |= {"abs": "absolute", "atan": "arctan", "round": "rint"}
_UFUNCS |= {"mul.Tensor": "multiply", "mul.Scalar": "multiply", "div.Tensor": "divide", "div.Scalar": "divide"}
_UFUNCS |= {"clamp_min": "maximum", "clamp_max": "minimum"}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_COMPARISONS |= {"ge": "greater_equal"}

for _name, _ufunc in _UFUNCS.items():
    _recipe(*_with_in_place(_name))(partial(_elementwise, getattr(np, _ufunc)))
for _name, _ufunc in _COMPARISONS.items():
    _recipe(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_comparison, getattr(np, _ufunc)))
_recipe("maximum")(partial(_elementwise, np.maximum))
_recipe("minimum")(partial(_elementwise, np.minimum))
_recipe("pow.Tensor_Tensor")(partial(_elementwise, np.power))


def _scaled_sum(function: np.ufunc, out: Operand, self: Any, other: Any, alpha: complex) -> Calls | None:
    if not _floats(out, self, other, alpha):
        return None
    if alpha == 1 or not _is_tensor(other):
        return _elementwise(function, out, self, other if alpha == 1 else other * alpha)
    return [(np.multiply, other, _as_array(alpha, out), out), (function, _as_array(self, out), out, out)]


_recipe(*_with_in_place("add.Tensor"), *_with_in_place("add.Scalar"))(partial(_scaled_sum, np.add))
_recipe(*_with_in_place("sub.Tensor"), *_with_in_place("sub.Scalar"))(partial(_scaled_sum, np.subtract))


@_recipe("rsub.Tensor", "rsub.Scalar")
def _rsub(out: Operand, self: Operand, other: Any, alpha: complex) -> Calls | None:
    return _scaled_sum(np.subtract, out, other, self, alpha)


@_recipe("pow.Tensor_Scalar", "pow_.Scalar")
def _power(out: Operand, self: Operand, exponent: complex) -> Calls | None:
    if exponent in (2, 0.5):
        return _elementwise(np.square if exponent == 2 else np.sqrt, out, self)
    return _elementwise(np.power, out, self, exponent)


@_recipe("neg", "neg_")
def _neg(out: Operand, self: Operand) -> Calls | None:
    # numpy 2.4's `negative` reads the wrong elements when its output is strided.
    return _elementwise(np.multiply, out, self, -1)


@_recipe("relu", "relu_")
def _relu(out: Operand, self: Operand) -> Calls | None:
    return _clamp(out, self, 0, None)


@_recipe("clamp", "clamp_", "hardtanh", "hardtanh_")
def _clamp(out: Operand, self: Operand, low: float | None, high: float | None) -> Calls | None:
    if not _floats(out, self, low, high):
        return None
    calls: Calls = []
    for function, bound in ((np.maximum, low), (np.minimum, high)):
        if bound is not None:
            calls.append((function, out if calls else self, _as_array(bound, out), out))
    return calls


@_recipe("sigmoid", "sigmoid_")
def _sigmoid(out: Operand, self: Operand) -> Calls | None:
    negated = _neg(out, self)
    return negated and [*negated, (np.exp, out, out), (np.add, out, _as_array(1, out), out), _inverted(out)]


@_recipe("silu")
def _silu(out: Operand, self: Operand) -> Calls | None:
    gate = _sigmoid(out, self)
    return gate and [*gate, (np.multiply, self, out, out)]


@_recipe("rsqrt", "rsqrt_")
def _rsqrt(out: Operand, self: Operand) -> Calls | None:
    return [(np.sqrt, self, out), _inverted(out)] if _floats(out, self) else None


def _inverted(out: Operand) -> tuple[Any, ...]:
    return np.reciprocal, out, out


@_recipe("mm", "bmm", "mv", "matmul")
def _product(out: Operand, left: Operand, right: Operand) -> Calls | None:
    if not _floats(out, left, right) or not out.layout.is_contiguous:
        return None
    ranks = len(left.layout.shape), len(right.layout.shape)
    # `dot` starts sooner, but clears its result first.
    is_small = ranks in ((2, 2), (2, 1), (1, 2)) and max(left.layout.size, right.layout.size) <= _SMALL
    return [(np.ndarray.dot if is_small else np.matmul, left, right, out)]


@_recipe("addmm", "addmv", "baddbmm")
def _add_product(out: Operand, self: Operand, left: Operand, right: Operand, beta: float, alpha: float) -> Calls | None:
    product = _product(out, left, right) if beta == alpha == 1 and _floats(out, self) else None
    return product and [*product, *_broadcasting(np.add, out, out, self)]


def _dot_transposed(left: Array, right: Array, out: Array) -> None:
    left.dot(right.T, out)


def _matmul_transposed(left: Array, right: Array, out: Array) -> None:
    np.matmul(left, right.T, out)


@_recipe("linear")
def _linear(out: Operand, input: Operand, weight: Operand, bias: Operand | None) -> Calls | None:
    product = _product(out, input, weight) if _floats(out, bias) else None
    if product is None:
        return None
    multiply = _matmul_transposed if product[0][0] is np.matmul else _dot_transposed
    return [(multiply, input, weight, out), *([] if bias is None else _broadcasting(np.add, out, out, bias))]


@_recipe("sum.dim_IntList")
def _sum(out: Operand, self: Operand, dim: Dims, keepdim: bool, dtype: object) -> Calls | None:
    shape = self.layout.shape
    axes = axes_of(shape, dim)
    # numpy adds in pairs only along unbroken memory; the CPU kernel takes more care over other long sums.
    is_exact = count_of(shape, dim) <= _SMALL or (self.layout.is_contiguous and min(axes) + len(axes) == len(shape))
    return [(np.add.reduce, self, axes, None, out, keepdim)] if _floats(out, self) and is_exact else None


@_recipe("mean.dim")
def _mean(out: Operand, self: Operand, dim: Dims, keepdim: bool, dtype: object) -> Calls | None:
    total = _sum(out, self, dim, keepdim, dtype)
    return total and [*total, (np.divide, out, _as_array(count_of(self.layout.shape, dim), out), out)]


_recipe("sum")(lambda out, self, dtype: _sum(out, self, None, False, dtype))
_recipe("mean")(lambda out, self, dtype: _mean(out, self, None, False, dtype))


@_recipe("softmax.int", "_softmax")
def _softmax(out: Operand, self: Operand, dim: int, option: object) -> Calls | None:
    if not _floats(out, self) or not self.layout.shape:
        return None
    row = Scratch(reduced_shape(self.layout.shape, dim, True), out.layout.dtype)
    return [
        (np.maximum.reduce, self, dim, None, row, True, -math.inf),
        *_broadcasting(np.subtract, out, self, row),
        (np.exp, out, out),
        (np.add.reduce, out, dim, None, row, True),
        *_broadcasting(np.divide, out, out, row),
    ]


@_recipe("cat")
def _cat(out: Operand, tensors: list[Operand], dim: int) -> Calls | None:
    is_uniform = all(tensor.layout.dtype == out.layout.dtype for tensor in tensors)
    return [(np.concatenate, tensors, dim, out)] if is_uniform else None


@_recipe("clone", "contiguous", "lift_fresh_copy", "_to_copy", "to.dtype", "to.dtype_layout")
def _copy(out: Operand, self: Operand, *options: Any) -> Calls:
    return [(np.copyto, out, self, "unsafe")]


@_recipe("copy_")
def _copy_in_place(out: Operand, self: Operand, src: Any, non_blocking: bool) -> Calls | None:
    return _copy(out, src) if _is_tensor(src) else None


def _copy_reshaped(source: Array, out: Array) -> None:
    out.reshape(source.shape)[...] = source


@_recipe("reshape", "flatten.using_ints")
def _reshape_by_copying(out: Operand, self: Operand, *options: Any) -> Calls | None:
    return [(_copy_reshaped, self, out)] if out.layout.is_contiguous else None


def _fill(out: Operand, value: complex) -> Calls | None:
    return None if isinstance(value, complex) else [(np.ndarray.fill, out, _as_array(value, out)[()])]


_recipe("zeros", "zeros_like", "new_zeros", "zero_")(lambda out, *options: _fill(out, 0))
_recipe("ones", "ones_like", "new_ones")(lambda out, *options: _fill(out, 1))
_recipe("full", "full_like", "fill_.Scalar")(lambda out, model, value, *options: _fill(out, value))
