"""Contractions of tensors, reduced to matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any, NamedTuple

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.geometry import wrap_dims
from opshell.engines.embedded.tensor.tensor import Tensor

Label = str | int  # a letter, or a dimension under an ellipsis, counted from the ellipsis's end as -1, -2, …


class Term(NamedTuple):
    tensor: Any
    labels: list[Label]

    def length(self, label: Label) -> int:
        return int(self.tensor.shape[self.labels.index(label)])

    def ordered(self, labels: list[Label]) -> Any:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def summed_but_for(self, kept: set[Label]) -> Term:
        dims = [dim for dim, label in enumerate(self.labels) if label not in kept]
        if not dims:
            return self
        return Term(self.tensor.sum(dims), [label for label in self.labels if label in kept])


def _labels(subscripts: str, ellipsis_length: int) -> list[Label]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", subscripts):
        raise OpRuntimeError(f"einsum's subscripts are letters and at most one '...', not {subscripts!r}")
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *(range(-ellipsis_length, 0) if ellipsis else ()), *after]


def _term(tensor: Tensor, subscripts: str) -> Term:
    """A label that is repeated takes the diagonal."""
    labels = _labels(subscripts, tensor.ndim - len(subscripts.replace("...", "")))
    if len(labels) != tensor.ndim:
        raise OpRuntimeError(f"einsum's subscripts {subscripts!r} do not fit the shape {list(tensor.shape)}")
    for label in list(labels):
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if tensor.shape[first] != tensor.shape[second]:
                raise OpRuntimeError(f"einsum's {subscripts!r} repeats {label} for unequal sizes: {list(tensor.shape)}")
            tensor = tensor.diagonal(0, first, second)
            labels = [other for dim, other in enumerate(labels) if dim not in (first, second)] + [label]
    return Term(tensor, labels)


def _result_labels(inputs: str, output: str | None, terms: list[Term]) -> list[Label]:
    known = {label for term in terms for label in term.labels}
    if output is None:
        output = "..." + "".join(sorted(c for c, count in Counter(inputs).items() if count == 1 and c.isalpha()))
    labels = _labels(output, sum(isinstance(label, int) for label in known))
    if len(set(labels)) < len(labels) or not known.issuperset(labels):
        raise OpRuntimeError(f"each subscript of einsum's result {output!r} must appear once, and in an operand too")
    return labels


def _contracted(left: Term, right: Term, kept: set[Label]) -> Term:
    """The product of two terms, summed over all labels but these."""
    for label in [label for label in left.labels if label in right.labels]:
        lengths = left.length(label), right.length(label)
        if lengths[0] == lengths[1]:
            continue
        if 1 not in lengths:
            name = label if isinstance(label, str) else "..."
            raise OpRuntimeError(f"a contraction over {name!r} meets the sizes {lengths[0]} and {lengths[1]}")
        left, right = (_without(left, label), right) if lengths[0] == 1 else (left, _without(right, label))
    left, right = left.summed_but_for(kept.union(right.labels)), right.summed_but_for(kept.union(left.labels))
    batch = [label for label in left.labels if label in right.labels and label in kept]
    inner = [label for label in left.labels if label not in kept]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    lengths_of = {label: term.length(label) for term in (left, right) for label in term.labels}
    b, m, k, n = ([lengths_of[label] for label in group] for group in (batch, rows, inner, columns))
    first, second = left.ordered(batch + rows + inner), right.ordered(batch + inner + columns)
    if math.prod(k) == 1:
        product = first.reshape(b + m + [1] * len(n)) * second.reshape(b + [1] * len(m) + n)
    else:
        first, second = first.reshape([*map(math.prod, (b, m, k))]), second.reshape([*map(math.prod, (b, k, n))])
        product = first.bmm(second).view(b + m + n)
    return Term(product, batch + rows + columns)


def _without(term: Term, label: Label) -> Term:
    """A dimension of size 1 broadcasts, so it is as good as absent."""
    return Term(term.tensor.squeeze(term.labels.index(label)), [other for other in term.labels if other != label])


@composite("einsum")
def einsum(aten: Aten, equation: str, tensors: list[Tensor], path: list[int] | None) -> Any:
    """Operands are contracted from left to right. A `path` could change only the cost."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    subscripts = inputs.split(",")
    if len(subscripts) != len(tensors):
        raise OpRuntimeError(f"einsum's equation {equation!r} is for {len(subscripts)} operands, not {len(tensors)}")
    result, *others = terms = list(map(_term, tensors, subscripts))
    labels = _result_labels(inputs, output if arrow else None, terms)
    for index, term in enumerate(others, 1):
        result = _contracted(result, term, set(labels).union(*(later.labels for later in others[index:])))
    return result.summed_but_for(set(labels)).ordered(labels)


@composite("tensordot")
def tensordot(aten: Aten, self: Tensor, other: Tensor, dims_self: list[int], dims_other: list[int]) -> Any:
    if len(dims_self) != len(dims_other):
        raise OpRuntimeError(f"tensordot cannot pair the dimensions {list(dims_self)} with {list(dims_other)}")
    mine, theirs = wrap_dims(dims_self, self.ndim), wrap_dims(dims_other, other.ndim)
    for dim, other_dim in zip(mine, theirs, strict=True):
        length, other_length = self.size(dim), other.size(other_dim)
        if other_length == 1 != length:
            self = self.sum([dim], True, dtype=self.dtype)
        elif length == 1 != other_length:
            other = other.sum([other_dim], True, dtype=other.dtype)
        elif length != other_length:
            raise OpRuntimeError(f"tensordot cannot contract the size {length} with {other_length}")
    rows = [dim for dim in range(self.ndim) if dim not in mine]
    columns = [dim for dim in range(other.ndim) if dim not in theirs]
    m, n = [self.shape[dim] for dim in rows], [other.shape[dim] for dim in columns]
    inner = math.prod(self.size(dim) for dim in mine)
    left = self.permute([*rows, *mine]).reshape([math.prod(m), inner])
    right = other.permute([*theirs, *columns]).reshape([inner, math.prod(n)])
    return aten.mm.default(left, right).reshape(m + n)


@composite("inner")
def inner_product(aten: Aten, self: Tensor, other: Tensor) -> Any:
    if not self.ndim or not other.ndim:
        return self * other
    if self.shape[-1] != other.shape[-1]:
        raise OpRuntimeError(f"inner needs equal last dimensions, not {list(self.shape)} and {list(other.shape)}")
    return aten.tensordot.default(self, other, [-1], [-1])
