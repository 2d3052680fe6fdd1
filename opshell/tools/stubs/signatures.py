"""An ATen op's signature in C++, spelled as PyTorch's dispatcher and torchgen spell it."""

from __future__ import annotations

from functools import cache

from opshell.core.catalogue import OpFacts
from opshell.core.errors import UnsupportedError
from opshell.core.schema import Argument, Type

_VALUE_TYPES = {
    "int": "int64_t",
    "float": "double",
    "bool": "bool",
    "str": "c10::string_view",
    "SymInt": "c10::SymInt",
    "SymBool": "c10::SymBool",
    "Tensor": "at::Tensor",
    "Scalar": "at::Scalar",
    "Generator": "at::Generator",
    "ScalarType": "at::ScalarType",
    "Layout": "at::Layout",
    "Device": "at::Device",
    "DeviceIndex": "at::DeviceIndex",
    "MemoryFormat": "at::MemoryFormat",
    "QScheme": "at::QScheme",
    "Storage": "at::Storage",
    "Stream": "at::Stream",
    "Dimname": "at::Dimname",
}
_ARGUMENT_TYPES = {
    "Tensor": "const at::Tensor &",
    "Tensor?": "const ::std::optional<at::Tensor> &",
    "Tensor[]": "at::TensorList",
    "Tensor?[]": "const c10::List<::std::optional<at::Tensor>> &",
    "Scalar": "const at::Scalar &",
    "Scalar?": "const ::std::optional<at::Scalar> &",
    "int[]": "at::IntArrayRef",
    "int[]?": "at::OptionalIntArrayRef",
    "SymInt[]": "c10::SymIntArrayRef",
    "SymInt[]?": "at::OptionalSymIntArrayRef",
    "Dimname[]": "at::DimnameList",
}
_TO_PLAIN_INTEGERS = {
    "SymInt": "{0}.guard_int(__FILE__, __LINE__)",
    "SymInt?": "{0} ? ::std::make_optional({0}->guard_int(__FILE__, __LINE__)) : ::std::nullopt",
    "SymInt[]": "C10_AS_INTARRAYREF_SLOW({0})",
    "SymInt[]?": "{0} ? ::std::make_optional(C10_AS_INTARRAYREF_SLOW(*{0})) : ::std::nullopt",
}


def signature(op: OpFacts, name: str, *, symint: bool) -> str:
    """`Result name(parameters)`. Without `symint`, the parameters have plain integers where the schema has SymInt."""
    style = (symint, op.mutates_const_tensors, op.structured)
    parameters = ", ".join([f"{_parameter_type(each.type, *style)} {each.name}" for each in op.schema.arguments])
    return f"{result_type(op)} {name}({parameters})"


def result_type(op: OpFacts) -> str:
    types = [_result_type(op, result) for result in op.schema.returns]
    if len(types) == 1:
        return types[0]
    return f"::std::tuple<{','.join(types)}>" if types else "void"


def call_arguments(op: OpFacts, *, to_plain_integers: bool = False) -> str:
    """The op's own parameters, passed on to another function."""
    arguments = op.schema.arguments
    if not to_plain_integers or "SymInt" not in op.schema_text:
        return ", ".join([each.name for each in arguments])
    return ", ".join([_TO_PLAIN_INTEGERS.get(shape(each.type), "{0}").format(each.name) for each in arguments])


def unique_name(op: OpFacts) -> str:
    """A C++ name that no other op has: `add_Tensor`."""
    return op.name.removeprefix("aten::").replace(".", "_")


def shape(type_: Type) -> str:
    """A type without its sizes and alias annotations."""
    suffix = {"Optional": "?", "List": "[]"}.get(type_.kind)
    return shape(type_.elements[0]) + suffix if suffix else type_.kind


@cache  # ATen has thousands of arguments and few types
def _parameter_type(type_: Type, symint: bool, mutates_const_tensors: bool, structured: bool) -> str:
    written_as = shape(type_)
    if written_as in ("Tensor", "Tensor?") and Argument("", type_).is_write and not mutates_const_tensors:
        return "at::Tensor &"
    if written_as == "Tensor[]" and structured:
        return "const at::ITensorListRef &"
    return _passed_type(type_, symint)


def _passed_type(type_: Type, symint: bool) -> str:
    written_as = shape(type_) if symint else shape(type_).replace("SymInt", "int")
    if written_as in _ARGUMENT_TYPES:
        return _ARGUMENT_TYPES[written_as]
    if written_as == "bool[]":
        return f"::std::array<bool,{type_.size}>"
    if written_as == "Scalar[]":
        return "at::ArrayRef<at::Scalar>"
    if type_.kind in ("Optional", "List"):
        template = "::std::optional" if type_.kind == "Optional" else "at::ArrayRef"
        return f"{template}<{_passed_type(type_.elements[0], symint)}>"
    return _owned_type(Type(written_as))


def _result_type(op: OpFacts, result: Argument) -> str:
    if result.is_write and result.type.kind == "Tensor":
        return "const at::Tensor &" if op.mutates_const_tensors else "at::Tensor &"
    return _owned_type(result.type)


def _owned_type(type_: Type) -> str:
    if type_.kind in ("Optional", "List"):
        template = "::std::optional" if type_.kind == "Optional" else "::std::vector"
        return f"{template}<{_owned_type(type_.elements[0])}>"
    if type_.kind not in _VALUE_TYPES:
        raise UnsupportedError(f"a listed op has the type {type_.kind}, whose C++ spelling opshell does not know")
    return _VALUE_TYPES[type_.kind]
