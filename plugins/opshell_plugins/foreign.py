"""An op, foreign::layer_norm, whose kernel is a foreign function."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from opshell import OpshellError

if TYPE_CHECKING:
    from opshell import Session

OP = "foreign::layer_norm"
SCHEMA = f"{OP}(Tensor input, int axis, float epsilon) -> (Tensor output, Tensor mean, Tensor stdev)"


class AxisError(OpshellError, IndexError):
    pass


class DTypeError(OpshellError, RuntimeError):
    pass


@np.errstate(all="ignore")
def layer_norm(x: Any, axis: int, epsilon: float, output: Any, mean: Any, stdev: Any, cache: dict[str, Any]) -> None:
    """The foreign side, in the manner of a Caffe2 operator: it fills dense outputs, and keeps its scratch space."""
    rows, width = mean.size, math.prod(x.shape[axis:])
    if "scratch" not in cache or len(cache["scratch"]) < x.size:
        cache["scratch"] = np.empty(x.size, np.float64)
    centred = cache["scratch"][: x.size].reshape(rows, width)

    centred[...] = x.reshape(rows, width)
    row_means = centred.sum(axis=1) / width
    centred -= row_means[:, None]
    row_stdevs = np.sqrt(np.einsum("ij,ij->i", centred, centred) / width + epsilon)

    np.divide(centred, row_stdevs[:, None], out=output.reshape(rows, width))
    mean.reshape(rows)[...] = row_means
    stdev.reshape(rows)[...] = row_stdevs


def outputs(input: Any, axis: int, epsilon: float) -> list[tuple[tuple[int, ...], Any]]:
    """The shape and dtype of each result."""
    if "float" not in str(input.dtype):
        raise DTypeError(f"{OP} takes floating point tensors, not {input.dtype}")
    if not -input.ndim <= axis < input.ndim:
        hint = f"use an axis from {-input.ndim} to {input.ndim - 1}" if input.ndim else "give it a dimension first"
        raise AxisError(f"{OP}: a tensor of the shape {list(input.shape)} has no axis {axis}", hint=hint)
    statistic = (*input.shape[:axis], 1)
    return [(input.shape, input.dtype), (statistic, input.dtype), (statistic, input.dtype)]


def save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    normalised, _, stdev = output
    ctx.save_for_backward(normalised, stdev)


def backward(ctx: Any, grad: Any, grad_mean: Any, grad_stdev: Any) -> tuple[Any, None, None]:
    normalised, stdev = ctx.saved_tensors
    width = math.prod(normalised.shape[stdev.ndim - 1 :])
    rows = (*stdev.shape[:-1], width)
    y, dy = normalised.reshape(rows), grad.reshape(rows)
    through_output = (dy - dy.mean(-1, True) - y * (dy * y).mean(-1, True)) / stdev
    through_statistics = (grad_mean + grad_stdev * y) / width
    return (through_output + through_statistics).reshape(normalised.shape), None, None


def setup(session: Session) -> None:
    names = session.names
    kernel = names.foreign(layer_norm, outputs, dtypes=(names.float32, names.float64), contiguous=True, cache=True)

    def on_meta(*arguments: Any) -> tuple[Any, ...]:
        return tuple(names.empty(shape, dtype=dtype, device="meta") for shape, dtype in outputs(*arguments))

    session.run(f"define {SCHEMA}")
    session.impl(OP, "CPU", kernel)
    session.impl(OP, "Meta", on_meta)
    names.register_autograd(OP, backward, setup_context=save_for_backward)
    session.notice(f"defined {SCHEMA}; try ops.foreign.layer_norm(randn(2, 3), -1, 1e-5)")
