"""Those of a session's names that the shell itself uses, with the types that both engines give them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol


class KeySet(Protocol):
    def __or__(self, other: KeySet, /) -> KeySet: ...


class EngineNames(Protocol):
    ops: Any  # `torch.ops`, which makes its attributes on demand
    Tensor: type
    Library: type
    fallthrough_kernel: object
    DispatchKeySet: Callable[[object], KeySet]
    parse_key: Callable[[str], object]
    exclude_keys: Callable[[KeySet], AbstractContextManager[object]]

    def empty(self, size: tuple[int, ...], *, dtype: object, device: str) -> object: ...
