"""The files that torchgen writes too: the kernels' header, and a registration file for each key."""

from __future__ import annotations

from opshell.tools.stubs.plan import Plan, Registration
from opshell.tools.stubs.templating import fill
from opshell.tools.stubs.wrappers import derived_wrapper, kernel_wrapper, wrapper_name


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
    wrappers += [derived_wrapper(*pair, at_autograd_key=at_autograd_key) for pair in registration.derived]
    lines = [f'  m.impl("{op.name.removeprefix("aten::")}", TORCH_FN({wrapper_name(op)}));' for op in registration.ops]
    return fill(
        "Register.cpp",
        header=plan.header_name,
        key=registration.key,
        wrappers="\n".join(wrappers),
        registrations="\n".join(lines),
    )


def _header(plan: Plan) -> str:
    levels = plan.namespace.split("::")
    return fill(
        "NativeFunctions.h",
        open_namespace="\n".join(f"namespace {level} {{" for level in levels),
        close_namespace="\n".join(f"}} // namespace {level}" for level in reversed(levels)),
        class_name=plan.class_name,
        declarations="\n".join(f"static {declaration};" for declaration in plan.declarations()),
    )
