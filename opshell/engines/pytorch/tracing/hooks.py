"""The kernels at PythonDispatcher: one for each op."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from opshell.core.op_names import op_name
from opshell.engines.pytorch import private

# Called with the key set and then the op's arguments.
Hook = Callable[..., Any]

HOOK_KEY = private.DispatchKey.PythonDispatcher


class Hooks:
    """Registered hooks. They belong to one library for each namespace, and so leave a namespace at a time."""

    def __init__(self, make_hook: Callable[[str], Hook]) -> None:
        self.ops: set[str] = set()
        self._make_hook = make_hook
        self._namespaces: dict[str, tuple[Any, list[str]]] = {}

    def add(self, ops: Iterable[str]) -> None:
        for op in ops:
            namespace = op_name(op).namespace
            if namespace not in self._namespaces:
                self._namespaces[namespace] = (private.open_library("IMPL", namespace, "", private.HIDDEN_FILE, 0), [])
            library, hooked = self._namespaces[namespace]
            private.raw_impl(library, op, HOOK_KEY, self._make_hook(op), True)
            hooked.append(op)
            self.ops.add(op)

    def remove_all(self) -> None:
        for namespace in list(self._namespaces):
            self._remove(namespace)

    def remove_orphans(self) -> None:
        """A hook keeps a removed op's entry alive, and in it PyTorch's pointer to a freed Python object."""
        if not self.ops:
            return
        undefined = private.ops_without_schema()
        for namespace in {op_name(op).namespace for op in undefined & self.ops}:
            hooked = self._namespaces[namespace][1]
            self._remove(namespace)
            self.add(op for op in hooked if op not in undefined)

    def references(self) -> list[object]:
        """What keeps the hooks' C++ objects alive. Another thread may be inside one, waiting for the GIL."""
        return [private.computed_kernel(op, HOOK_KEY) for _, hooked in self._namespaces.values() for op in hooked]

    def _remove(self, namespace: str) -> None:
        if namespace in self._namespaces:  # a library's finalizer can get here first
            private.raw_reset(self._namespaces[namespace][0])
            self.ops.difference_update(self._namespaces.pop(namespace)[1])
