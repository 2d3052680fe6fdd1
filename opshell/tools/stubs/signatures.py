"""An op's signature in C++, spelled as PyTorch's dispatcher and torchgen spell it."""

from __future__ import annotations

import re
from functools import cache

from opshell.core.catalogue import OpFacts, forms
from opshell.core.errors import UnsupportedError
from opshell.core.op_names import op_name
from opshell.core.schema import Argument, Schema, Type
from opshell.tools.backend_yaml.torchgen_rules import CPP_NAME

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
CPP_KEYWORDS = frozenset(_KEYWORDS.split())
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
# The types of a custom op that the dispatcher can unbox, as `shape` writes them.
_UNBOXED = "Tensor|int|SymInt|float|bool|str|Scalar|ScalarType|Layout|Device|MemoryFormat"
_CUSTOM_ARGUMENT = re.compile(
    rf"({_UNBOXED})\??|Generator\?|(Tensor|int|SymInt|float)\[\]\??|(Tensor\?|Scalar|bool)\[\]"
)
_CUSTOM_RESULT = re.compile(rf"({_UNBOXED})\??|(Tensor|int|float)\[\]")
_WRAPPERS_NAMES = ("computed", "common_device", "device_guard")


def is_cpp_name(name: str) -> bool:
    return bool(CPP_NAME.fullmatch(name)) and name not in CPP_KEYWORDS


def is_custom(op: OpFacts) -> bool:
    return op_name(op.name).namespace != "aten"


def has_cpp_signature(schema: Schema) -> bool:
    """Whether a custom op can have a typed kernel. Any op can have a boxed one."""
    return (
        not (schema.is_vararg or schema.is_varret)
        and all(_CUSTOM_ARGUMENT.fullmatch(shape(argument.type)) for argument in schema.arguments)
        and all(_CUSTOM_RESULT.fullmatch(shape(result.type)) for result in schema.returns)
    )


def parameter_name(argument: Argument) -> str:
    return argument.name + "_" * (argument.name in CPP_KEYWORDS or argument.name in _WRAPPERS_NAMES)


def signature(op: OpFacts, name: str, *, symint: bool) -> str:
    """`Result name(parameters)`. Without `symint`, the parameters have plain integers where the schema has SymInt."""
    style = (symint, op.mutates_const_tensors or is_custom(op), op.structured)
    parameters = [f"{_parameter_type(each.type, *style)} {parameter_name(each)}" for each in op.schema.arguments]
    return f"{result_type(op)} {name}({', '.join(parameters)})"


def result_type(op: OpFacts) -> str:
    types = [_result_type(op, result) for result in op.schema.returns]
    if len(types) == 1:
        return types[0]
    return f"::std::tuple<{','.join(types)}>" if types else "void"


def call_arguments(op: OpFacts, *, to_plain_integers: bool = False) -> str:
    """The op's own parameters, passed on to another function."""
    arguments = op.schema.arguments
    if not to_plain_integers or "SymInt" not in op.schema_text:
        return ", ".join([parameter_name(each) for each in arguments])
    return ", ".join(
        [_TO_PLAIN_INTEGERS.get(shape(each.type), "{0}").format(parameter_name(each)) for each in arguments]
    )


def unique_name(op: OpFacts) -> str:
    """A C++ name that no other ATen op has: `add_Tensor`."""
    return op_name(op.name).unqualified.replace(".", "_")


def header_stem(op: OpFacts) -> str:
    """PyTorch's headers for an ATen op are ATen/ops/STEM.h, STEM_ops.h and so on."""
    stem = op_name(forms.base_name(op.schema)).name
    return stem.strip("_") if stem.endswith("__") else stem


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
        return f"::std::array<bool,{type_.size}>" if type_.size else "c10::List<bool>"
    if written_as == "Scalar[]":
        return "at::ArrayRef<at::Scalar>"
    if type_.kind in ("Optional", "List"):
        template = "::std::optional" if type_.kind == "Optional" else "at::ArrayRef"
        return f"{template}<{_passed_type(type_.elements[0], symint)}>"
    return _owned_type(Type(written_as))


def _result_type(op: OpFacts, result: Argument) -> str:
    if is_custom(op):
        return _owned_type(result.type).replace("c10::string_view", "::std::string")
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
