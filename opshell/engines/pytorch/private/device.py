"""Memory, and the PrivateUse1 device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opshell.engines.pytorch.private.lookup import need, require, torch

_DEVICE = "the numpy device of `backend NAME`"

borrow_storage = need("_C._construct_storage_from_data_pointer")  # (address, device, bytes); owns nothing
device_tensor = need("_C._acc.create_empty_tensor", _DEVICE)  # (shape, dtype); has no memory yet
set_conj = need("_C._set_conj")
set_neg = need("_C._set_neg")
private_device_name = need("_C._get_privateuse1_backend_name")
_swap_memory: Any = getattr(torch.UntypedStorage, "_swap_data_ptr_", None)
can_repoint_storage = _swap_memory is not None  # without it, the device only cannot enlarge a storage that holds data
_set_up_device = need("utils.backend_registration._setup_privateuseone_for_python_backend", _DEVICE)
is_fused_attention_enabled = need("_C._get_overrideable_sdp_enabled", "fused attention")


def repoint_storage(storage: Any, address: int, size: int) -> None:
    """Give a storage other memory, so that all its views follow."""
    # PyTorch swaps only between storages of one size, or with an empty one.
    _swap_memory(storage, borrow_storage(0, storage.device, 0))
    _swap_memory(storage, borrow_storage(address, storage.device, size))


def require_device_support() -> None:
    require(_set_up_device, device_tensor, borrow_storage)


def replace_accelerator_functions(**functions: Callable[..., Any]) -> None:
    """Replace the C++ functions behind `torch.accelerator`, each named without its `_accelerator_`."""
    for name, function in functions.items():
        setattr(torch._C, f"_accelerator_{name}", function)


def set_up_device(name: str, module: Any) -> None:
    """Name PrivateUse1, and give it a device guard, hooks and `torch.NAME`. PyTorch allows it once a process."""
    require_device_support()
    module._is_in_bad_fork = lambda: False
    module._initialized = True  # or activation checkpointing does not restore the device's random state
    _set_up_device(name, module)
