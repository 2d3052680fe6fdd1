"""The functions that the dispatcher calls: one around each listed kernel, and one for each derived op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opshell.core.catalogue import OpFacts, forms
from opshell.core.op_names import op_name
from opshell.core.schema import Argument, holds_tensors
from opshell.tools.stubs.plan import Kernel, Plan
from opshell.tools.stubs.signatures import (
    call_arguments,
    is_custom,
    parameter_name,
    result_type,
    shape,
    signature,
    unique_name,
)

# A factory's out= form lacks these arguments, and takes them from its out tensor.
_OPTIONS_OF_OUT = {"dtype": "{}.scalar_type()", "layout": "{}.layout()", "device": "{}.device()"}
# A reduction that is given no dtype computes in that of its out tensor.
_DTYPE_OF_OUT = "dtype || self.is_complex() || self.dtype() == {0}.dtype() ? dtype : {0}.scalar_type()"
# native_functions.yaml asks for a device check on these, which would refuse every copy to or from the CPU.
_BETWEEN_DEVICES = ("aten::_copy_from", "aten::_copy_from_and_resize")


def wrapper_name(op: OpFacts, custom_name: str = "") -> str:
    return f"wrapper_for_{custom_name}" if custom_name else f"wrapper_{unique_name(op)}"


def function(head: str, statements: Iterable[str]) -> str:
    return "".join([head, " {\n", *(f"  {statement}\n" for statement in statements), "}\n"])


def kernel_wrapper(kernel: Kernel, plan: Plan) -> str:
    op = kernel.op
    statements = [*_device_check(op), *_device_guard(op)] if plan.device_guard and not is_custom(op) else []
    if plan.is_project:
        statements[:0] = _projects_device_check(op, plan.namespace)
    arguments = call_arguments(op, to_plain_integers=not kernel.symint)
    statements.append(f"return ::{plan.namespace}::{plan.class_name}::{kernel.name}({arguments});")
    return function(signature(op, wrapper_name(op, kernel.custom_name), symint=True), statements)


def is_checked_by_meta(op: OpFacts, plan: Plan, at_autograd_key: bool) -> bool:
    """A meta function resizes `out`, which needs a project's `resize_` and must happen below autograd."""
    return op.structured and plan.is_project and not at_autograd_key


def derived_wrapper(op: OpFacts, functional: OpFacts, plan: Plan, *, at_autograd_key: bool) -> str:
    """Computes with the functional op, checks the arguments that `op` writes to, and copies the results into them."""
    by_alias = {argument.alias_info: argument for argument in op.schema.arguments if argument.is_write}
    targets = [by_alias.get(result.alias_info) for result in op.schema.returns]
    targets += forms.written_but_not_returned(op.schema)
    values = [f"::std::get<{index}>(computed)" for index in range(len(targets))] if len(targets) > 1 else ["computed"]
    stored = [(value, target) for target, value in zip(targets, values, strict=False) if target]
    results = [target.name if target else value for target, value in zip(targets, values, strict=False)]
    results = results[: len(op.schema.returns)]
    returned = results[0] if len(results) == 1 else f"{result_type(op)}({', '.join(results)})"
    ending = [f"return {returned};"] if results else []
    asks_cpu = plan.is_project and not at_autograd_key and _has_own_dtype_rule(op)
    in_dtype_of_out = not asks_cpu and "generated" not in op.tags
    arguments = ", ".join(_functional_arguments(op, functional, at_autograd_key, in_dtype_of_out))
    statements = [f"auto computed = {wrapper_name(functional)}({arguments});"]
    if is_checked_by_meta(op, plan, at_autograd_key):
        name = op_name(op.name).name + "_outf" * (op.kind == "out")
        statements.append(f"at::meta::{name}({call_arguments(op, to_plain_integers=True)});")
    elif "inplace_view" not in op.tags:  # those change their argument's shape
        if asks_cpu:
            statements += _other_dtypes_on_cpu(op, stored, plan.namespace, ending)
        statements += [line for value, target in stored for line in _check_target(op, value, target)]
    statements += [_copy_back(value, target, at_autograd_key) for value, target in stored]
    return function(signature(op, wrapper_name(op), symint=True), [*statements, *ending])


def _has_own_dtype_rule(op: OpFacts) -> bool:
    """Whether it is an out= op that is neither structured nor generated, and writes only to single out tensors."""
    written = [argument for argument in op.schema.arguments if argument.is_write]
    is_plain = all(argument.is_out and argument.type.kind == "Tensor" for argument in written)
    is_by_hand = not op.structured and "generated" not in op.tags
    return op.kind == "out" and is_by_hand and is_plain and len(written) == len(op.schema.returns)


def _other_dtypes_on_cpu(
    op: OpFacts, stored: Iterable[tuple[str, Argument]], namespace: str, ending: Iterable[str]
) -> list[str]:
    """Given an out tensor of another dtype, one op casts, another refuses, and a third computes in that dtype.

    Nothing but the CPU's kernel tells which, so it gets such calls.
    """
    differs = " || ".join(f"{value}.dtype() != {target.name}.dtype()" for value, target in stored)
    name = op_name(op.name)
    arguments = f'"{name.packet}", "{name.overload}", {call_arguments(op)}'
    call = f"::{namespace}::call_boxed<&::{namespace}::cpu_fallback, void>({arguments});"
    return [f"if ({differs}) {{", *(f"  {statement}" for statement in (call, *ending)), "}"]


def _functional_arguments(
    op: OpFacts, functional: OpFacts, at_autograd_key: bool, in_dtype_of_out: bool
) -> Iterator[str]:
    own = {argument.name: argument for argument in op.schema.arguments}
    outs = [argument for argument in op.schema.arguments if argument.is_out and argument.type.kind == "Tensor"]
    is_reduction = len(outs) == 1 and "self" in own and own["self"].type.kind == "Tensor"
    for name in (argument.name for argument in functional.schema.arguments):
        if name not in own:
            out = next(argument.name for argument in op.schema.arguments if argument.is_write)
            yield _OPTIONS_OF_OUT.get(name, "::std::nullopt").format(out)
        elif at_autograd_key and own[name].is_write and own[name].type.kind == "Tensor":
            yield f"{name}.clone()"  # the backward pass may need the value that is about to be overwritten
        elif name == "dtype" and shape(own[name].type) == "ScalarType?" and is_reduction and in_dtype_of_out:
            yield _DTYPE_OF_OUT.format(outs[0].name)
        else:
            yield name


def _check_target(op: OpFacts, value: str, target: Argument) -> Iterator[str]:
    if shape(target.type) == "Tensor[]":
        yield f'TORCH_CHECK({value}.size() == {target.name}.size(), "{target.name} has the wrong number of tensors");'
        inputs = []
    else:
        inputs = [each.name for each in op.schema.arguments if each.type.kind == "Tensor" and not each.is_write]
    if target.is_out and "generated" in op.tags:  # PyTorch's generated out= kernels do not cast
        yield _for_each(value, target, "check_same_dtype({0}, {1});")
    is_out = "true" if target.is_out else "false"
    yield _for_each(value, target, f"check_target({{0}}, {{1}}, {is_out}, {{{{{', '.join(inputs)}}}}});")


def _copy_back(value: str, target: Argument, at_autograd_key: bool) -> str:
    if target.is_out:
        return _for_each(value, target, "at::_copy_from_and_resize({0}, {1});")
    # Only copy_ has a gradient.
    return _for_each(value, target, "{1}.copy_({0});" if at_autograd_key else "at::_copy_from({0}, {1});")


def _for_each(value: str, target: Argument, statement: str) -> str:
    """A statement about a result and its target, or about each pair of members if they are lists."""
    if shape(target.type) != "Tensor[]":
        return statement.format(value, target.name)
    return f"for (size_t i = 0; i < {target.name}.size(); ++i) " + statement.format(f"{value}[i]", f"{target.name}[i]")


def _device_arguments(op: OpFacts) -> list[str]:
    """The arguments that say on which device a call runs: the outs, and then the positional ones."""
    tensors = [argument for argument in op.schema.arguments if holds_tensors(argument.type)]
    return [each.name for each in tensors if each.is_out] + [each.name for each in tensors if not each.kwarg_only]


def _projects_device_check(op: OpFacts, namespace: str) -> Iterator[str]:
    """A kernel that got a CPU tensor would take its address for one of the device's.

    An op that has only a composite kernel, such as `type_as`, may mix devices, and so may a custom op.
    """
    tensors = [argument for argument in op.schema.arguments if holds_tensors(argument.type)]
    is_alone = len(tensors) == 1 and tensors[0].type.kind != "List"
    computes = "CPU" in op.keys or "CUDA" in op.keys or "overrideable" in op.name
    for argument in tensors if computes and not is_alone else ():
        arguments = f'"{op.name}", "{argument.name}", {parameter_name(argument)}, {str(argument.is_write).lower()}'
        yield f"::{namespace}::check_device({arguments});"


def _device_check(op: OpFacts) -> Iterator[str]:
    if op.needs_device_check and op.name not in _BETWEEN_DEVICES and (names := _device_arguments(op)):
        yield "::std::optional<c10::Device> common_device;"
        for name in names:
            yield f'c10::impl::check_and_update_common_device(common_device, {name}, "{op.name}", "{name}");'


def _device_guard(op: OpFacts) -> Iterator[str]:
    if not op.needs_device_guard:
        return
    if forms.tensor_options(op.schema):
        yield "const c10::DeviceGuard device_guard(c10::device_or_default(device));"
    elif names := _device_arguments(op):
        yield f"const c10::OptionalDeviceGuard device_guard(at::device_of({'self' if 'self' in names else names[0]}));"
