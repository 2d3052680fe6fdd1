"""Floating point tensors that are not free numbers, so that a variation must not change them at will."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opshell.core.tensor_spec import TensorSpec
from opshell.engines.tensor_access import Array
from opshell.tools.check.samples import Sample, changed_by_label, operands

_SHORTEST_TABLE = 8  # fewer values may be in order by chance


def keeping_structure(real: Sample) -> Callable[[Sample], Sample] | None:
    """What mends a variation of a real call, if that has tables or columns of indices beside its first tensor.

    A table is a sorted vector, as a codebook or the edges of buckets are. A column of whole numbers among other
    numbers holds indices, as the first column of `roi_align`'s boxes does.
    """
    tensors = operands(real)
    floats = {label: each.values.astype(np.float64) for label, each in list(tensors.items())[1:] if _is_small(each)}
    tables = {label: values for label, values in floats.items() if _is_table(values)}
    # Nothing else has to change with the size of such a table, so the kernel may well count on that size.
    fixed = {label for label in tables if sum(tables[label].size in each.shape for each in tensors.values()) == 1}
    columns = {label: found for label, values in floats.items() if (found := _index_columns(values)).any()}

    def mended(sample: Sample) -> Sample:
        is_resized = any(
            label in tensors and each.shape != tensors[label].shape for label, each in operands(sample).items()
        )

        def mend(label: str, tensor: TensorSpec) -> TensorSpec:
            if label in tables and (tensor.shape == tables[label].shape or label in fixed):
                values = tables[label]
            elif label in tables and len(tensor.shape) == 1:
                values = np.linspace(tables[label][0], tables[label][-1], tensor.size)
            elif label in columns and tensor.shape[-1:] == columns[label].shape:
                values = np.where(columns[label], 0 if is_resized else floats[label], tensor.values)
            else:
                return tensor
            if tensor.layout == "expanded":  # that would repeat its first row, and undo this
                tensor = tensor.laid_out("contiguous")
            return tensor.holding(values.astype(tensor.values.dtype))

        return changed_by_label(sample, mend)

    return mended if tables or columns else None


def _is_small(tensor: TensorSpec) -> bool:
    return tensor.is_float and 0 < tensor.size <= 1 << 16


def _is_table(values: Array) -> bool:
    return values.ndim == 1 and values.size >= _SHORTEST_TABLE and bool((values[1:] > values[:-1]).all())


def _index_columns(values: Array) -> Array:
    if values.ndim != 2:
        return np.zeros(0, bool)
    are_whole = ((values == np.round(values)) & (values >= 0)).all(axis=0)
    if are_whole.all():  # as in boxes of whole pixels, whose first column is still the smallest
        return np.asarray((np.arange(values.shape[1]) == 0) & (values[:, 0].max() < values.max() / 2))
    return np.asarray(are_whole)
