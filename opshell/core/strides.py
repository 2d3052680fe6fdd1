"""Arithmetic on strides that both engines and the tools need. Strides count elements, as in PyTorch, not bytes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of memory lie from a tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def strides_in_order(shape: Sequence[int], outermost_first: Iterable[int]) -> tuple[int, ...]:
    """Strides without gaps, for dimensions that lie in memory in this order."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(list(outermost_first)):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)
