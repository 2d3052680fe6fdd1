"""A sample is the arguments of one call as plain data, from which fresh tensors can be made on any device."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from opshell.core import trees
from opshell.core.tensor_spec import Constant, Layout, Shape, StoredCall, TensorSpec, numpy_dtype
from opshell.engines.tensor_access import Array

# By argument name; an argument that is left out takes its default. A tensor or a device without a device's name goes
# to the device under test. One that has a name stays there, as indices and scalars may on the CPU.
Sample = dict[str, Any]

DEVICE_UNDER_TEST = Constant("device", "")
LARGE = 1 << 20  # elements; a larger sample gets few variations, and only the core checks
MOST_TENSORS = 4  # of a call's tensors, this many are varied one at a time


def sample_of(call: StoredCall) -> Sample:
    home = call.device

    def moved(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return leaf._replace(device="") if leaf.device == home else leaf
        return DEVICE_UNDER_TEST if leaf == Constant("device", home) else leaf

    return {name: trees.map_leaves(moved, value) for name, value in call.arguments.items()}


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.type.__name__


def is_index(tensor: TensorSpec) -> bool:
    """Whether it has a dtype that indices, lengths and offsets come in."""
    return tensor.dtype in ("int32", "int64")


def name_in(label: str) -> str:
    """The argument that a label such as `tensors[1]` belongs to."""
    return label.partition("[")[0]


def labelled(arguments: dict[str, Any], kind: type = object) -> dict[str, Any]:
    found = (pair for name, value in arguments.items() for pair in trees.labelled(name, value))
    return {label: leaf for label, leaf in found if isinstance(leaf, kind)}


def operands(sample: Sample) -> dict[str, TensorSpec]:
    """The tensors, by label."""
    return labelled(sample, TensorSpec)


def shapes_in(sample: Sample) -> dict[str, Shape]:
    return {label: each.shape for label, each in operands(sample).items()}


def counts_in(sample: Sample) -> dict[str, int]:
    """The integers that are not in tensors, by label."""
    return {label: each for label, each in labelled(sample).items() if type(each) is int}


def largest_size(sample: Sample) -> int:
    return max((tensor.size for tensor in operands(sample).values()), default=0)


def changed(sample: Sample, change: Callable[[TensorSpec], TensorSpec], only: Collection[str] | None = None) -> Sample:
    """The sample with each of its tensors changed, or those with these labels."""
    return changed_by_label(sample, lambda label, tensor: change(tensor) if only is None or label in only else tensor)


def changed_by_label(sample: Sample, change: Callable[[str, TensorSpec], TensorSpec]) -> Sample:
    def visit(label: str, leaf: Any) -> Any:
        return change(label, leaf) if isinstance(leaf, TensorSpec) else leaf

    return {name: trees.map_labelled(visit, name, value) for name, value in sample.items()}


def laid_out(sample: Sample, layout: Layout, only: Collection[str] | None = None) -> Sample:
    return changed(sample, lambda tensor: tensor.laid_out(layout), only)


def plain(sample: Sample) -> Sample:
    """The same values, each tensor contiguous, in memory of its own, and without a pending conjugation or sign."""
    return changed(sample, lambda tensor: tensor.laid_out("contiguous")._replace(conj=False, neg=False))


def is_plain(sample: Sample) -> bool:
    tensors = operands(sample).values()
    return all(each.layout == "contiguous" and each.storage is None and not (each.conj or each.neg) for each in tensors)


def with_values(sample: Sample, label: str, values: Array) -> Sample:
    return changed(sample, lambda tensor: tensor.holding(values), [label])


def with_floats(sample: Sample, change: Callable[[Array], Any], only: Collection[str] | None = None) -> Sample:
    """The sample with new values in its floating point tensors, which keep their dtypes."""

    def visit(tensor: TensorSpec) -> TensorSpec:
        if not tensor.is_float:
            return tensor
        return tensor.holding(np.asarray(change(tensor.values.astype(np.float64))).astype(tensor.values.dtype))

    return changed(sample, visit, only)


def cast(tensor: TensorSpec, dtype: str) -> TensorSpec:
    return tensor if tensor.dtype == dtype else tensor.holding(tensor.values.astype(numpy_dtype(dtype)))


def floats_as(sample: Sample, dtype: str, only: Collection[str] | None = None) -> Sample:
    return changed(sample, lambda tensor: cast(tensor, dtype) if tensor.is_float else tensor, only)


def fingerprint(*parts: object) -> int:
    """Equal for samples that make the same call, in any process."""
    text = repr(trees.outline(lambda leaf: leaf.digest if isinstance(leaf, TensorSpec) else repr(leaf), parts))
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest(), "little")


def keeps_relations(base: Sample, sample: Sample) -> bool:
    """Whether a variation surely respects what a kernel may assume about sizes, dtypes and indices without checking."""
    before, after = labelled(base), labelled(sample)
    if before.keys() != after.keys() or operands(base).keys() != operands(sample).keys():
        return False
    pairs = [(old, after[label]) for label, old in operands(base).items()]
    if any((old.dtype, old.device) != (new.dtype, new.device) for old, new in pairs):
        return False
    counts = [(old, after[label]) for label, old in before.items() if int in (type(old), type(after[label]))]
    indices = [(old, new) for old, new in pairs if is_index(old)]
    are_alike = all(len({tensor.shape for tensor in side}) == 1 for side in zip(*pairs, strict=True))
    if not are_alike:  # a flag such as `transposed` may say which sizes must match
        counts += [(old, after[label]) for label, old in before.items() if isinstance(old, bool | str)]
    if all(old.shape == new.shape for old, new in pairs):
        return all(old == new for old, new in counts) and all(np.array_equal(a.values, b.values) for a, b in indices)
    return are_alike and len(pairs[0][0].shape) == len(pairs[0][1].shape) and not counts and not indices
