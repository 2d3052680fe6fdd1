"""The engine protocol on the installed PyTorch's dispatcher."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Literal

from opshell.core import keys as key_table
from opshell.core.errors import CommandError, OpRuntimeError, UnsupportedError
from opshell.core.kernel_source import AttachedKernel, KernelSource
from opshell.core.op_names import FALLBACK
from opshell.core.records import OpDescription, Table
from opshell.core.schema import Schema
from opshell.engines.protocol import Backend, Kernel, Undo
from opshell.engines.pytorch import (
    calls,
    device,
    kernels,
    libraries,
    memory,
    missing,
    printing,
    private,
    registry,
    tables,
)
from opshell.engines.pytorch.cpu_fallback import cpu_fallback
from opshell.engines.pytorch.names import session_names
from opshell.engines.pytorch.private import torch

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue
    from opshell.engines.intercept import Handler
    from opshell.engines.recorder import Recorder
    from opshell.engines.tensor_access import TensorAccess


class PyTorchEngine:
    """PyTorch has one dispatcher for the process, so engines in one process see each other's changes."""

    name: Literal["embedded", "pytorch"] = "pytorch"

    open_engines = 0  # how many engines of the process are not closed

    def __init__(self, catalogue: Catalogue, *, for_session: bool = True) -> None:
        """A session's engine tracks what `torch.library` registers, so that it can be undone.

        A tool's engine does not.
        """
        self.catalogue = catalogue
        self._started = registry.next_serial()
        self._device_name: str | None = None
        self._is_open = True
        PyTorchEngine.open_engines += 1
        if for_session:
            registry.watch()
            private.replace(*private.FORMAT_VALUES, printing.format_values)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            PyTorchEngine.open_engines -= 1
            if not PyTorchEngine.open_engines:
                private.changes.close()

    # Looking

    def names(self) -> dict[str, Any]:
        return session_names()

    def op_names(self) -> Collection[str]:
        return dict.fromkeys(tables.op_names()).keys()

    def overloads(self, name: str) -> Sequence[str]:
        return tables.overloads(name)

    def names_behind(self, value: object) -> Sequence[str]:
        """The full names of an overload, a packet's overloads or a `custom_op`."""
        return private.names_behind(value)

    def schema(self, op: str) -> Schema:
        return tables.schema(op)

    def handle(self, op: str) -> Any:
        tables.real_schema(op)
        return calls.handle(op)

    def describe(self, op: str) -> OpDescription:
        return tables.describe(op)

    def table(self, op: str) -> Table:
        return tables.table(op)

    def own_ops(self) -> Sequence[str]:
        return self._own_among(registry.definitions.values())

    def own_ops_named(self, name: str) -> Sequence[str]:
        return self._own_among(registry.definitions_by_bare_name.get(name, ()))

    def _own_among(self, definitions: Iterable[registry.Definition]) -> list[str]:
        oldest_first = sorted(definitions, key=lambda definition: definition.serial)
        return [definition.op for definition in oldest_first if self._is_own(definition)]

    def own_kernels(self) -> Sequence[AttachedKernel]:
        attachments = sorted(registry.all_attachments(), key=lambda attachment: attachment.serial)
        return [attachment.as_written() for attachment in attachments if self._is_own(attachment)]

    def kernel_code(self, op: str, key: str) -> KernelSource | None:
        return tables.kernel_code(op, key)

    def _is_own(self, entry: registry.Revocable) -> bool:
        return entry.serial > self._started and not entry.source.record.is_stock

    def keys_of(self, value: object) -> tuple[str, ...] | None:
        if isinstance(value, torch.Tensor):
            return private.key_names(private.tensor_keys(value))
        return private.key_names(value) if isinstance(value, private.DispatchKeySet) else None

    def thread_keys(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return private.key_names(private.included_keys()), private.key_names(private.excluded_keys())

    def keep_thread_state(self) -> Callable[[], AbstractContextManager[None]]:
        keys = private.included_keys(), private.excluded_keys()
        is_inference, has_grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

        @contextmanager
        def guard() -> Iterator[None]:
            with torch.inference_mode(is_inference), torch.set_grad_enabled(has_grad), private.ForceKeys(*keys):
                yield

        return guard

    # Changing

    def random_state(self) -> str:
        return memory.bytes_of(torch.get_rng_state().untyped_storage()).tobytes().hex()

    def set_random_state(self, state: str) -> None:
        torch.set_rng_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))

    def define(self, schema: Schema, source: KernelSource) -> Undo:
        op = schema.full_name
        _check_definable(schema)
        definition = registry.Definition(op, str(schema), source, schema=schema)
        try:
            definition.add()
        except OpRuntimeError:
            raise
        except RuntimeError as error:
            raise OpRuntimeError(f"PyTorch cannot define {op}: {_first_line(error)}") from None

        def undo() -> None:
            if definition.present:
                _take_away(definition)

        return undo

    def impl(self, op: str, key: str, kernel: Kernel) -> Undo:
        _check_key(key)
        return _attach(registry.Attachment(op, key, kernels.adapt(op, key, kernel), kernel.source))

    def fallback(self, key: str, kernel: Kernel) -> Undo:
        _check_key(key)
        if key in key_table.ALIAS_KEYS:
            raise CommandError(f"{key} is an alias key, and a fallback needs a runtime key")
        if key not in registry.attachments(FALLBACK) and private.has_fallback(private.KEYS[key]):
            if key == device.KEY and device.is_taken_by_extension():
                message = f"the library of the device {private.private_device_name()} has a fallback of its own"
                raise UnsupportedError(f"{message}, and PyTorch allows no second", hint=device.WITHOUT_EXTENSION)
            raise UnsupportedError(
                f"PyTorch has a fallback of its own for {key}, and allows no second",
                hint=f"attach kernels op by op with `impl OP {key}`, or use the free key TESTING_ONLY_GenericMode",
            )
        return _attach(registry.Attachment(FALLBACK, key, kernels.adapt_fallback(key, kernel), kernel.source))

    def cpu_fallback(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        return cpu_fallback(op, *args, **kwargs)

    def remove_kernel(self, op: str, key: str) -> Undo:
        what = f"kernel of {op} for {key}" if op else f"fallback for {key}"
        registered = tables.registrations(op) if op else tables.fallbacks()
        newest = next((registration for registration in registered if registration.key == key), None)
        if newest is None:
            raise CommandError(f"there is no {what}")
        stack = registry.attachments(op).get(key)
        if newest.source.is_installed or not stack or stack[-1].registration != newest:
            whose = "belongs to PyTorch or an extension" if newest.source.is_installed else "is older than the session"
            raise UnsupportedError(f"the {what} {whose}, and can be shadowed but not removed")
        attachment = stack[-1]
        attachment.drop()
        return attachment.add

    def remove_op(self, op: str) -> Undo:
        tables.real_schema(op)
        definition = registry.definitions.get(op)
        if definition is None or definition.source.record.is_installed:
            raise UnsupportedError(f"{op} belongs to PyTorch or an extension, and cannot be removed or defined again")
        taken = _take_away(definition)

        def undo() -> None:
            for entry in taken:
                entry.add()

        return undo

    def recording_changes(self) -> AbstractContextManager[list[Undo]]:
        return libraries.recording()

    # Backends

    def add_backend(self, name: str) -> tuple[Backend, Undo]:
        key = key_table.find_key(name)
        if key is None or key == device.KEY:
            return self._add_device(private.private_device_name() if key else name.lower())
        backend = self.find_backend(key)
        if backend is None:
            raise CommandError(f"{key} is a dispatch key, but no device's", hint="choose another name")
        try:
            if key not in ("CPU", "Meta"):
                torch.empty(0, device=backend.name)
        except (AssertionError, ImportError, RuntimeError):
            raise UnsupportedError(
                f"this PyTorch has no usable {backend.name} device, and only the embedded engine simulates one"
            ) from None
        return backend, lambda: None

    def _add_device(self, name: str) -> tuple[Backend, Undo]:
        device.check_name(name)
        built_in: list[registry.Attachment] = []
        previous_name = self._device_name
        if previous_name is None and not device.is_taken_by_extension():
            device.set_up(name)
            for op in tables.op_names():
                missing.shorten(op)
            built_in = device.kernels()
        for attachment in built_in:
            attachment.add()
        self._device_name = name

        def undo() -> None:
            for attachment in built_in:
                attachment.drop()
            self._device_name = previous_name

        return Backend(name, device.KEY, key_table.autograd_key(device.KEY)), undo

    def find_backend(self, name: str) -> Backend | None:
        own_name = self._device_name or (private.private_device_name() if device.is_taken_by_extension() else None)
        key = device.KEY if name.lower() == own_name else key_table.find_key(name)
        if key is None or key not in key_table.BACKENDS:
            return None
        device_name = own_name if own_name and key == device.KEY else key_table.device_name(key)
        return Backend(device_name, key, key_table.autograd_key(key))

    # Tracing

    def tracing(self, recorder: Recorder) -> AbstractContextManager[None]:
        from opshell.engines.pytorch.tracing import tracing

        return tracing(recorder)

    def intercept(self, handler: Handler, **interest: Any) -> AbstractContextManager[None]:
        from opshell.engines.pytorch.tracing import intercept

        return intercept(handler, **interest)

    def tensor_access(self) -> TensorAccess:
        from opshell.engines.pytorch.tensor_access import PyTorchTensorAccess

        return PyTorchTensorAccess()


def _attach(attachment: registry.Attachment) -> Undo:
    try:
        attachment.add()
    except RuntimeError as error:
        raise OpRuntimeError(f"PyTorch refuses this kernel for {attachment.key}: {_first_line(error)}") from None
    return attachment.drop


def _take_away(definition: registry.Definition) -> list[registry.Revocable]:
    """Drop an op and its kernels, and give them in the order in which they can be added again."""
    stacks = registry.attachments(definition.op).values()
    entries: list[registry.Revocable] = [definition, *(attachment for stack in stacks for attachment in stack)]
    for entry in reversed(entries):
        entry.drop()
    return entries


def _check_key(key: str) -> None:
    if key == "Undefined":
        raise CommandError("Undefined takes no kernel", hint="CompositeExplicitAutograd serves calls without a key")
    if key == "PythonDispatcher":
        raise UnsupportedError("on PyTorch, the key PythonDispatcher is where the tracer sits, and takes no kernel")
    if key not in private.KEYS:
        raise CommandError(f"PyTorch {torch.__version__} has no key {key}")


def _check_definable(schema: Schema) -> None:
    op = schema.full_name
    if op in tables.overloads(schema.name, with_script=True):
        raise OpRuntimeError(f"{op} is already defined")
    if (attribute := private.hiding_attribute(op)) is not None:
        raise CommandError(f"PyTorch could not call {op}, since {attribute} is something else", hint="rename it")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
