"""The files that torchgen writes too: the kernels' header, and a registration file for each key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from opshell.core.op_names import op_name
from opshell.tools.stubs.plan import Plan, Registration
from opshell.tools.stubs.signatures import header_stem
from opshell.tools.stubs.templating import fill
from opshell.tools.stubs.wrappers import derived_wrapper, function, is_checked_by_meta, kernel_wrapper, wrapper_name


def stub_files(plan: Plan) -> dict[str, str]:
    registrations = [plan.backend, plan.autograd] if plan.autograd.kernels else [plan.backend]
    return {plan.header_name: _header(plan)} | {
        file_name(each): registration_file(plan, each) for each in registrations
    }


def file_name(registration: Registration) -> str:
    return f"Register{registration.key}.cpp"


def registration_file(plan: Plan, registration: Registration) -> str:
    kernels = [kernel for kernel in registration.kernels if not kernel.op.is_registered_by_hand]
    wrappers = [kernel_wrapper(kernel, plan) for kernel in kernels]
    at_autograd_key = registration is plan.autograd
    wrappers += [derived_wrapper(*pair, plan, at_autograd_key=at_autograd_key) for pair in registration.derived]
    includes = {
        f"#include <ATen/ops/{header_stem(op)}_meta_dispatch.h>\n"
        for op, _ in registration.derived
        if is_checked_by_meta(op, plan, at_autograd_key)
    }
    custom_names = {kernel.op.name: kernel.custom_name for kernel in kernels}
    functions = {op.name: f"TORCH_FN({wrapper_name(op, custom_names.get(op.name, ''))})" for op in registration.ops}
    return fill(
        "Register.cpp",
        header=plan.header_name,
        includes="".join(sorted(includes)) + '\n#include "fallback.h"\n#include "project.h"\n' * plan.is_project,
        wrappers="\n".join(wrappers),
        registrations="\n".join(library_blocks(registration.key, functions)).rstrip(),
    )


def library_blocks(key: str, functions: Mapping[str, str]) -> Iterator[str]:
    """The C++ that registers each op's function at a key, in one block for each namespace."""
    lines: dict[str, list[str]] = {}
    for op, registered in functions.items():
        name = op_name(op)
        lines.setdefault(name.namespace, []).append(f'm.impl("{name.unqualified}", {registered});')
    return (function(f"TORCH_LIBRARY_IMPL({namespace}, {key}, m)", lines[namespace]) for namespace in lines)


def _header(plan: Plan) -> str:
    levels = plan.namespace.split("::")
    return fill(
        "NativeFunctions.h",
        open_namespace="\n".join(f"namespace {level} {{" for level in levels),
        close_namespace="\n".join(f"}} // namespace {level}" for level in reversed(levels)),
        class_name=plan.class_name,
        declarations="\n".join(f"static {declaration};" for declaration in plan.declarations()),
    )
