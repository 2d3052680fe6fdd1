"""Derivatives of embeddings."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import Calling, derivative
from opshell.engines.embedded.aten.rules import Aten
from opshell.engines.embedded.tensor.tensor import Tensor

derivative(
    "embedding",
    weight=lambda aten, grad, indices, weight_shape, padding_idx, scale_grad_by_freq, sparse: aten.embedding_backward(
        grad, indices, weight_shape[0], padding_idx, scale_grad_by_freq, sparse
    ),
)


def _of_table(
    aten: Aten,
    grad: Tensor,
    weight_shape: tuple[int, int],
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int,
    result1: Tensor,
    result2: Tensor,
    result3: Tensor,
) -> Any:
    options = weight_shape[0], scale_grad_by_freq, mode, sparse, per_sample_weights, padding_idx
    return aten._embedding_bag_backward.default(grad, indices, offsets, result1, result2, result3, *options)


derivative(
    "_embedding_bag",
    weight=_of_table,
    per_sample_weights=Calling(
        "_embedding_bag_per_sample_weights_backward", "grad weight indices offsets result1 mode padding_idx"
    ),
)
