"""The definitions with which a project's kernels start. Each gives the right result, and none is fast."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from opshell.core.catalogue import OpFacts
from opshell.core.op_names import op_name
from opshell.core.precedence import EXPLICIT, IMPLICIT, NON_FUNCTIONAL
from opshell.tools.stubs.plan import Kernel, Plan
from opshell.tools.stubs.signatures import call_arguments, header_stem, is_custom, result_type, unique_name
from opshell.tools.stubs.templating import fill
from opshell.tools.stubs.wrappers import function

# Like views, these must not run on copies: they move tensors between devices, or they see the whole storage.
_NEVER_ON_COPIES = (
    *("_to_copy", "_to_cpu", "copy_", "clone", "empty_like", "as_strided_copy", "as_strided_scatter"),
    *("_foreach_copy", "resize_as", "_pin_memory", "_pack_padded_sequence"),
)
_COMPOSITE_KEYS = (IMPLICIT, EXPLICIT, NON_FUNCTIONAL)


def kernel_file(
    template: str, plan: Plan, kernels: Iterable[Kernel], runtime_ops: Collection[str], prefix: str = ""
) -> str:
    """`runtime_ops` are those that the project's runtime.cpp defines."""
    autograd = set(plan.autograd.kernels)
    definitions, includes = [], set()
    for kernel in kernels:
        head = f"// {_comment(kernel.op)}\n{prefix}{kernel.signature(f'{plan.class_name}::')}"
        definitions.append(function(head, [f"return {_first_body(kernel, kernel in autograd, runtime_ops)};"]))
        if not is_custom(kernel.op):
            includes.add(f"#include <ATen/ops/{header_stem(kernel.op)}_ops.h>\n")
    return fill(
        template,
        header=plan.header_name,
        includes="".join(sorted(includes)),
        namespace=plan.namespace,
        definitions="\n".join(definitions),
    )


def _first_body(kernel: Kernel, at_autograd_key: bool, runtime_ops: Collection[str]) -> str:
    op, name = kernel.op, op_name(kernel.op.name)
    if is_custom(op):
        callee = "custom_autograd_kernel" if at_autograd_key else "cpu_fallback"
        arguments = filter(None, [f'"{name.packet}", "{name.overload}"', call_arguments(op)])
        return f"call_boxed<&{callee}, {result_type(op)}>({', '.join(arguments)})"
    if at_autograd_key:  # the CPU fallback would record no gradient
        callee = _pytorchs_own("autograd_kernel", op, (IMPLICIT, "Autograd"))
    elif name.unqualified in runtime_ops:
        return f"runtime::{unique_name(op)}({call_arguments(op, to_plain_integers=kernel.symint)})"
    else:
        callee = _pytorchs_own("pytorch_kernel", op, _COMPOSITE_KEYS if _stays_on_device(op) else ())
    caller = "call_fallback_fn_symint" if kernel.symint else "call_fallback_fn"
    return f"at::native::{caller}<&{callee}, at::_ops::{unique_name(op)}>::call({call_arguments(op)})"


def _stays_on_device(op: OpFacts) -> bool:
    """Whether the first body should call PyTorch's composite kernel, if there is one, and not the CPU fallback.

    The composite kernel of a functional op may call the op's out= form, which is derived from this very kernel.
    """
    name = op_name(op.name)
    if op.is_view or "inplace_view" in op.tags or (name.name in _NEVER_ON_COPIES and op.kind != "out"):
        return True
    has_derived_forms = op.group is not None and op.kind == "functional"
    return "CPU" not in op.keys and not has_derived_forms and "overrideable" not in name.name


def _pytorchs_own(template: str, op: OpFacts, keys: Iterable[str]) -> str:
    key = next((key for key in keys if key in (*op.keys, *op.runtime_keys)), None)
    return f"{template}<c10::DispatchKey::{key}>" if key else "cpu_fallback"


def _comment(op: OpFacts) -> str:
    """The schema on one line, whatever a default string in it holds."""
    return " ".join(op.schema_text.split())
