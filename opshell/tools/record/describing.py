"""A stored call's arguments in a few words each: `f32[2,3] transposed`, `dim=1`."""

from __future__ import annotations

from typing import Any

from opshell.core.summaries import tensor_summary
from opshell.core.tensor_spec import Constant, StoredCall, TensorSpec
from opshell.core.trees import leaves

_LONGEST_LIST = 8


def argument_summaries(call: StoredCall, *, tensors_only: bool = False) -> tuple[str, ...]:
    """Tensors stand without their names. `tensors_only` leaves the other arguments out, if there is a tensor."""
    summaries = []
    for name, value in call.arguments.items():
        if leaves(value, TensorSpec):
            summaries.append(_summary(value))
        elif value is not None and not (tensors_only and call.tensors):
            summaries.append(f"{name}={_summary(value)}")
    return tuple(summaries)


def _summary(value: Any) -> str:
    if isinstance(value, TensorSpec):
        layout = f"strides {list(value.strides)}" if value.layout == "irregular" else value.layout
        notes = [layout] * (layout != "contiguous") + ["conjugate"] * value.conj + ["negative"] * value.neg
        notes += ["aliased"] * (value.storage is not None)
        return " ".join([tensor_summary(value.dtype, value.shape, "cpu"), *notes])
    if isinstance(value, list | tuple):
        rest = [f"… {len(value) - _LONGEST_LIST} more"] * (len(value) > _LONGEST_LIST)
        return f"[{', '.join([*map(_summary, value[:_LONGEST_LIST]), *rest])}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value) if isinstance(value, Constant) else repr(value)
