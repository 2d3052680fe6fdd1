"""Makes `torch.Generator`, `torch.Stream` and `torch.Event` give the device's own classes when asked for the device."""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.pytorch import memory
from opshell.engines.pytorch.private import torch


def check_device(device: Any) -> None:
    """Refuse any device but the numpy one. It may be given as an index, or as None for the current one."""
    if device is None or device in (0, -1):
        return
    asked = torch.device(memory.device.type, device) if isinstance(device, int) else torch.device(device)
    if asked.type != memory.device.type or asked.index not in (None, 0):
        raise OpRuntimeError(f"expected {memory.device}, the only device of its type, but got {asked}")


def replace_class(device_class: Any, *, is_default: bool) -> None:
    """`is_default` says whether a call that names no device means the accelerator, as it does for streams."""
    stock = device_class.__base__

    def is_for_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if len(args) > 1 or "stream_id" in kwargs:  # a stream that exists, given by its numbers
            return False
        device = args[0] if args else kwargs.get("device")
        return is_default if device is None else torch.device(device).type == memory.device.type

    class Chooser(type(stock)):  # type: ignore[misc]
        """The replacement has no instances of its own. Classes that derive from it behave as usual."""

        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            if cls is not replacement:
                return super().__call__(*args, **kwargs)
            return (device_class if is_for_device(args, kwargs) else stock)(*args, **kwargs)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, stock) if cls is replacement else bool(super().__instancecheck__(value))

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, stock) if cls is replacement else bool(super().__subclasscheck__(other))

    replacement = Chooser(stock.__name__, (stock,), {"__module__": "torch", "__doc__": stock.__doc__})
    setattr(torch, stock.__name__, replacement)
