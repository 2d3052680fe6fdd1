"""Keeping the Python hook on every op while a block runs, whatever its code registers, and leaving none behind."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.machinery import ExtensionFileLoader
from typing import Any

from opshell.engines.pytorch import private, tables
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.exemptions import python_hook_exemptions
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY, Hook, Hooks
from opshell.engines.pytorch.tracing.key_sharing import shared_key
from opshell.engines.pytorch.tracing.layers import Layer, lent_layers, note
from opshell.engines.pytorch.tracing.patches import SharedPatches, call_from_outside, wrapped_by
from opshell.engines.pytorch.tracing.routes import Router

# C++ registers its kernels as it is loaded.
_EXTENSION_LOADS = (
    (ctypes.CDLL, "__init__"),
    (ExtensionFileLoader, "create_module"),
    (ExtensionFileLoader, "exec_module"),
)


class _PythonHook:
    """The first block installs it, and the last one removes it. An op that no layer needs falls through the key."""

    def __init__(self) -> None:
        self.router = Router()
        self._hooks = Hooks(self.router.hook)
        self._fallthroughs = Hooks(lambda op: private.fallthrough)
        self._pauses = 0
        self.shadowed: dict[str, Hook] = {}  # by op, the way on to a native trace that was there first
        self._patches = SharedPatches(self._make_patches)

    @property
    def is_installed(self) -> bool:
        return shared_key.hooks is self

    @contextmanager
    def serving(self, layer: Layer) -> Iterator[None]:
        """The layer must be in `lent_layers`."""
        with self._patches.applied():
            try:
                with shared_key.lock:
                    if any(map(layer.needs_hook, self._fallthroughs.ops)):
                        self._fallthroughs.remove_all()
                    if not self._pauses and (not self._hooks.ops or not self._fallthroughs.ops):
                        self._add(private.all_op_names())
                yield
            finally:
                self.router.forget_layers()

    @contextmanager
    def paused(self) -> Iterator[None]:
        try:
            with shared_key.lock:
                self._pauses += 1
                self._remove_all()
            yield
        finally:
            with shared_key.lock:
                self._pauses -= 1
                if not self._pauses and self.is_installed:
                    self._add(private.all_op_names())

    def adopt(self, op: str) -> bool:
        with shared_key.lock:
            if self._pauses:
                note(notes.THREADS_DURING_PAUSE)
            if self._pauses or not self.is_installed:
                return False
            if op not in self._hooks.ops:  # PyTorch is about to call it, so it cannot be a fallthrough
                self._hook([op])
            return True

    def _add(self, ops: list[str]) -> None:
        layers = {layer for layers in lent_layers for layer in layers}
        hooked, passed = self._hooks.ops, self._fallthroughs.ops
        ops = [op for op in ops if op not in hooked and op not in passed]
        needed = {op for layer in layers for op in ops if layer.needs_hook(op)}
        # A BackendSelect kernel adds the thread's keys anew, and PyTorch refuses to redispatch to a fallthrough.
        needed.update(op for op in ops if op not in needed and private.has_kernel(op, private.KEYS["BackendSelect"]))
        self._hook([op for op in ops if op in needed])
        self._fallthroughs.add(op for op in ops if op not in needed)

    def _hook(self, ops: list[str]) -> None:
        if any(layer.is_native for layers in lent_layers for layer in layers):
            for op in ops:
                with suppress(RuntimeError):  # it has kernels and no schema
                    self.shadowed[op] = private.computed_kernel(op, HOOK_KEY).call_boxed
        self._hooks.add(ops)

    def _make_patches(self) -> Iterator[AbstractContextManager[object]]:
        stop = ExitStack()
        stop.callback(self._stop)
        yield stop
        tables.fallbacks.cache_clear()
        tables.fallbacks()  # it registers an op for a moment, which is cheaper before the patches
        shared_key.hooks = self
        yield wrapped_by(*private.LIBRARY_IMPL, self._change_kernels)
        yield wrapped_by(*private.LIBRARY_FALLBACK, self._change_fallbacks_too)
        for owner, name in (private.LIBRARY_DEFINE, *_EXTENSION_LOADS):
            yield wrapped_by(owner, name, self._change_ops_too)
        yield wrapped_by(*private.LIBRARY_RESET, self._reset_library)
        yield from python_hook_exemptions()

    def _stop(self) -> None:
        with shared_key.lock:
            shared_key.hooks = None
            self._remove_all()

    def _remove_all(self) -> None:
        if len(shared_key.threads) > 1:
            shared_key.retired_hooks = self._hooks.references() or shared_key.retired_hooks
        self._hooks.remove_all()
        self._fallthroughs.remove_all()
        self.shadowed.clear()
        self.router.forget_kernels()

    def _change_kernels(self, change: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return call_from_outside(change, args, kwargs)
        finally:
            self.router.forget_kernels()

    def _change_fallbacks_too(self, change: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._change_kernels(change, *args, **kwargs)
        finally:
            tables.fallbacks.cache_clear()

    def _change_ops_too(self, change: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A new op is adopted at its first call, unless a native trace would get that call first."""
        result = self._change_fallbacks_too(change, *args, **kwargs)
        with shared_key.lock:
            if self.shadowed:
                self._add(private.all_op_names())
        return result

    def _reset_library(self, reset: Callable[[Any], None], library: Any) -> None:
        self._change_fallbacks_too(reset, library)
        with shared_key.lock:
            self._hooks.remove_orphans()
            self._fallthroughs.remove_orphans()


python_hook = _PythonHook()
