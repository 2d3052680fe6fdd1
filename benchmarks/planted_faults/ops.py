"""The ATen ops that faults are planted in, each with the ordinary float32 call that its author would test it on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

Arguments = tuple[Any, ...]

SMOOTH = ("sin", "cos", "tanh", "sigmoid", "erf", "atan", "asinh", "expm1", "sinh", "exp", "silu", "gelu", "mish")
WITH_OPTIONS = ("softplus", "elu", "leaky_relu", "hardtanh", "celu")
UNARY = (*SMOOTH, *WITH_OPTIONS, "neg", "relu", "abs")
ARITHMETIC = ("add.Tensor", "sub.Tensor", "mul.Tensor")
BINARY = (*ARITHMETIC, "div.Tensor", "maximum", "minimum", "hypot", "atan2", "logaddexp", "copysign.Tensor")
REDUCTIONS = ("sum.dim_IntList", "mean.dim", "amax", "amin", "var.correction", "std.correction", "logsumexp")
OUT_FORMS = ("neg.out", "sin.out", "tanh.out", "exp.out")


def _matrix() -> torch.Tensor:
    return torch.randn(4, 64)


def _indices(*shape: int) -> torch.Tensor:
    """No index repeats along the last dimension."""
    return torch.rand(*shape[:-1], 64).argsort()[..., : shape[-1]].contiguous()


SAMPLES: dict[str, Callable[[], Arguments]] = {
    **dict.fromkeys((*UNARY, *OUT_FORMS, "nonzero", "rand_like", "randn_like"), lambda: (_matrix(),)),
    **dict.fromkeys(BINARY, lambda: (_matrix(), _matrix())),
    **dict.fromkeys(REDUCTIONS, lambda: (_matrix(), [1])),
    **dict.fromkeys(("_softmax", "_log_softmax"), lambda: (_matrix(), 1, False)),
    **dict.fromkeys(("bernoulli", "poisson"), lambda: (torch.rand(4, 64),)),
    "cumsum": lambda: (_matrix(), 1),
    "mm": lambda: (torch.randn(4, 6), torch.randn(6, 5)),
    "mv": lambda: (torch.randn(4, 6), torch.randn(6)),
    "dot": lambda: (torch.randn(6), torch.randn(6)),
    "take": lambda: (_matrix(), _indices(5)),
    "index_select": lambda: (_matrix(), 1, _indices(5)),
    "gather": lambda: (_matrix(), 1, _indices(4, 5)),
    "index_add": lambda: (_matrix(), 1, _indices(5), torch.randn(4, 5)),
    "scatter_add": lambda: (_matrix(), 1, _indices(4, 5), torch.randn(4, 5)),
    "masked_select": lambda: (_matrix(), _matrix() > 0),
    "native_batch_norm": lambda: (torch.randn(6, 3), *(torch.rand(3) for _ in range(4)), True, 0.1, 1e-5),
}


def aten(op: str) -> Any:
    name, _, overload = op.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")
