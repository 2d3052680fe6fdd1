"""PyTorch's OpInfo database, and a way to see which ATen calls its samples make."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from opshell.core.errors import UnsupportedError
from opshell.engines.pytorch.private.lookup import need

_Mode = need("utils._python_dispatch.TorchDispatchMode")


@functools.cache
def op_infos() -> list[Any]:
    try:
        return list(importlib.import_module("torch.testing._internal.common_methods_invocations").op_db)
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"--opinfo uses PyTorch's test tools, which need the package {error.name}",
            hint=f"run pip install {error.name}",
        ) from None


class Watching(_Mode):  # type: ignore[misc,valid-type]
    """Shows each ATen call to a function, as the op's name and its arguments by name, before it runs."""

    def __init__(self, watch: Callable[[str, dict[str, Any]], None]) -> None:
        super().__init__()
        self._watch = watch

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        names = (argument.name for argument in op._schema.arguments)
        self._watch(op.name(), dict(zip(names, args, strict=False)) | (kwargs or {}))
        return op(*args, **(kwargs or {}))
