"""The names that a session starts with. They are PyTorch's own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from opshell.core.errors import UnsupportedError
from opshell.engines.pytorch import calls, functional, private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.public_names import FROM_LIBRARY, FROM_TORCH

_EMBEDDED_ONLY = ("capture", "static", "register_native", "foreign", "add_listener")


def session_names() -> dict[str, Any]:
    return {
        **{name: getattr(torch, name) for name in FROM_TORCH},
        **{name: getattr(torch.library, name) for name in FROM_LIBRARY},
        **{name: _refusal(name) for name in _EMBEDDED_ONLY},
        "torch": torch,
        "np": np,
        "aten": torch.ops.aten,
        "bool_": torch.bool,
        "functionalize": torch.func.functionalize,
        "parse_schema": functools.partial(private.parse_schema, allow_typevars=False),
        "DispatchKey": private.DispatchKey,
        "DispatchKeySet": private.DispatchKeySet,
        "parse_key": private.parse_key,
        "dispatch_keys": private.tensor_keys,
        "keys_below": private.keys_below,
        "exclude_keys": private.ExcludeKeys,
        "include_key": private.IncludeKey,
        "redispatch": calls.redispatch,
        "register_functional_op": functional.register_functional_op,
    }


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{name} needs the embedded engine: start opshell without --torch")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse
