"""A sample in other sizes, with its indices and counts kept consistent where that can be told."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from opshell.core import trees
from opshell.core.tensor_spec import Shape, TensorSpec
from opshell.tools.check import numbers
from opshell.tools.check.choices import is_dim
from opshell.tools.check.samples import Sample, changed, changed_by_label, is_index, operands, shapes_in


class Dimension(NamedTuple):
    """Axes of a sample's tensors that change together."""

    size: int
    axes: frozenset[tuple[str, int]]  # an axis of twice the size stays twice as long


def reshaped(sample: Sample, new_shape: Callable[[Shape], Shape], only: Collection[str] | None = None) -> Sample:
    seeds = itertools.count()
    return changed(sample, lambda each: numbers.resized(each, new_shape(each.shape), next(seeds)), only)


def sizes_in(sample: Sample) -> list[int]:
    return sorted({size for tensor in operands(sample).values() for size in tensor.shape})


def with_size(sample: Sample, old: int, new: int) -> Sample:
    """Every axis of one size gets another, so that those that must match go on matching."""
    return resized(sample, _of_size(sample, old), new, counts=False)


def resized(sample: Sample, dimension: Dimension, new: int, *, counts: bool = True) -> Sample:
    """With `counts`, integer arguments that equal the old size follow it, as a `normalized_shape` must."""
    old, seeds = dimension.size, itertools.count()
    tensors = operands(sample).values()
    has_indices = not all(map(is_index, tensors))

    def resize(label: str, tensor: TensorSpec) -> TensorSpec:
        shape, seed = _shape_at(label, tensor.shape, dimension, new), next(seeds)
        if shape != tensor.shape:
            tensor = numbers.resized(tensor, shape, seed)
        # Scaling keeps indices in range, offsets in order, and a length that was the whole size whole.
        if has_indices and is_index(tensor) and 0 < new < old and tensor.size and tensor.values.max() >= new:
            tensor = tensor.holding(tensor.values * new // old)
        return tensor

    def follow(value: Any) -> Any:
        return new if type(value) is int and value == old else value

    sample = changed_by_label(sample, resize) if old else sample
    if not counts or old < 2:
        return sample
    return {name: value if is_dim(name) else trees.map_leaves(follow, value) for name, value in sample.items()}


def largest_size_at(sample: Sample, dimension: Dimension, new: int) -> int:
    """What `resized` would give, without making it."""
    tensors = operands(sample).items()
    return max((math.prod(_shape_at(label, each.shape, dimension, new)) for label, each in tensors), default=0)


def _shape_at(label: str, shape: Shape, dimension: Dimension, new: int) -> Shape:
    axes = enumerate(shape)
    return tuple(size // dimension.size * new if (label, axis) in dimension.axes else size for axis, size in axes)


def dimensions(sample: Sample, *, is_validated: bool) -> list[Dimension]:
    """The largest first. Equal axes of unlike tensors change apart only if the reference refuses sizes that misfit."""
    shapes = shapes_in(sample)
    found, sizes = [], [size for size in sizes_in(sample) if size]
    for size in reversed(sizes):
        whole = _of_size(sample, size)
        if len({shapes[label] for label, _ in whole.axes}) == 1 or is_validated:
            by_place: dict[int, set[tuple[str, int]]] = {}
            for label, axis in whole.axes:
                by_place.setdefault(axis - len(shapes[label]), set()).add((label, axis))
            found += [Dimension(size, frozenset(axes)) for _, axes in sorted(by_place.items(), reverse=True)]
        found.append(whole)
        # A gated activation reads twice as many columns as it writes.
        labels = {label for label, _ in whole.axes}
        doubles = {(label, len(shape) - 1) for label, shape in shapes.items() if shape[-1:] == (2 * size,)}
        if size > 1 and any(label not in labels for label, _ in doubles):
            found.append(Dimension(size, whole.axes | doubles))
    return list(dict.fromkeys(found))


def _of_size(sample: Sample, size: int) -> Dimension:
    tensors = operands(sample).items()
    axes = ((label, axis) for label, tensor in tensors for axis, each in enumerate(tensor.shape) if each == size)
    return Dimension(size, frozenset(axes))
