"""Autocast: casts an op's floating point arguments by the op's policy, and calls it again without this key."""

from __future__ import annotations

from typing import Any

from opshell.dispatch.keys import BITS, walk
from opshell.dispatch.operator import Operator, Route, excluding
from opshell.dispatch.threads import KeyGuard
from opshell.errors import OpRuntimeError, OpValueError
from opshell.tensor import dtypes
from opshell.tensor.array_kernels import map_tensors, tensors_in
from opshell.tensor.dtypes import DType
from opshell.tensor.runtime import Runtime, runtime_of
from opshell.tensor.tensor import Tensor

# PyTorch's policies. Which ops have an autocast kernel is in the catalogue; those not named here run in float32.
_LOWER = """_addmm_activation _convolution _native_multi_head_attention _scaled_dot_product_flash_attention
    _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d
    conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution cudnn_convolution
    cudnn_convolution_transpose einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mkldnn_rnn_layer
    mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDEST_ON_CPU = "cat index_copy stack"
_WIDEST_ELSEWHERE = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"


class Autocast(KeyGuard):
    def __init__(self, runtime: Runtime, key: str, dtype: DType | None, enabled: bool) -> None:
        super().__init__(runtime.local, allow=BITS[key] * enabled, exclude=BITS[key] * (not enabled))
        self._dtypes = runtime.autocast_dtypes
        self._key = key
        self._dtype = dtype

    def __enter__(self) -> None:
        super().__enter__()
        stack = vars(self._dtypes).setdefault(self._key, [])
        stack.append(self._dtype or _lower_dtype(self._dtypes, self._key))

    def __exit__(self, *exception: object) -> None:
        vars(self._dtypes)[self._key].pop()
        super().__exit__(*exception)


def autocast(
    runtime: Runtime, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: object = None
) -> Autocast:
    """Run a device's matrix products and convolutions in a 16-bit dtype, and its delicate ops in float32."""
    key = runtime.device(device_type).autocast_key
    if key is None:
        raise OpRuntimeError(f"PyTorch has no autocast key for the {device_type} device")
    if dtype is not None and not getattr(dtype, "is_floating_point", False):
        raise OpValueError(f"autocast needs a floating point dtype, not {dtype!r}")
    return Autocast(runtime, key, dtype, bool(enabled))


def _lower_dtype(chosen: object, key: str) -> DType:
    stack: list[DType] = vars(chosen).get(key, [])
    return stack[-1] if stack else dtypes.bfloat16 if key in ("AutocastCPU", "AutocastXLA") else dtypes.float16


def autocast_kernel(op: Operator, keys: int) -> Route:
    runtime, key = runtime_of(op), walk(keys)[0]
    name = op.schema.name.partition("::")[2]
    widest = name in (_WIDEST_ON_CPU if key == "AutocastCPU" else _WIDEST_ELSEWHERE).split()

    def is_eligible(tensor: Tensor) -> bool:
        return tensor.is_floating_point() and tensor.dtype is not dtypes.float64 and bool(tensor._keys & BITS[key])

    def route(*values: Any) -> Any:
        lower = _lower_dtype(runtime.autocast_dtypes, key)
        all_lower = widest and all(tensor.dtype is lower for tensor in tensors_in(values) if is_eligible(tensor))
        target = lower if all_lower or name in _LOWER.split() else dtypes.float32

        def cast(tensor: Tensor) -> Tensor:
            return tensor.to(target) if is_eligible(tensor) and tensor.dtype is not target else tensor

        return op.dispatch(map_tensors(cast, values))

    return excluding(op, BITS[key], route)
