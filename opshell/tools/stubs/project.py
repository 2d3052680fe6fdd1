"""The files that make a working backend of the stubs: kernels to fill in, a device runtime, a build and a loader."""

from __future__ import annotations

import re
from collections.abc import Iterable

from opshell.core.catalogue import OpFacts, forms
from opshell.tools.stubs.plan import Kernel, Plan
from opshell.tools.stubs.signatures import call_arguments, unique_name
from opshell.tools.stubs.templating import fill
from opshell.tools.stubs.wrappers import function

KERNEL_FILE = "kernels.cpp"
UNWRITTEN_FILE = "unwritten_kernels.cpp"

# The keys that stand for a device of their own, which PyTorch leaves to others.
OUT_OF_TREE_KEYS = ("PrivateUse1", "XLA", "Lazy", "HPU", "IPU", "VE", "HIP", "MAIA")

# The ops that runtime.cpp defines, because the CPU fallback is built on them or cannot serve them.
RUNTIME_OPS = (
    *("empty.memory_format", "empty_strided", "resize_", "_copy_from", "_copy_from_and_resize", "copy"),
    *("set_", "set_.source_Tensor", "set_.source_Storage", "set_.source_Storage_storage_offset", "is_set_to"),
    *("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("convolution_overrideable", "convolution_backward_overrideable"),
)
# Like views, these must not run on copies: the fallback makes its copies with them, or they see the whole storage.
_NEVER_ON_COPIES = ("_to_copy", "_to_cpu", "copy_", "clone", "empty_like", "as_strided_copy", "as_strided_scatter")
_COMPOSITE_KEYS = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def starting_files(plan: Plan) -> dict[str, str]:
    """The files that are the user's to edit, and so are written only once."""
    key = plan.backend.key
    values = {
        "key": key,
        "namespace": plan.namespace,
        "header": plan.header_name,
        "library": f"lib{plan.namespace.replace('::', '_')}.so",
        "device": device_name(plan),
        "hooks": fill("hooks.cpp") if key == "PrivateUse1" else "",
    }
    names = ("runtime.h", "runtime.cpp", "fallback.h", "fallback.cpp", "Makefile")
    files = {name: fill(name, **values) for name in names}
    files["loader.py"] = fill("loader.py" if key == "PrivateUse1" else "fixed_name_loader.py", **values)
    return {KERNEL_FILE: _kernel_file(KERNEL_FILE, plan, plan.declarations().values()), **files}


def following_files(plan: Plan, unwritten: Iterable[Kernel]) -> dict[str, str]:
    """The files that follow the yaml, so that the project still builds after it has grown."""
    listed = {op.name for op in plan.backend.ops}
    unlisted = [name for name in RUNTIME_OPS if f"aten::{name}" not in listed]
    lines = "".join(f'm.impl("{name}", TORCH_FN({name.replace(".", "_")}));\n' for name in unlisted)
    return {
        "runtime_ops.inc": fill("runtime_ops.inc", registrations=lines),
        UNWRITTEN_FILE: _kernel_file(UNWRITTEN_FILE, plan, unwritten, prefix="__attribute__((weak))\n"),
    }


def device_name(plan: Plan) -> str:
    if plan.backend.key != "PrivateUse1":
        return plan.backend.key.lower()
    # A device's name has only letters and underscores.
    return re.sub("[^a-z_]", "", plan.namespace.replace("::", "_").lower()).removeprefix("torch_").strip("_") or "my"


def _kernel_file(template: str, plan: Plan, kernels: Iterable[Kernel], prefix: str = "") -> str:
    autograd = {kernel.op.name for kernel in plan.autograd.kernels}
    definitions, includes = [], set()
    for kernel in kernels:
        head = f"// {_comment(kernel.op)}\n{prefix}{kernel.signature(f'{plan.class_name}::')}"
        definitions.append(function(head, [f"return {_first_body(kernel, kernel.op.name in autograd)};"]))
        includes.add(f"#include <ATen/ops/{_header_stem(kernel.op)}_ops.h>\n")
    if template == UNWRITTEN_FILE and not definitions:
        return fill("nothing_unwritten.cpp")
    return fill(
        template,
        header=plan.header_name,
        includes="".join(sorted(includes)),
        namespace=plan.namespace,
        definitions="\n".join(definitions),
    )


def _first_body(kernel: Kernel, at_autograd_key: bool) -> str:
    op = kernel.op
    name = op.name.removeprefix("aten::")
    keys: tuple[str, ...] = ()
    if at_autograd_key:
        keys = ("CompositeImplicitAutograd", "Autograd")  # the CPU fallback would record no gradient
    elif name in RUNTIME_OPS:
        return f"runtime::{unique_name(op)}({call_arguments(op, to_plain_integers=kernel.symint)})"
    elif op.is_view or "inplace_view" in op.tags or name in _NEVER_ON_COPIES:
        keys = _COMPOSITE_KEYS
    key = next((key for key in keys if key in (*op.keys, *op.runtime_keys)), None)
    fallback = f"pytorch_kernel<c10::DispatchKey::{key}>" if key else "cpu_fallback"
    caller = "call_fallback_fn_symint" if kernel.symint else "call_fallback_fn"
    return f"at::native::{caller}<&{fallback}, at::_ops::{unique_name(op)}>::call({call_arguments(op)})"


def _header_stem(op: OpFacts) -> str:
    stem = forms.base_name(op.schema).removeprefix("aten::")
    return stem.strip("_") if stem.endswith("__") else stem


def _comment(op: OpFacts) -> str:
    """The schema on one line, whatever a default string in it holds."""
    return " ".join(op.schema_text.split())
