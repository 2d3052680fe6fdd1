"""Checks a kernel's result against the schema before C++, which trusts it, gets to see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opshell.core.schema import Schema, Type
from opshell.engines.pytorch.private import torch

# Makes a tensor of an array, or gives None. Only kernels that get arrays have one.
Wrap = Callable[[Any], Any] | None

_INTEGERS = (int, torch.SymInt)
_REALS = (*_INTEGERS, float, torch.SymFloat)
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "int": _INTEGERS,
    "SymInt": _INTEGERS,
    "float": _REALS,
    "complex": (*_REALS, complex),
    "Scalar": (*_REALS, complex, torch.SymBool),
    "bool": (bool, torch.SymBool),
    "SymBool": (bool, torch.SymBool),
    "str": (str,),
    "NoneType": (type(None),),
}


class Misfit(Exception):
    """A result does not fit the schema. The text completes a sentence whose subject is the kernel."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


def fit_results(schema: Schema, result: Any, wrap: Wrap) -> Any:
    returns = schema.returns
    if len(returns) == 1:
        return _fit(returns[0].type, result, wrap)
    if not returns:
        if result is not None and not (isinstance(result, tuple) and not result):
            raise Misfit(f"returned {_kind_of(result)}, but the schema returns nothing")
        return None
    if not isinstance(result, tuple | list) or len(result) != len(returns):
        raise Misfit(f"returned {_kind_of(result)}, but the schema has {len(returns)} results")
    # Backward ops leave out the gradients that nobody asked for.
    return tuple(
        None if value is None and each.type.kind == "Tensor" else _fit(each.type, value, wrap)
        for each, value in zip(returns, result, strict=True)
    )


def _fit(type_: Type, value: Any, wrap: Wrap) -> Any:
    kind = type_.kind
    if kind == "Tensor":
        return value if isinstance(value, torch.Tensor) else _tensor(value, wrap)
    if kind == "Optional":
        return None if value is None else _fit(type_.elements[0], value, wrap)
    if kind == "List" and isinstance(value, tuple | list):
        return [_fit(type_.elements[0], member, wrap) for member in value]
    if kind == "Tuple" and isinstance(value, tuple | list) and len(value) == len(type_.elements):
        return tuple(_fit(element, member, wrap) for element, member in zip(type_.elements, value, strict=True))
    if kind == "Dict" and isinstance(value, dict):
        return {key: _fit(type_.elements[1], member, wrap) for key, member in value.items()}
    if kind in _PYTHON_TYPES:
        plain = value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value
        if isinstance(plain, _PYTHON_TYPES[kind]):
            return plain
    elif kind not in ("List", "Tuple", "Dict"):
        return value  # PyTorch's own conversion judges the rarer types
    raise Misfit(f"returned {_kind_of(value)} where the schema has {type_}")


def _tensor(value: Any, wrap: Wrap) -> Any:
    tensor = wrap(value) if wrap else None
    if tensor is not None:
        return tensor
    if value is None:
        hint = "does the kernel lack a `return`?"
    elif wrap:
        hint = "return a numpy array or a numpy scalar"
    else:
        hint = "this kernel gets Tensors and returns Tensors; from_numpy(array) makes one"
    raise Misfit(f"returned {_kind_of(value)} where the schema has Tensor", hint)


def _kind_of(value: Any) -> str:
    if value is None:
        return "None"
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}"
    name = type(value).__name__
    size = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name}{size}"
