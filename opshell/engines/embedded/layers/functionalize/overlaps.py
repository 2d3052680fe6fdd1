"""Detects a call that writes the same element through two arguments. Separate clones of them would get it wrong."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.layers.functionalize.tensors import FunctionalTensor, on_plain_tensors, unwrap, wrap
from opshell.engines.embedded.layers.functionalize.views import laid_out_as
from opshell.engines.embedded.layers.inplace_or_view import written
from opshell.engines.embedded.tensor.array_kernels import map_tensors
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor


def minding_overlaps(op: Operator, route: Route) -> Route:
    def careful(*values: Any) -> Any:
        targets = [tensor for tensor in written(op, values) if isinstance(tensor, FunctionalTensor)]
        if len({tensor.root for tensor in targets}) < len(targets):
            with on_plain_tensors(runtime_of(op)):
                if any(_overlap(*pair) for pair in itertools.combinations(targets, 2)):
                    return _write_to_cloned_roots(op, values, targets)
        return route(*values)

    return careful


def _overlap(first: FunctionalTensor, second: FunctionalTensor) -> bool:
    return first.root is second.root and np.shares_memory(first.read()._array, second.read()._array)


def _write_to_cloned_roots(op: Operator, values: Sequence[Any], targets: list[FunctionalTensor]) -> Any:
    clones = {root: laid_out_as(root.value, root.value.clone()) for root in {tensor.root for tensor in targets}}
    originals: dict[Tensor, Tensor] = {}

    def on_clone(tensor: Tensor) -> Any:
        if not isinstance(tensor, FunctionalTensor) or tensor.root not in clones:
            return unwrap(tensor)
        view = tensor.within(clones[tensor.root])
        originals[view] = tensor
        return view

    result = op.dispatch(map_tensors(on_clone, values))
    for root, clone in clones.items():
        root.value = clone
        root.generation += 1
    return map_tensors(lambda tensor: originals[tensor] if tensor in originals else wrap(tensor), result)
