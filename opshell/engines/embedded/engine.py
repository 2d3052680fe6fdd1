"""The engine protocol, on opshell's own dispatcher."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from opshell.core import keys as key_bits
from opshell.core.catalogue import Catalogue
from opshell.core.errors import CommandError
from opshell.core.kernel_source import AttachedKernel, KernelSource
from opshell.core.op_names import FALLBACK
from opshell.core.precedence import build_table
from opshell.core.records import OpDescription, Registration, Table
from opshell.core.schema import Schema
from opshell.engines.embedded.built_ins import new_runtime
from opshell.engines.embedded.dispatch import operator
from opshell.engines.embedded.dispatch.dispatcher import Stacks
from opshell.engines.embedded.dispatch.kernels import python_kernel
from opshell.engines.embedded.dispatch.keyset import DispatchKeySet
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.layers.cpu_fallback import cpu_fallback
from opshell.engines.embedded.names import session_names
from opshell.engines.embedded.tensor.array_kernels import array_kernel
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.intercept import Handler, Interest
from opshell.engines.protocol import Backend, Kernel, Undo

if TYPE_CHECKING:
    from opshell.engines.recorder import Recorder
    from opshell.engines.tensor_access import TensorAccess


class EmbeddedEngine:
    name: Literal["embedded", "pytorch"] = "embedded"
    cpu_fallback = staticmethod(cpu_fallback)

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.runtime = new_runtime(catalogue)

    def names(self) -> dict[str, Any]:
        return session_names(self.runtime)

    def op_names(self) -> Collection[str]:
        return self.runtime.op_names()

    def overloads(self, name: str) -> Sequence[str]:
        return self.runtime.overloads(name)

    def schema(self, op: str) -> Schema:
        return self.runtime.operator(op).schema

    def handle(self, op: str) -> Any:
        return self.runtime.operator(op)

    def describe(self, op: str) -> OpDescription:
        found = self.runtime.operator(op)
        registrations = _registrations(op, self.runtime.kernels_of(op))
        return OpDescription(op, str(found.schema), found.source.record, tuple(map(str, found.tags)), registrations)

    def table(self, op: str) -> Table:
        described = self.describe(op)
        return build_table(
            op, described.schema, described.registrations, _registrations(FALLBACK, self.runtime.fallbacks)
        )

    def own_ops(self) -> Sequence[str]:
        return list(self.runtime.own_ops)

    def own_ops_named(self, name: str) -> Sequence[str]:
        return list(self.runtime.own_ops_by_bare_name.get(name, ()))

    def own_kernels(self) -> Sequence[AttachedKernel]:
        return [_attached(*registered) for registered in list(self.runtime.own_kernels)]

    def kernel_code(self, op: str, key: str) -> KernelSource | None:
        kernel = self._newest(op, key)
        return kernel.source if kernel else None

    def keys_of(self, value: object) -> tuple[str, ...] | None:
        if isinstance(value, DispatchKeySet):
            return key_bits.names_of(value.raw_repr())
        return key_bits.names_of(value._keys) if isinstance(value, Tensor) else None

    def thread_keys(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.runtime.local.names()

    def keep_thread_state(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        local, every = self.runtime.local, key_bits.ALL_KEYS | key_bits.FLAGS
        included, allowed = local.included, local.allowed
        return lambda: KeyGuard(local, included, every & ~included, allowed, every & ~allowed)

    def random_state(self) -> str:
        return self.runtime.random_state()

    def set_random_state(self, state: str) -> None:
        self.runtime.set_random_state(state)

    def define(self, schema: Schema, source: KernelSource) -> Undo:
        return self.runtime.define(schema, source).remove

    def impl(self, op: str, key: str, kernel: Kernel) -> Undo:
        if kernel.function is None:
            linked = operator.Kernel(None, kernel.source)
        elif kernel.style == "arrays":
            linked = array_kernel(kernel.function, kernel.source)
        else:
            linked = python_kernel(kernel.function, kernel.source, boxed=kernel.style == "boxed")
        self.runtime.register(op, key, linked)
        return lambda: self.runtime.unregister(op, key, linked)

    def fallback(self, key: str, kernel: Kernel) -> Undo:
        return self.impl(FALLBACK, key, kernel._replace(style="boxed"))

    def remove_kernel(self, op: str, key: str) -> Undo:
        kernel = self._newest(op, key)
        if kernel is None:
            raise CommandError(f"{op} has no kernel registered to {key}" if op else f"{key} has no fallback")
        self.runtime.unregister(op, key, kernel)

        def undo() -> None:
            self.runtime.register(op, key, kernel)

        return undo

    def remove_op(self, op: str) -> Undo:
        found = self.runtime.operator(op)
        if op not in self.runtime.own_ops:
            raise CommandError(f"{op} is built in, and cannot be removed", hint="`remove OP KEY` takes a kernel away")
        keys = [key for key, stack in self.runtime.kernels_of(op).items() for _ in stack]
        undos = [self.remove_kernel(op, key) for key in keys]
        self.runtime.remove_operator(found)

        def undo() -> None:
            if self.runtime.find(op) is not None:
                raise CommandError(f"cannot put {op} back: it was defined again since")
            for put_back in reversed(undos):
                put_back()
            self.runtime.add_operator(found)

        return undo

    def add_backend(self, name: str) -> tuple[Backend, Undo]:
        if self.runtime.find_device(name) is not None:
            return _backend(self.runtime.device(name)), lambda: None
        if key_bits.find_key(name) is not None:
            raise CommandError(f"{key_bits.find_key(name)} is a dispatch key, but not a device's")
        if not (name.isascii() and name.isidentifier()):
            raise CommandError(f"{name!r} cannot be a device's name", hint="use letters, digits and underscores")
        device = self.runtime.device("PrivateUse1")
        unnamed = key_bits.device_name(device.backend)
        if device.type != unnamed:
            message = f"PrivateUse1 is already the device {device.type}, and can have only one name"
            raise CommandError(message, hint="a second backend can take a key of its own: `backend PrivateUse2`")
        device.type = name
        return _backend(device), lambda: setattr(device, "type", unnamed)

    def find_backend(self, name: str) -> Backend | None:
        device = self.runtime.find_device(name)
        return None if device is None else _backend(device)

    @contextlib.contextmanager
    def recording_changes(self) -> Iterator[list[Undo]]:
        undos: list[Undo] = []
        self.runtime.recorders.append(undos)
        try:
            yield undos
        finally:
            self.runtime.recorders.pop()

    @contextlib.contextmanager
    def tracing(self, recorder: Recorder) -> Iterator[None]:
        from opshell.core.garbage import rare_full_collections
        from opshell.engines.embedded.tracer import Tracer

        with rare_full_collections(), self.runtime.observed_by(Tracer(recorder)):
            yield

    def intercept(self, handler: Handler, **interest: Any) -> contextlib.AbstractContextManager[None]:
        from opshell.engines.embedded.watcher import Watcher

        return self.runtime.observed_by(Watcher(handler, Interest(**interest)))

    def tensor_access(self) -> TensorAccess:
        from opshell.engines.embedded.tensor_access import EmbeddedTensorAccess

        return EmbeddedTensorAccess(self.runtime)

    def close(self) -> None:
        """There is nothing to take back, since this engine changes nothing outside itself."""

    def _newest(self, op: str, key: str) -> operator.Kernel | None:
        stack = (self.runtime.fallbacks if op == FALLBACK else self.runtime.kernels_of(op)).get(key)
        return stack[-1] if stack else None


def _attached(op: str, key: str, kernel: operator.Kernel) -> AttachedKernel:
    return AttachedKernel(op, key, kernel.source, fallthrough=kernel.link is None)


def _registrations(op: str, stacks: Stacks) -> tuple[Registration, ...]:
    return tuple(_attached(op, key, kernel).registration for key, stack in stacks.items() for kernel in reversed(stack))


def _backend(device: Device) -> Backend:
    return Backend(device.type, device.backend, device.autograd_key)
