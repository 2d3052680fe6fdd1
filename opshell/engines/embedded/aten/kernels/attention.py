"""Scaled dot-product attention, spelled out in products and a softmax as on PyTorch's out-of-tree devices."""

from __future__ import annotations

import math
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.promotion import compute_type
from opshell.engines.embedded.tensor.tensor import Tensor


@composite("scaled_dot_product_attention")
def attention(aten: Aten, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *options: Any) -> Any:
    dropout_p, is_causal, scale, enable_gqa = options
    if not (query.dtype is key.dtype is value.dtype and query.is_floating_point()):
        raise OpRuntimeError(
            f"query, key and value must have one floating dtype, not {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if mask is not None and mask.dtype not in (dtypes.bool_, dtypes.float32, query.dtype):
        raise OpRuntimeError(f"attn_mask must be bool, float32 or the query's {query.dtype}, not {mask.dtype}")
    if mask is not None and mask.dtype is dtypes.bool_:
        mask = _additive(aten, mask, query)
    attend = aten._scaled_dot_product_attention_math.default
    return attend(query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]


def _additive(aten: Aten, allowed: Tensor, query: Tensor) -> Any:
    zero, lowest = (aten.scalar_tensor.default(x, dtype=query.dtype, device=query.device) for x in (0.0, -math.inf))
    return aten.where.self(allowed, zero, lowest)


def _for_each_query_head(shared: Tensor, query: Tensor) -> Any:
    heads, shared_heads = query.size(-3), shared.size(-3)
    if heads == shared_heads:
        return shared
    if not shared_heads or heads % shared_heads:
        raise OpRuntimeError(f"{heads} query heads cannot share {shared_heads} key or value heads evenly")
    *batch, _, length, features = shared.shape
    repeated = shared.unsqueeze(-3).expand([*batch, shared_heads, heads // shared_heads, length, features])
    return repeated.reshape([*batch, heads, length, features])


@composite("_scaled_dot_product_attention_math")
def attention_and_weights(aten: Aten, query: Any, key: Any, value: Any, mask: Tensor | None, *options: Any) -> Any:
    dropout_p, is_causal, dropout_mask, scale, enable_gqa = options
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise OpRuntimeError(f"query, key and value need at least {2 + enable_gqa} dimensions each")
    dtype = query.dtype
    wide = dtypes.dtype_of(compute_type(dtype.dtype))
    if wide is not dtype:
        query, key, value = query.to(wide), key.to(wide), value.to(wide)
    if is_causal:
        if mask is not None:
            raise OpRuntimeError("attention takes either attn_mask or is_causal=True, not both")
        everything = aten.ones.default([query.size(-2), key.size(-2)], dtype=dtypes.bool_, device=query.device)
        mask = _additive(aten, everything.tril(), query)
    if enable_gqa:
        key, value = _for_each_query_head(key, query), _for_each_query_head(value, query)
    scale = 1 / math.sqrt(query.size(-1) or 1) if scale is None else scale
    root = math.sqrt(abs(scale))  # half for each factor, so that their product does not overflow
    scaled_query = aten.mul.Scalar(query, math.copysign(root, scale))
    scores = aten.matmul.default(scaled_query, aten.mul.Scalar(key.transpose(-2, -1), root))
    weights = aten._safe_softmax.default(scores if mask is None else scores.add_(mask), -1)
    if dropout_p > 0 and dropout_mask is not None:
        weights, value = weights.masked_fill(dropout_mask.logical_not(), 0.0), value / (1 - dropout_p)
    elif dropout_p > 0:
        weights = aten.dropout.default(weights, dropout_p, True)
    return aten.matmul.default(weights, value).to(dtype), weights.to(dtype)
