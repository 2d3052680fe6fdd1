"""Hints for mistakes in schemas, most of them habits from C++ or Python. This is imported only on an error."""

from __future__ import annotations

from collections.abc import Sequence

from opshell.core.schema.tokens import END, RESERVED
from opshell.core.suggest import did_you_mean, nearest

_EXAMPLE = "a schema looks like `scale(Tensor x, float factor=2.0) -> Tensor`"
_FOREIGN_NAMES = {
    "int": "int64_t int32_t int16_t int8_t uint64_t uint32_t uint8_t size_t long short unsigned int64 int32 integer",
    "float": "double float32 float64 SymFloat",
    "bool": "boolean",
    "str": "string string_view char",
    "Scalar": "number Number",
    "ScalarType": "dtype",
    "MemoryFormat": "memory_format",
    "Tensor": "ndarray array",
    "Tensor[]": "TensorList ITensorListRef",
    "int[]": "IntArrayRef IntList Size",
    "SymInt[]": "SymIntArrayRef",
    "int[]?": "OptionalIntArrayRef",
    "()": "void",
}
_SPELLINGS = {foreign: own for own, names in _FOREIGN_NAMES.items() for foreign in names.split()}
_SUFFIXES = {"optional": "?", "list": "[]", "sequence": "[]", "vector": "[]", "arrayref": "[]"}
_QUALIFIERS = {"const", "at", "c10", "std", "torch", "typing", "np", ":", ".", "&"}
_LONGEST_TYPE = 40  # tokens


def quote(token: str) -> str:
    shown = token if len(token) <= 40 else token[:39] + "…"
    return f"`{shown}`" if shown.isprintable() else ascii(shown)


def for_unknown_type(tokens: Sequence[str], index: int, kinds: Sequence[str]) -> str:
    word, following = tokens[index : index + 2]
    if following == ":" and tokens[index + 2] != ":":
        annotation = _translate(list(tokens[index + 2 : index + _LONGEST_TYPE]), kinds)
        return f"the type comes before the name: `{annotation or 'Tensor'} {word}`"
    if spelling := _translate(list(tokens[index : index + _LONGEST_TYPE]), kinds):
        return f"use `{spelling}`"
    if len(word) > 3 and (matches := nearest(word[:40], kinds, limit=1)):
        return did_you_mean(f"`{match}`" for match in matches)
    if following in (",", ")", "=") and "->" not in tokens[:index]:
        return f"every argument needs a type, as in `Tensor {word[:40]}`"
    return "the usual types are Tensor, int, SymInt, float, bool, str, Scalar, ScalarType and Device"


def _translate(rest: list[str], kinds: Sequence[str]) -> str:
    """Take a C++ or Python type off the front of the tokens, and spell it for a schema. No text if it is unknown."""
    while rest and rest[0] in _QUALIFIERS:
        del rest[0]
    word = rest.pop(0) if rest else ""
    elements = []
    if rest[:1] in (["<"], ["["]) and word.lower() in (*_SUFFIXES, "tuple", "dict", "union"):
        while rest and rest.pop(0) in ("<", "[", ","):
            elements.append(_translate(rest, kinds))
    if not all(elements):
        return ""
    if elements and word.lower() in _SUFFIXES:
        return elements[0] + _SUFFIXES[word.lower()]
    if elements:
        return f"{'' if word.lower() == 'tuple' else word.capitalize()}({', '.join(elements)})"
    return _SPELLINGS.get(word) or next((kind for kind in kinds if kind.lower() == word.lower()), "")


def for_unexpected(tokens: Sequence[str], index: int, wanted: str) -> str:
    found = tokens[index]
    previous = tokens[index - 1] if index else ""
    if found == "\n":
        return "a schema can break its lines only inside brackets"
    if found in ("'", '"'):
        return "this string has no closing quote"
    if wanted == "`->`":
        return "end the schema with what the op returns: `-> Tensor`, or `-> ()` for nothing"
    if wanted == "a default value":
        return _for_default(found)
    if found in RESERVED and wanted.endswith("name"):
        return f"PyTorch reserves the word `{found}`: choose another, such as `{found}_`"
    if found in ("&", "*") and wanted == "the argument's name":
        return f"leave the `{found}` out; an argument that the op writes to is `Tensor(a!)`"
    if found in ("(", "!") and previous == "?":
        return "the alias annotation comes before the `?`: `Tensor(a!)?`"
    if found == "[" and previous == "Dict":
        return "use round brackets: `Dict(str, Tensor)`"
    if previous == "," and found in (")", "]"):
        return "leave the last comma out"
    if previous == "*" and found.isidentifier():
        return "`*` stands alone, before the keyword-only arguments; for any number of tensors use `Tensor[]`"
    return _for_wanted(wanted, found, previous)


def _for_default(found: str) -> str:
    if found.lower() in ("true", "false"):
        return f"use `{found.capitalize()}`"
    if found.lower() in ("none", "null", "nullptr", "nullopt", "std", "c10", "{"):
        return "use `None`, with an optional type such as `int?`"
    if found == "[":
        return "only a list that is not optional can default to a list"
    if found.lower() in ("inf", "nan"):
        return "a schema cannot spell this number: use `float?` with the default None"
    if found == "torch":
        return "leave `torch.` out, as in `ScalarType dtype=float32`"
    return "a default is a number, a string in quotes, True, False or None"


def _for_wanted(wanted: str, found: str, previous: str) -> str:
    if wanted == "the argument's name":
        return "every argument has a type and then a name, as in `Tensor x`"
    if wanted == "an alias name":
        return "an annotation names an alias set: `Tensor(a)` for a view, `Tensor(a!)` for a write"
    if wanted == "`,` or `)`":
        return "a `)` is missing" if found in (END, "->") else "a comma may be missing" if found.isidentifier() else ""
    if wanted == "the end of the schema":
        return "several results go in brackets: `-> (Tensor, Tensor)`" if found == "," else ""
    if wanted == "a type" and previous == "->":
        return "name what the op returns: `-> Tensor`, or `-> ()` for nothing"
    if "only default" in wanted:
        return "an argument that may be left out is optional, as in `Tensor? weight=None`"
    return _EXAMPLE if wanted.startswith(("the op's", "`(` and")) else ""
