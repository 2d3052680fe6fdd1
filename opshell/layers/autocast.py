"""Autocast."""

from __future__ import annotations

from opshell.dispatch.keys import BITS, below, walk
from opshell.dispatch.operator import Operator, Route
from opshell.dispatch.threads import KeyGuard
from opshell.errors import OpRuntimeError
from opshell.tensor.dtypes import DType
from opshell.tensor.runtime import Runtime


def autocast(runtime: Runtime, device_type: str, dtype: DType | None = None, enabled: bool = True) -> KeyGuard:
    key = runtime.device(device_type).autocast_key
    if key is None:
        raise OpRuntimeError(f"PyTorch has no autocast key for the {device_type} device")
    return KeyGuard(runtime.local, allow=BITS[key]) if enabled else KeyGuard(runtime.local, exclude=BITS[key])


def autocast_kernel(op: Operator, keys: int) -> Route:
    return op.route(keys & below(walk(keys)[0]))
