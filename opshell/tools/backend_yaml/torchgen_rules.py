"""What `torchgen.gen_backend_stubs` of PyTorch 2.13 asks of a backend yaml, and what a device asks of a backend."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue

REQUIRED = ("backend", "cpp_namespace")
SWITCHES = ("use_out_as_primary", "device_guard")
SETTINGS = (*REQUIRED, "class_name", *SWITCHES)
KEYS = (*SETTINGS, "supported", "autograd", "symint", "full_codegen", "non_native", "ir_gen")
NEVER_NULL = ("autograd", "full_codegen")  # when empty, these must be written `[]`
MAX_NAMESPACE_DEPTH = 2
CPP_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

DEVICE_KEYS = (
    *("CPU", "CUDA", "HIP", "XLA", "MTIA", "MPS", "IPU", "XPU", "HPU", "VE", "Lazy", "Meta"),
    *("PrivateUse1", "PrivateUse2", "PrivateUse3"),
)
LAYOUTS = ("Quantized", "Sparse", "SparseCsr", "NestedTensor")
# torchgen keeps a list of its own, which lacks some of the runtime's keys and has some that the runtime has dropped.
BACKEND_KEYS = frozenset(
    (
        *(prefix + device for prefix in ("", *LAYOUTS, "Autograd") for device in DEVICE_KEYS),
        *("FPGA", "MAIA", "Vulkan", "Metal", "MKLDNN", "OpenGL", "OpenCL", "IDEEP", "CustomRNGKeyId", "MkldnnCPU"),
        *("Undefined", "CatchAll", "Dense", "Sparse", "SparseCsr", "NestedTensor", "BackendSelect", "Named"),
        *("Python", "PythonTLSSnapshot", "PythonDispatcher", "PreDispatch", "ZeroTensor", "Conjugate", "Negative"),
        *("Autograd", "AutogradOther", "AutogradFunctionality", "AutogradNestedTensor", "ADInplaceOrView", "Tracer"),
        *("Autocast", "AutocastCPU", "AutocastCUDA", "AutocastXPU", "Functionalize"),
        *("Batched", "BatchedNestedTensor", "VmapMode", "FuncTorchBatched", "FuncTorchBatchedDecomposition"),
        *("FuncTorchVmapMode", "FuncTorchGradWrapper", "FuncTorchDynamicLayerFrontMode"),
        *("FuncTorchDynamicLayerBackMode", "TESTING_ONLY_GenericWrapper", "TESTING_ONLY_GenericMode"),
        *("CompositeImplicitAutograd", "CompositeImplicitAutogradNestedTensor"),
        *("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"),
    )
)

# The ops that no CPU fallback can serve, each with the ops that can do its job in its place.
MEMORY_OPS: dict[str, tuple[str, ...]] = {
    "aten::empty.memory_format": (),
    "aten::empty_strided": (),
    "aten::_copy_from": ("aten::copy_",),
    "aten::_copy_from_and_resize": ("aten::copy_",),
    "aten::resize_": (),
}
VIEW_OPS: dict[str, tuple[str, ...]] = {
    "aten::view": ("aten::view_copy",),
    "aten::as_strided": ("aten::as_strided_copy",),
    "aten::_reshape_alias": ("aten::view_copy",),  # a device that copies its views has no strides to reshape by
}


def short(op: str) -> str:
    """An op's name as a backend yaml spells it."""
    return op.removeprefix("aten::")


def lacking(needed: dict[str, tuple[str, ...]], listed: Container[str]) -> list[str]:
    return [op for op, others in needed.items() if not any(name in listed for name in (op, *others))]


def is_native(op: str, catalogue: Catalogue) -> bool:
    facts = catalogue.get(op)
    return facts is not None and facts.native


def is_in_tree(key: str, catalogue: Catalogue) -> bool:
    return any(catalogue[op].native and key in catalogue[op].keys for op in catalogue.with_key(key))


def takes_symint(op: str, catalogue: Catalogue) -> bool:
    # Schemas are read as text in this module: importing their parser would add a sixth to lint's time.
    return "SymInt" in catalogue[op].schema_text.rpartition(" -> ")[0]


def group_of(op: str, catalogue: Catalogue) -> tuple[str, ...]:
    """The op and those that torchgen keeps with it, the functional one first."""
    facts = catalogue.get(op)
    if facts is None or facts.group is None:
        return (op,)
    return facts.group.members


def unwrappable(op: str, catalogue: Catalogue) -> list[str]:
    """The members of a functional op's group for which torchgen, unless they are listed, tries a wrapper and fails."""
    functional, *others = group_of(op, catalogue)
    if op != functional:
        return []
    return [member for member in others if not _can_be_wrapped(member, catalogue)]


def _can_be_wrapped(op: str, catalogue: Catalogue) -> bool:
    facts = catalogue[op]
    if facts.kind == "mutable":
        return False
    keyword_only = facts.schema_text.partition("*, ")[2]
    return not facts.schema_text.endswith("-> ()") or (facts.kind == "out" and keyword_only.count("!)") == 1)
