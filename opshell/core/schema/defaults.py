"""The grammar of default values. PyTorch checks their form against the type, but hardly their value."""

from __future__ import annotations

import math
import re
from typing import Any

from opshell.core.schema.model import INTEGER_KINDS, Type
from opshell.core.schema.tokens import Tokens

# The numbers of c10::ScalarType, under each name that PyTorch has for them.
SCALAR_TYPES = (
    {"uint8": 0, "int8": 1, "int16": 2, "short": 2, "int32": 3, "int": 3, "int64": 4, "long": 4}
    | {"float16": 5, "half": 5, "float32": 6, "float": 6, "float64": 7, "double": 7, "bool": 11, "bfloat16": 15}
    | {"complex32": 8, "chalf": 8, "complex64": 9, "cfloat": 9, "complex128": 10, "cdouble": 10}
    | {"qint8": 12, "quint8": 13, "qint32": 14, "quint4x2": 16, "quint2x4": 17}
    | {"bits1x8": 18, "bits2x4": 19, "bits4x2": 20, "bits8": 21, "bits16": 22}
    | {"float8_e5m2": 23, "float8_e4m3fn": 24, "float8_e5m2fnuz": 25, "float8_e4m3fnuz": 26}
    | {"uint16": 27, "uint32": 28, "uint64": 29, "bit": 30, "float8_e8m0fnu": 44, "float4_e2m1fn_x2": 45}
    | {f"uint{bits}": 29 + bits for bits in range(1, 8)}
    | {f"int{bits}": 36 + bits for bits in range(1, 8)}
)
_ENUM_NAMES = {"float": 6, "complex": 9, "long": 4, "strided": 0, "Mean": 1, "contiguous_format": 0}
_CONSTANTS = {"True": True, "False": False, "None": None, **_ENUM_NAMES}
_LIST_ELEMENTS = dict.fromkeys(INTEGER_KINDS, int) | {"float": float, "complex": complex, "bool": bool}
_ESCAPES = {
    "a": "\a",
    "b": "\b",
    "f": "\f",
    "n": "\n",
    "t": "\t",
    "v": "\v",
    "\\": "\\",
    "'": "'",
    '"': '"',
    "\n": "\n",
}
_DEVICE = r"[A-Za-z_]+(:(0|[1-9]\d*))?"


def read_default(tokens: Tokens, type_: Type, lenient: bool) -> tuple[Any, str]:
    """The value, and its text as written."""
    start = tokens.index
    value = _read_value(tokens, type_, lenient)
    return value, "".join(", " if token == "," else token for token in tokens.items[start : tokens.index])


def _read_value(tokens: Tokens, type_: Type, lenient: bool) -> Any:
    if type_.kind == "List":
        return _read_list(tokens, type_)
    if lenient and type_.kind == "Optional" and type_.elements[0].kind == "List" and tokens.current == "[":
        return _read_list(tokens, type_.elements[0])
    if lenient or type_.kind in _LIST_ELEMENTS or type_.kind in ("Optional", "Scalar", "str"):
        return _read_constant(tokens, type_)
    if type_.kind in ("Tensor", "Generator", "Quantizer"):
        tokens.expect("None", f"`None`, the only default of a {type_.kind}")
        return None
    if type_.kind == "Device":
        return _read_device(tokens)
    raise tokens.error(
        f"an argument of type `{type_}` cannot have a default", f"write `{type_}?` with the default None"
    )


def _read_list(tokens: Tokens, type_: Type) -> list[Any]:
    element = type_.elements[0]
    start = tokens.index
    optional_hint = f"for no list, write `{type_}?` with the default None"
    if element.kind not in _LIST_ELEMENTS:
        raise tokens.error("only lists of numbers and of bool can have a default", optional_hint)
    if tokens.current == "None":
        raise tokens.error("a list that is not optional cannot default to None", optional_hint)
    if type_.size is not None and tokens.current != "[" and not tokens.at_name():
        values = [_read_constant(tokens, element)] * type_.size
    else:
        tokens.expect("[", "a list such as `[0, 1]`")
        values = [] if tokens.current == "]" else [_read_constant(tokens, element)]
        while tokens.accept(","):
            values.append(_read_constant(tokens, element))
        tokens.expect("]", "`,` or `]`")
    if any(type(value) is not _LIST_ELEMENTS[element.kind] for value in values):
        raise tokens.error(f"this default does not fit `{type_}`", index=start)
    return values


def _read_constant(tokens: Tokens, type_: Type) -> Any:
    if tokens.current in _CONSTANTS:
        return _CONSTANTS[tokens.advance()]
    if tokens.at_string():
        return _read_string(tokens)
    if type_.without_optional.kind == "ScalarType" and tokens.current in SCALAR_TYPES:
        return SCALAR_TYPES[tokens.advance()]
    return _read_number(tokens, type_.kind)


def _read_number(tokens: Tokens, kind: str) -> complex:
    sign = "-" if tokens.accept("-") else ""
    if not tokens.at_number():
        raise tokens.unexpected("a default value")
    text = sign + tokens.current
    number: complex
    if kind == "complex" or text.endswith("j"):
        number = complex(0, _leading_float(tokens, text[:-1]))  # PyTorch drops the last character, `j` or not
    elif kind == "float" or "." in text or "e" in text:
        number = _leading_float(tokens, text)
    else:
        digits = re.split("[xXE]", tokens.current)[0].lstrip("0") or "0"  # PyTorch stops at the first letter
        if len(digits) > 19 or not -(2**63) <= (number := int(sign + digits)) < 2**63:
            raise tokens.error("this number does not fit in 64 bits")
    tokens.advance()
    return number


def _leading_float(tokens: Tokens, text: str) -> float:
    try:
        number = float.fromhex(text) if "x" in text.lower() else float(text.rstrip("eE+-"))
    except (ValueError, OverflowError):
        raise tokens.error("this is not a number of the argument's type", "a complex default is written `1j`") from None
    if math.isinf(number):
        raise tokens.error("this number is too large for a float")
    return number


def _read_string(tokens: Tokens) -> str:
    def unescape(match: re.Match[str]) -> str:
        escape = match[1]
        if len(escape) == 3:
            return chr(int(escape, 8))
        if escape not in _ESCAPES:
            raise tokens.error(f"a schema's strings have no escape `\\{escape}`", "write a backslash as `\\\\`")
        return _ESCAPES[escape]

    token = tokens.current
    quote = 3 if len(token) >= 6 and token[:3] in ('"""', "'''") else 1
    text = token[quote:-quote]
    if "\\" in text:
        text = re.sub(r"\\([0-3][0-7]{2}|.)", unescape, text, flags=re.DOTALL)
    tokens.advance()
    return text


def _read_device(tokens: Tokens) -> str:
    """A device stays text here, since the engines differ in the devices that they have."""
    start = tokens.index
    if not tokens.at_string():
        raise tokens.error("a Device's default is a string", 'write `="cpu"`, or `Device?` with the default None')
    device = _read_string(tokens)
    if not re.fullmatch(_DEVICE, device):
        raise tokens.error("this is not the name of a device", 'write one as "cpu" or "cuda:0"', start)
    return device
