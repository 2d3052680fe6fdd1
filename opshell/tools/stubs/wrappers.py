"""The functions that the dispatcher calls: one around each listed kernel, and one for each derived op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opshell.core.catalogue import OpFacts, forms
from opshell.core.schema import Argument, holds_tensors
from opshell.tools.stubs.plan import Kernel, Plan
from opshell.tools.stubs.signatures import call_arguments, result_type, shape, signature, unique_name

# An out= factory has no such arguments, and makes what its out tensor is.
_OPTIONS_OF_OUT = {"dtype": "{}.scalar_type()", "layout": "{}.layout()", "device": "{}.device()"}
# PyTorch's facts ask for a device check on these, which would refuse every copy to or from the CPU.
_BETWEEN_DEVICES = ("aten::_copy_from", "aten::_copy_from_and_resize")


def wrapper_name(op: OpFacts) -> str:
    return f"wrapper_{unique_name(op)}"


def function(head: str, statements: Iterable[str]) -> str:
    return "".join([head, " {\n", *(f"  {statement}\n" for statement in statements), "}\n"])


def kernel_wrapper(kernel: Kernel, plan: Plan) -> str:
    op = kernel.op
    statements = [*_device_check(op), *_device_guard(op)] if plan.device_guard else []
    arguments = call_arguments(op, to_plain_integers=not kernel.symint)
    statements.append(f"return ::{plan.namespace}::{plan.class_name}::{kernel.name}({arguments});")
    return function(signature(op, wrapper_name(op), symint=True), statements)


def derived_wrapper(op: OpFacts, functional: OpFacts, *, at_autograd_key: bool) -> str:
    """Computes with the functional op, and copies each of its results into the argument that `op` writes it to."""
    by_alias = {argument.alias_info: argument for argument in op.schema.arguments if argument.is_write}
    targets = [by_alias.get(result.alias_info) for result in op.schema.returns]
    targets += forms.written_but_not_returned(op.schema)
    values = [f"::std::get<{index}>(computed)" for index in range(len(targets))] if len(targets) > 1 else ["computed"]
    arguments = ", ".join(_functional_arguments(op, functional, at_autograd_key))
    statements = [f"auto computed = {wrapper_name(functional)}({arguments});"]
    for target, value in zip(targets, values, strict=False):
        if target:
            statements += _copy_back(value, target, at_autograd_key)
    results = [target.name if target else value for target, value in zip(targets, values, strict=False)]
    results = results[: len(op.schema.returns)]
    if results:
        returned = results[0] if len(results) == 1 else f"{result_type(op)}({', '.join(results)})"
        statements.append(f"return {returned};")
    return function(signature(op, wrapper_name(op), symint=True), statements)


def _functional_arguments(op: OpFacts, functional: OpFacts, at_autograd_key: bool) -> Iterator[str]:
    own = {argument.name: argument for argument in op.schema.arguments}
    for name in (argument.name for argument in functional.schema.arguments):
        if name not in own:
            out = next(argument.name for argument in op.schema.arguments if argument.is_write)
            yield _OPTIONS_OF_OUT.get(name, "::std::nullopt").format(out)
        elif at_autograd_key and own[name].is_write and own[name].type.kind == "Tensor":
            yield f"{name}.clone()"  # the backward pass may need the value that is about to be overwritten
        else:
            yield name


def _copy_back(value: str, target: Argument, at_autograd_key: bool) -> list[str]:
    if target.is_out:
        copy = "at::_copy_from_and_resize({0}, {1});"
    else:
        copy = "{1}.copy_({0});" if at_autograd_key else "at::_copy_from({0}, {1});"  # only copy_ has a gradient
    if shape(target.type) != "Tensor[]":
        return [copy.format(value, target.name)]
    return [
        f'TORCH_CHECK({value}.size() == {target.name}.size(), "{target.name} has the wrong number of tensors");',
        f"for (size_t i = 0; i < {target.name}.size(); ++i) " + copy.format(f"{value}[i]", f"{target.name}[i]"),
    ]


def _placed_tensors(op: OpFacts) -> list[str]:
    """The arguments that say on which device a call runs: the outs, and then the positional ones."""
    tensors = [argument for argument in op.schema.arguments if holds_tensors(argument.type)]
    return [each.name for each in tensors if each.is_out] + [each.name for each in tensors if not each.kwarg_only]


def _device_check(op: OpFacts) -> Iterator[str]:
    if op.needs_device_check and op.name not in _BETWEEN_DEVICES and (names := _placed_tensors(op)):
        yield "::std::optional<c10::Device> common_device;"
        for name in names:
            yield f'c10::impl::check_and_update_common_device(common_device, {name}, "{op.name}", "{name}");'


def _device_guard(op: OpFacts) -> Iterator[str]:
    if not op.needs_device_guard:
        return
    if forms.tensor_options(op.schema):
        yield "const c10::DeviceGuard device_guard(c10::device_or_default(device));"
    elif names := _placed_tensors(op):
        yield f"const c10::OptionalDeviceGuard device_guard(at::device_of({'self' if 'self' in names else names[0]}));"
