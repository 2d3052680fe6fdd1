"""What PyTorch's C++ assumes about the results of the ops that allocate memory or make views for it.

Its kernels write into such results without looking, so a kernel that returns too little would crash the process.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opshell.core.op_names import op_name
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch

# Takes a call's arguments and its result. Gives the end of a sentence about the kernel, or no text when all is well.
Contract = Callable[[tuple[Any, ...], dict[str, Any], Any], str]


def _compare(result: Any, shape: Any, dtype: Any, memory_format: Any = None) -> str:
    if tuple(result.shape) != tuple(shape):
        return f"gave the shape {list(result.shape)} where {list(shape)} was asked for"
    if result.dtype != dtype:
        return f"gave {result.dtype} where {dtype} was asked for"
    if memory_format not in (None, torch.preserve_format) and not result.is_contiguous(memory_format=memory_format):
        return f"gave a tensor that is not laid out as {memory_format}"
    return ""


def _sized(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    dtype = kwargs["dtype"] or torch.get_default_dtype()
    return _compare(result, args[0], dtype, kwargs.get("memory_format") or torch.contiguous_format)


def _filled(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    return _compare(result, args[0], kwargs["dtype"] or result.dtype, torch.contiguous_format)


def _strided(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    fault = _compare(result, args[0], kwargs["dtype"] or torch.get_default_dtype())
    matter = [axis for axis, size in enumerate(args[0]) if size > 1 and result.numel()]
    if not fault and any(result.stride(axis) != args[1][axis] for axis in matter):
        return f"gave the strides {list(result.stride())} where {list(args[1])} were asked for"
    return fault


def _like_self(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    if not isinstance(args[0], torch.Tensor):  # the 1 of `x + 1`
        return _compare(result, (), kwargs.get("dtype") or result.dtype)
    return _compare(result, args[0].shape, kwargs.get("dtype") or args[0].dtype, kwargs.get("memory_format"))


def _converted(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    device = kwargs["device"]
    if device is not None and result.device.type != device.type:
        return f"gave a tensor on {result.device} where {device} was asked for"
    return _like_self(args, kwargs, result)


def _cast(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    return _like_self(args, {"dtype": args[1]}, result)


def _new(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    return _compare(result, args[1], kwargs["dtype"] or args[0].dtype, torch.contiguous_format)


def _resized(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    return _compare(args[0], args[1], args[0].dtype)


def _resized_as(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    return _compare(args[0], args[1].shape, args[0].dtype)


def _viewed(op: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    """Compare a view op's result with that of the same op on a meta tensor."""
    if not isinstance(args[0], torch.Tensor) or not isinstance(result, torch.Tensor):
        return ""
    try:
        with private.unobserved():
            base = args[0]
            room = torch.empty(base.untyped_storage().nbytes() // base.itemsize, dtype=base.dtype, device="meta")
            meta = room.as_strided(base.shape, base.stride(), base.storage_offset())
            expected = private.overload(op)(meta, *args[1:], **kwargs)
    except RuntimeError:
        return ""
    return _compare(result, expected.shape, expected.dtype)


_CONTRACTS: dict[str, Contract] = {
    **dict.fromkeys(("empty.memory_format", "zeros", "ones"), _sized),
    **dict.fromkeys(("clone", "contiguous", "empty_like", "zeros_like", "ones_like", "full_like"), _like_self),
    **dict.fromkeys(("new_empty", "new_zeros", "new_ones", "new_full"), _new),
    "full": _filled,
    "empty_strided": _strided,
    "_to_copy": _converted,
    "to.dtype": _cast,
    "resize_": _resized,
    "resize_as_": _resized_as,
}


def contract_of(op: str, key: str) -> Contract | None:
    """None on Meta and on the numpy device, whose memory C++ reaches only through a copy to the CPU."""
    namespace, name = op_name(op).namespace, op_name(op).unqualified
    is_elsewhere = key.endswith(("Meta", "PrivateUse1")) and name != "_to_copy"
    if namespace != "aten" or is_elsewhere:
        return None
    if name not in _CONTRACTS and key == "CPU" and private.overload(op).is_view:
        return partial(_viewed, op)
    return _CONTRACTS.get(name)
