"""Autocast: casts an op's floating point arguments by the op's policy, and calls it again without this key."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

from opshell.core.errors import OpRuntimeError, OpValueError
from opshell.core.keys import BITS, INFERENCE, NEEDS_GRAD, walk
from opshell.core.op_names import op_name
from opshell.engines.embedded.dispatch.operator import Operator, Route, excluding
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.array_kernels import map_tensors, tensors_in
from opshell.engines.embedded.tensor.dtypes import DType
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor

# PyTorch's policies. Which ops have an autocast kernel is in the catalogue; those not named here run in float32.
_LOWER = """_addmm_activation _convolution _native_multi_head_attention _scaled_dot_product_flash_attention
    _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d
    conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution cudnn_convolution
    cudnn_convolution_transpose einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mkldnn_rnn_layer
    mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDEST_ON_CPU = "cat index_copy stack"
_WIDEST_ELSEWHERE = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"


class _Cache(NamedTuple):
    is_on: bool
    weights: dict[tuple[Tensor, DType], Tensor]  # each is cast once in the outermost block


def _caches(runtime: Runtime) -> list[_Cache]:
    """The caches of cast weights, one for each autocast block that is open on this thread."""
    caches: list[_Cache] = vars(runtime.autocast_cache).setdefault("stack", [])
    return caches


def _lower_dtype(runtime: Runtime, key: str) -> DType:
    stack: list[DType] = vars(runtime.autocast_dtypes).get(key, [])
    return stack[-1] if stack else dtypes.bfloat16 if key in ("AutocastCPU", "AutocastXLA") else dtypes.float16


class Autocast(KeyGuard):
    def __init__(self, runtime: Runtime, key: str, dtype: DType | None, enabled: bool, caches: bool | None) -> None:
        super().__init__(runtime.local, allow=BITS[key] * enabled, exclude=BITS[key] * (not enabled))
        self._runtime = runtime
        self._key = key
        self._dtype = dtype
        self._caches = caches

    def __enter__(self) -> None:
        super().__enter__()
        runtime, caches = self._runtime, _caches(self._runtime)
        vars(runtime.autocast_dtypes).setdefault(self._key, []).append(self._dtype or _lower_dtype(runtime, self._key))
        outer = caches[-1] if caches else _Cache(True, {})
        caches.append(outer if self._caches is None else outer._replace(is_on=self._caches))

    def __exit__(self, *exception: object) -> None:
        vars(self._runtime.autocast_dtypes)[self._key].pop()
        _caches(self._runtime).pop()
        super().__exit__(*exception)


def autocast(
    runtime: Runtime,
    device_type: str,
    dtype: DType | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> Autocast:
    """Run a device's matrix products and convolutions in a 16-bit dtype, and its delicate ops in float32."""
    key = runtime.device(device_type).autocast_key
    if key is None:
        raise OpRuntimeError(f"PyTorch has no autocast key for the {device_type} device")
    if dtype is not None and not isinstance(dtype, DType):
        raise OpValueError(f"autocast needs a dtype such as bfloat16, not {dtype!r}")
    if enabled and dtype not in (None, dtypes.float16, dtypes.bfloat16):
        warnings.warn(f"autocast is for float16 and bfloat16, so it stays off for {dtype}", stacklevel=3)
        enabled = False
    return Autocast(runtime, key, dtype, bool(enabled), cache_enabled)


def autocast_kernel(op: Operator, keys: int) -> Route:
    runtime, key = runtime_of(op), walk(keys)[0]
    name = op_name(op.full_name).name
    widest = name in (_WIDEST_ON_CPU if key == "AutocastCPU" else _WIDEST_ELSEWHERE).split()
    lowers = name in _LOWER.split()

    def route(*values: Any) -> Any:
        lower, caches = _lower_dtype(runtime, key), _caches(runtime)
        all_lower = widest and all(tensor.dtype is lower for tensor in tensors_in(values) if _is_eligible(tensor, key))
        target = lower if all_lower or lowers else dtypes.float32

        def cast(tensor: Tensor) -> Tensor:
            if not _is_eligible(tensor, key) or tensor.dtype is target:
                return tensor
            if keys & INFERENCE or not (caches and caches[-1].is_on and _is_weight(tensor)):
                return tensor.to(target)
            weights = caches[-1].weights
            if (tensor, target) not in weights:
                with KeyGuard(runtime.local, allow=NEEDS_GRAD):  # a later call may need the gradient
                    weights[tensor, target] = tensor.to(target)
            return weights[tensor, target]

        return op.dispatch(map_tensors(cast, values))

    return excluding(op, BITS[key], route)


def casting_kernel(dtype: DType, op: Operator, keys: int) -> Route:
    """The autocast kernel of a custom op, which always casts to one dtype."""
    key = walk(keys)[0]

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if _is_eligible(tensor, key) else tensor

    return excluding(op, BITS[key], lambda *values: op.dispatch(map_tensors(cast, values)))


def _is_eligible(tensor: Tensor, key: str) -> bool:
    return tensor.is_floating_point() and tensor.dtype is not dtypes.float64 and bool(tensor._keys & BITS[key])


def _is_weight(tensor: Tensor) -> bool:
    return tensor.requires_grad and tensor.is_leaf and tensor.dtype is dtypes.float32 and tensor._base is None
