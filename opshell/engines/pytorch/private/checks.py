"""What `check` needs: to put a tensor back as it was, and to know what a fork can do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opshell.engines.pytorch.private.lookup import need, torch

_set_versions = need("_C._autograd._unsafe_set_version_counter")


def keep_version(tensor: Any) -> Callable[[], None]:
    """A function that sets the tensor's count of writes back to what it is now."""
    if tensor.is_inference():
        return lambda: None
    return functools.partial(_set_versions, (tensor,), (tensor._version,))


def can_run_backward() -> bool:
    """The engine is asked directly, since a backward of any op would run kernels that may be under test."""
    with torch.inference_mode(False):
        leaf = torch.empty((), device="cpu", requires_grad=True)
    try:
        torch.autograd.Variable._execution_engine.run_backward((leaf,), (leaf,), False, False, (leaf,), True, False)
    except RuntimeError as error:
        return "threading" not in str(error)
    return True
