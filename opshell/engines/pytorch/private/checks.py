"""What `check` needs to put a tensor back as it was."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opshell.engines.pytorch.private.lookup import need

_set_versions = need("_C._autograd._unsafe_set_version_counter")


def keep_version(tensor: Any) -> Callable[[], None]:
    """A function that sets the tensor's count of writes back to what it is now."""
    if tensor.is_inference():
        return lambda: None
    return functools.partial(_set_versions, (tensor,), (tensor._version,))
