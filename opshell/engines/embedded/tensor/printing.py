"""A tensor as text, laid out as PyTorch lays it out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.promotion import compute_type

if TYPE_CHECKING:
    from opshell.engines.embedded.tensor.tensor import Tensor

_PREFIX = "tensor("
_WIDTH = 80
_MOST_ELEMENTS = 1000
_EDGE = 3


def tensor_text(tensor: Tensor) -> str:
    has_values = tensor.numel() > 0 and not tensor.is_meta
    text = _PREFIX + (_values_text(tensor._values()) if has_values else "..." if tensor.is_meta else "[]")
    for note in _notes(tensor, has_values):
        fits = len(text.rpartition("\n")[2]) + len(note) + 3 <= _WIDTH
        text += f", {note}" if fits else f",\n{' ' * len(_PREFIX)}{note}"
    return text + ")"


def _notes(tensor: Tensor, has_values: bool) -> list[str]:
    notes = [] if tensor.is_cpu else [f"device='{tensor.device}'"]
    if tensor.is_meta or (not has_values and tensor.ndim != 1):
        notes.append(f"size={tensor.shape}")
    evident = (dtypes.float32, dtypes.int64, dtypes.bool_, dtypes.complex64) if has_values else (dtypes.float32,)
    if tensor.dtype not in evident:
        notes.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        notes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")
    return notes


def _values_text(values: Array) -> str:
    shown = values
    if values.size > _MOST_ELEMENTS:
        for dim, length in enumerate(values.shape):
            if length > 2 * _EDGE:
                # One element more than is printed, so that numpy still sees a gap to mark.
                shown = shown[(slice(None),) * dim + (np.r_[:_EDGE, 0, -_EDGE:0],)]
    shown = shown.astype(compute_type(values.dtype))
    write = _element_writer(shown)
    width = max((len(write(element)) for element in shown[np.isfinite(shown)]), default=1)
    text = np.array2string(
        shown,
        max_line_width=_WIDTH + values.ndim,
        separator=", ",
        prefix=_PREFIX,
        formatter={"all": lambda element: write(element).rjust(width)},
        threshold=0 if values.size > _MOST_ELEMENTS else _MOST_ELEMENTS,
        edgeitems=_EDGE,
    )
    return text.replace(", ..., ", ",  ..., ")


def _element_writer(values: Array) -> Callable[[Any], str]:
    if values.dtype.kind == "c":
        real, imaginary = _element_writer(values.real), _element_writer(values.imag)
        return lambda z: f"{real(z.real)}{'-' if z.imag < 0 else '+'}{imaginary(abs(z.imag))}j"
    if values.dtype.kind != "f":
        return str
    sizes = np.abs(values[np.isfinite(values) & (values != 0)]).astype(np.float64)
    whole = bool(np.all(sizes == np.ceil(sizes)))
    if sizes.size and (sizes.max() > 1000 * sizes.min() or sizes.max() > 1e8 or sizes.min() < 1e-4):
        return "{:.4e}".format
    return "{:#.0f}".format if whole else "{:.4f}".format
