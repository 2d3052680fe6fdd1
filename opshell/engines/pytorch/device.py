"""Makes PrivateUse1 a device on numpy memory."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from opshell.core.catalogue.facts import FUSED_ATTENTION, OVERRIDEABLE
from opshell.core.errors import CommandError, UnsupportedError
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import find_key
from opshell.core.op_names import FALLBACK
from opshell.engines.pytorch import memory, missing, private, registry
from opshell.engines.pytorch.device_kernels import KERNELS
from opshell.engines.pytorch.device_runtime import attention, autocast, module, pinning
from opshell.engines.pytorch.private import torch

KEY = "PrivateUse1"
_AUTOCAST_KEY = "AutocastPrivateUse1"
UNNAMED = "privateuseone"
_ONLY_RAISE = (*OVERRIDEABLE, f"{FUSED_ATTENTION}_backward")  # their composite kernels would hide the fallback
_RESERVED_NAMES = ("opengl", "opencl", "ideep", "mkldnn")  # device types without a dispatch key
WITHOUT_EXTENSION = "if an installed package made the device, start opshell with TORCH_DEVICE_BACKEND_AUTOLOAD=0"


def is_taken_by_extension() -> bool:
    return memory.device is None and (private.private_device_name() != UNNAMED or hasattr(torch, UNNAMED))


def displaced_accelerator(name: str) -> str | None:
    """The accelerator, such as cuda, whose backward passes may fail for good once the backend `name` is added.

    PyTorch has one accelerator, and a PrivateUse1 device takes that place. Autograd then finds no stream for the other.
    """
    if memory.device is not None or is_taken_by_extension() or find_key(name) not in (None, KEY):
        return None
    if torch.cuda.is_available():
        return "cuda"
    return str(torch.accelerator.current_accelerator().type) if torch.accelerator.is_available() else None


def check_name(name: str) -> None:
    """Refuse a name before PyTorch does so half way through its setup, none of which can be undone."""
    current = private.private_device_name()
    if name == current:
        return
    if memory.device is not None or is_taken_by_extension():
        other_way = f"; {WITHOUT_EXTENSION}" if is_taken_by_extension() else ""
        raise UnsupportedError(
            f"PyTorch names its PrivateUse1 device once a process, and it is already called {current}",
            hint=f"use `backend {current}`, or start opshell again{other_way}",
        )
    private.require_device_support()
    if not re.fullmatch("[a-z][a-z_]*", name):
        raise CommandError(
            f"PyTorch cannot call a device {name}: it allows only letters and underscores",
            hint="choose such a name; only the embedded engine takes digits too",
        )
    if name in _RESERVED_NAMES:
        raise CommandError(f"PyTorch has a device type {name} of its own", hint="choose another name")
    if (taken := _clash(name)) is not None:
        raise CommandError(
            f"PyTorch cannot call a device {name}, since it needs {taken} for it", hint="choose another name"
        )


def _clash(name: str) -> str | None:
    classes = (
        torch.Tensor,
        torch.nn.Module,
        torch.UntypedStorage,
        torch.TypedStorage,
        torch.nn.utils.rnn.PackedSequence,
    )
    for holder in (torch, *classes):
        for attribute in (name,) if holder is torch else (name, f"is_{name}"):
            if hasattr(holder, attribute):
                return f"{holder.__name__}.{attribute}"
    return None


def set_up(name: str) -> None:
    """The part that lasts for the whole process."""
    # The autograd engine starts its device threads at the first backward pass, and fails on a device that comes
    # later. Without them it runs the device's part on the calling thread, where Ctrl-C and the tracer reach it too.
    torch.autograd.set_multithreading_enabled(False)
    if memory.device is None:
        # Even an unnamed device is given its default name for good: autograd ignores a device that was never named.
        private.set_up_device(name, module.device_module(name))
        memory.device = torch.device(name, 0)
        module.replace_entry_points()
        attention.watch()
        _allocate_storages()
        _copy_pending_views()


def kernels() -> list[registry.Attachment]:
    """The device's built-in kernels, not yet added."""
    built_in = KernelSource("builtin", label="numpy device")
    handing_over = KernelSource("builtin", label="hands over to the fallback")
    return [
        *(registry.Attachment(f"aten::{op}", KEY, kernel, built_in, with_keys=False) for op, kernel in KERNELS.items()),
        *(registry.Attachment(op, KEY, _hand_over(op), handing_over) for op in _ONLY_RAISE),
        # With a device, DataLoader and others pin their batches, and PyTorch would ask the device for such memory.
        registry.Attachment("aten::_pin_memory", "CPU", pinning.pin_memory, built_in, with_keys=False),
        registry.Attachment("aten::is_pinned", "CPU", pinning.is_pinned, built_in, with_keys=False),
        registry.Attachment(FALLBACK, _AUTOCAST_KEY, torch.library.fallthrough_kernel, built_in),
        *(
            registry.Attachment(op, _AUTOCAST_KEY, kernel, built_in, with_keys=False)
            for op, kernel in autocast.kernels().items()
        ),
    ]


def _hand_over(op: str) -> Callable[..., Any]:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        fallbacks = registry.attachments(FALLBACK).get(KEY)
        if not fallbacks or fallbacks[-1].registration.fallthrough:
            raise missing.error(op, KEY)
        return fallbacks[-1].function(keys, private.overload(op), *args, **kwargs)

    return kernel


def _copy_pending_views() -> None:
    """Resolving a conjugate or negative view copies it, so a copy kernel that resolves first would recurse for ever."""
    for key in ("Conjugate", "Negative"):
        source = KernelSource("pytorch", label="a device's copy resolves the view")  # so that `remove` refuses it
        registry.Attachment("aten::_copy_from", key, torch.library.fallthrough_kernel, source).add()


def _allocate_storages() -> None:
    """A device written in Python has no allocator, and PyTorch crashes where it asks one for a storage."""
    stock_new, stock_empty_like = torch.UntypedStorage.__new__, torch.UntypedStorage.new

    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != memory.device.type:
            return stock_new(cls, *args, **kwargs)
        on_cpu = stock_new(cls, *args, **(kwargs | {"device": "cpu"}))
        storage = memory.device_storage(on_cpu.nbytes())
        if args and not isinstance(args[0], int):
            memory.bytes_of(storage)[:] = memory.bytes_of(on_cpu)
        return storage

    def empty_like(storage: Any) -> Any:
        return memory.device_storage(0) if storage.device == memory.device else stock_empty_like(storage)

    torch.UntypedStorage.__new__, torch.UntypedStorage.new = staticmethod(new), empty_like
