"""A call's arguments as plain data, from which fresh tensors can be made on any device of either engine."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from opshell.engines.embedded.tensor.geometry import contiguous_strides, same_layout, span, strides_in_order
from opshell.engines.tensor_access import Array

Shape = tuple[int, ...]
Layout = Literal["contiguous", "transposed", "channels-last", "strided", "offset", "expanded", "irregular"]
REGULAR_LAYOUTS: tuple[Layout, ...] = ("contiguous", "transposed", "channels-last", "strided", "offset", "expanded")

# By argument name; an argument that is left out takes its default. Tensors are Operands, and dtypes are numpy's.
Sample = dict[str, Any]

GAP = 7  # what lies in a storage between and before a tensor's elements
_LEAST_RANK = {"transposed": 2, "channels-last": 4, "strided": 1, "offset": 1, "expanded": 1}


class DeviceUnderTest:
    """Stands for a Device argument that follows the tensors from device to device."""


class Operand(NamedTuple):
    """A tensor argument."""

    values: Array
    layout: Layout = "contiguous"
    irregular: tuple[Shape, int] = ((), 0)  # the strides and the offset of that layout
    stays_on_cpu: bool = False  # as indices may, in a call on another device
    requires_grad: bool = False

    @property
    def shape(self) -> Shape:
        shape: Shape = self.values.shape
        return shape

    @property
    def is_float(self) -> bool:
        return is_float(self.values.dtype)

    def holding(self, values: Any) -> Operand:
        """Other values, as far as possible in the same layout."""
        changed = self._replace(values=np.asarray(values))
        if self.layout == "irregular":
            fits = changed.shape == self.shape and 0 not in self.irregular[0]
            return changed if fits else changed.laid_out("contiguous")
        return changed.laid_out(self.layout)

    def laid_out(self, layout: Layout) -> Operand:
        """In another layout, if its rank allows that. Expanding repeats the first row."""
        if self.values.ndim < _LEAST_RANK.get(layout, 0) or not self.values.size:
            layout = "contiguous"
        values = np.broadcast_to(self.values[:1], self.shape) if layout == "expanded" else self.values
        return self._replace(values=values, layout=layout)

    def geometry(self) -> tuple[Shape, int]:
        """The strides and the offset."""
        shape, rank = self.shape, self.values.ndim
        dense = contiguous_strides(shape)
        match self.layout:
            case "transposed":
                return strides_in_order(shape, [*range(rank - 2), rank - 1, rank - 2]), 0
            case "channels-last":
                return strides_in_order(shape, [0, *range(2, rank), 1]), 0
            case "strided":
                return tuple(2 * stride for stride in dense), 0
            case "offset":
                return dense, dense[0]
            case "expanded":
                return (0, *dense[1:]), 0
            case "irregular":
                return self.irregular
        return dense, 0

    def storage(self) -> Array:
        """The flat memory that `geometry` describes."""
        if self.layout == "contiguous":
            return self.values.reshape(-1)
        strides, offset = self.geometry()
        flat = np.full(offset + span(self.shape, strides), GAP, self.values.dtype)
        steps = [stride * flat.itemsize for stride in strides]
        np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), offset * flat.itemsize, steps)[...] = self.values
        return flat


def operand_like(values: Array, strides: Sequence[int], offset: int) -> Operand:
    """The operand with this geometry, under its layout's name if it has one."""
    plain = Operand(values)
    for layout in REGULAR_LAYOUTS:
        candidate = plain.laid_out(layout)
        known_strides, known_offset = candidate.geometry()
        if not values.size or (same_layout(values.shape, strides, known_strides) and known_offset == offset):
            return candidate
    return Operand(values, "irregular", (tuple(strides), offset))


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.type.__name__


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # it teaches numpy the name
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


def leaves(label: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What is inside lists, tuples and dicts, each under a label such as `tensors[1]`."""
    if isinstance(value, list | tuple | dict) and not isinstance(value, Operand):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{label}[{key!r}]", member)
    else:
        yield label, value


def map_leaves(change: Callable[[str, Any], Any], label: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(change, f"{label}[{key!r}]", member) for key, member in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, Operand):
        members = [map_leaves(change, f"{label}[{index}]", member) for index, member in enumerate(value)]
        return members if isinstance(value, list) else tuple(members)
    return change(label, value)


def name_in(label: str) -> str:
    """The argument that a label belongs to."""
    return label.partition("[")[0]


def operands(sample: Sample) -> dict[str, Operand]:
    found = (pair for name, value in sample.items() for pair in leaves(name, value))
    return {label: leaf for label, leaf in found if isinstance(leaf, Operand)}


def changed(sample: Sample, change: Callable[[Operand], Operand], only: Sequence[str] | None = None) -> Sample:
    """The sample with each of its tensors changed, or those with these labels."""

    def visit(label: str, leaf: Any) -> Any:
        return change(leaf) if isinstance(leaf, Operand) and (only is None or label in only) else leaf

    return {name: map_leaves(visit, name, value) for name, value in sample.items()}


def laid_out(sample: Sample, layout: Layout, only: Sequence[str] | None = None) -> Sample:
    return changed(sample, lambda operand: operand.laid_out(layout), only)


def with_values(sample: Sample, label: str, values: Array) -> Sample:
    return changed(sample, lambda operand: operand.holding(values), [label])


def with_floats(sample: Sample, change: Callable[[Array], Any]) -> Sample:
    """The sample with new values in its floating point tensors, which keep their dtypes."""

    def visit(operand: Operand) -> Operand:
        if not operand.is_float:
            return operand
        return operand.holding(np.asarray(change(operand.values.astype(np.float64))).astype(operand.values.dtype))

    return changed(sample, visit)


def floats_as(sample: Sample, dtype: str) -> Sample:
    return changed(sample, lambda each: each.holding(each.values.astype(dtype_named(dtype))) if each.is_float else each)


def fingerprint(sample: Sample) -> tuple[Any, ...]:
    """Equal for samples that make the same call."""

    def of_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, Operand):
            return repr(leaf)
        return leaf.shape, leaf.values.dtype, hash(leaf.values.tobytes()), leaf.geometry(), leaf.requires_grad

    return tuple((label, of_leaf(leaf)) for name in sorted(sample) for label, leaf in leaves(name, sample[name]))
