"""How plain PyTorch spells a session's names, its ops and its keys."""

from __future__ import annotations

import keyword

from opshell.core import keys
from opshell.core.op_names import op_name
from opshell.engines.pytorch.public_names import FROM_LIBRARY, FROM_TORCH

SESSION_NAMES = {
    **{name: f"torch.{name}" for name in FROM_TORCH},
    **{name: f"torch.library.{name}" for name in FROM_LIBRARY},
    "aten": "torch.ops.aten",
    "bool_": "torch.bool",
    "functionalize": "torch.func.functionalize",
    "parse_schema": "torch._C.parse_schema",
    "DispatchKey": "torch._C.DispatchKey",
    "DispatchKeySet": "torch._C.DispatchKeySet",
    "parse_key": "torch._C._dispatch_key_parse",
    "dispatch_keys": "torch._C._dispatch_keys",
    "keys_below": "torch._C._dispatch_keyset_full_after",
    "exclude_keys": "torch._C._ExcludeDispatchKeyGuard",
    "include_key": "torch._C._IncludeDispatchKeyGuard",
}

# PyTorch has a fallback of its own at each of these, and allows no second.
KEYS_WITH_A_FALLBACK = frozenset(
    (
        *(f"Autograd{name}" for name in ("CPU", "CUDA", "XLA", "MPS", "XPU", "HPU", "Lazy", "Meta", "Other")),
        *(f"Autocast{name}" for name in ("CPU", "CUDA", "MPS", "XPU", "MAIA", "MTIA")),
        *("AutogradPrivateUse1", "ADInplaceOrView", "BackendSelect", "Functionalize", "Meta", "Tracer"),
        *("ZeroTensor", "Negative", "Conjugate", "Python", "PythonTLSSnapshot", "PythonDispatcher", "PreDispatch"),
        *("Batched", "BatchedNestedTensor", "VmapMode", "FuncTorchBatched", "FuncTorchVmapMode"),
        *("FuncTorchGradWrapper", "FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode"),
    )
)

# `torch.library` takes a key by its name, and PyTorch's parser lacks some of the per-backend ones.
_PARSED_BACKENDS = {
    "Autograd": "CPU CUDA XLA MPS IPU XPU HPU Lazy Meta PrivateUse1 PrivateUse2 PrivateUse3",
    "Quantized": "CPU CUDA XPU PrivateUse1",
    "Sparse": "CPU CUDA HIP MPS XPU VE Meta PrivateUse1",
    "SparseCsr": "CPU CUDA HIP MPS XPU VE Meta PrivateUse1",
    "NestedTensor": "CPU CUDA XPU HPU Meta PrivateUse1",
}
KEYS_WITHOUT_A_NAME = frozenset(
    prefix + backend
    for prefix, parsed in _PARSED_BACKENDS.items()
    for backend in keys.BACKENDS
    if backend not in parsed.split()
)


def attribute(owner: str, *names: str) -> str:
    for name in names:
        owner = f"getattr({owner}, {literal(name)})" if keyword.iskeyword(name) else f"{owner}.{name}"
    return owner


def overload(op: str) -> str:
    name = op_name(op)
    return attribute("torch.ops", name.namespace, name.name, name.overload or "default")


def literal(text: str) -> str:
    """A string as Python code, in double quotes where that needs no escapes."""
    written = repr(text)
    return written if "'" in text or '"' in text else f'"{written[1:-1]}"'
