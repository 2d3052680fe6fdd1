"""The tensors of a functionalized program. Each holds its value, and the steps that lead to it from a shared base."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opshell.engines.pytorch.private.lookup import need, torch

_FEATURE = "a functional twin whose arguments overlap"
_sync = need("_sync")
_is_functional = need("_is_functional_tensor")
_from_functional = need("_from_functional_tensor")
_to_functional = need("_to_functional_tensor", _FEATURE)
_commit_update = need("_functionalize_commit_update", _FEATURE)
_take_storage = need("_functionalize_unsafe_set", _FEATURE)
_view_steps = need("_C._functionalization.get_view_meta_sequence", _FEATURE)
_replay = need("_C._functionalization.apply_view_meta_sequence", _FEATURE)
_InverseMode = need("_C._functionalization.InverseReturnMode", _FEATURE)


def unwrap(tensor: torch.Tensor) -> torch.Tensor:
    """The present value of a tensor that is being functionalized; any other tensor itself."""
    if not _is_functional(tensor):
        return tensor
    _sync(tensor)
    return _from_functional(tensor)


def as_true_views(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Functional tensors with the same values as these, which have one base. Their values are views of that base."""
    base = _base_of(tensors[0])

    def as_view(tensor: torch.Tensor) -> torch.Tensor:
        try:
            return _to_functional(_replay(base, [_keeping_views(step) for step in _view_steps(tensor)]))
        except RuntimeError:  # a `reshape` that the base's strides do not allow, and so is a copy in the plain program
            return tensor

    return [as_view(tensor) for tensor in tensors]


def _base_of(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch has no function for this. But a tensor with no steps becomes the base as it catches up with a storage.

    It catches up only if the two have counted different numbers of writes, which holds for one of any two counts.
    """
    value = unwrap(tensor)
    for writes in (0, 1):
        reader = _to_functional(value)
        if writes:
            _commit_update(reader)
            _sync(reader)
        _take_storage(reader, tensor)
        if (base := unwrap(reader)) is not value:
            return base
    return value


def _keeping_views(step: Any) -> Any:
    """In a step's fields, the flag `reapply_views` stands just before the inverse's mode."""
    fields = list(step.as_tuple())
    for index, field in enumerate(fields):
        if isinstance(field, _InverseMode):
            fields[index - 1] = True
    return type(step)(tuple(fields))
