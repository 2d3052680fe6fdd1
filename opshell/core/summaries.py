"""How a hop's arguments are written: `f32[2,3]@xla`."""

from __future__ import annotations

from collections.abc import Iterable

_SHORT_KINDS = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))


def tensor_summary(dtype: str, shape: Iterable[object], device: str) -> str:
    """`dtype` is PyTorch's name without its module. The device is left out for a CPU tensor."""
    short = next((brief + dtype[len(kind) :] for kind, brief in _SHORT_KINDS if dtype.startswith(kind)), dtype)
    return f"{short}[{','.join(map(str, shape))}]" + ("" if device == "cpu" else f"@{device}")
