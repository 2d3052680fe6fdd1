"""Autocast for the device, with the policies that PyTorch's header gives to CUDA and to out-of-tree backends."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any

from opshell.core.trees import leaves, map_leaves
from opshell.engines.pytorch import calls, memory, private
from opshell.engines.pytorch.private import torch

_HEADER = os.path.join(private.TORCH_FOLDER, "include", "ATen", "autocast_mode.h")
_AUTOCAST = private.DispatchKeySet(private.KEYS["AutocastPrivateUse1"])

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Policy = Callable[[str, Arguments], Arguments]


def _is_eligible(value: Any) -> bool:
    is_there = isinstance(value, torch.Tensor) and memory.is_on_device(value)
    return is_there and value.is_floating_point() and value.dtype != torch.float64


def _cast(arguments: Arguments, dtype: Any) -> Arguments:
    cast: Arguments = map_leaves(lambda value: value.to(dtype) if _is_eligible(value) else value, arguments)
    return cast


def _lower_precision(op: str, arguments: Arguments) -> Arguments:
    return _cast(arguments, torch.get_autocast_dtype(memory.device.type))


def _float32(op: str, arguments: Arguments) -> Arguments:
    return _cast(arguments, torch.float32)


def _widest(op: str, arguments: Arguments) -> Arguments:
    has_float32 = any(_is_eligible(value) and value.dtype == torch.float32 for value in leaves(arguments))
    return _float32(op, arguments) if has_float32 else _lower_precision(op, arguments)


def _float32_result(op: str, arguments: Arguments) -> Arguments:
    """The op computes in the dtype that it is told to return, so a caller's own choice stands."""
    args, kwargs = arguments
    position = [argument.name for argument in private.schema_of(op).arguments].index("dtype")
    if not _is_eligible(args[0]) or position < len(args) or kwargs.get("dtype") is not None:
        return arguments
    return args, kwargs | {"dtype": torch.float32}


_POLICIES: dict[str, Policy] = {
    "LOWER_PRECISION_FP": _lower_precision,
    "FP32": _float32,
    "FP32_SET_OPT_DTYPE": _float32_result,
    "PROMOTE": _widest,
}
# The header lists these in another form or not at all. A project of `opshell stubs` treats them in the same way.
_FURTHER_FLOAT32 = ("aten::norm.Scalar", "aten::norm.ScalarOpt_dim", "aten::binary_cross_entropy")
# In inference, torch.nn's transformers call these two unless it is CUDA's autocast that is on.
_FURTHER_LOWER_PRECISION = ("aten::_native_multi_head_attention", "aten::_transformer_encoder_layer_fwd")


@functools.cache
def kernels() -> dict[str, Callable[..., Any]]:
    """By op. Empty if this PyTorch was packaged without its headers."""
    if not os.path.exists(_HEADER):
        return {}
    with open(_HEADER, encoding="utf-8") as file:
        header = file.read().replace("\\\n", " ")
    policies: dict[str, Policy] = dict.fromkeys(_FURTHER_FLOAT32, _float32)
    policies |= dict.fromkeys(_FURTHER_LOWER_PRECISION, _lower_precision)
    for name, members in re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", header):
        for base, overload in re.findall(r"\b_\((\w+)(?:, (\w+))?\)", members) if name in _POLICIES else ():
            policies[f"aten::{base}.{overload}".rstrip(".")] = _POLICIES[name]
    return {op: functools.partial(_run, op, policy) for op, policy in policies.items()}


def _run(op: str, policy: Policy, /, *args: Any, **kwargs: Any) -> Any:
    with private.ExcludeKeys(_AUTOCAST):
        args, kwargs = policy(op, (args, kwargs))
        return calls.handle(op)(*args, **kwargs)
