"""The grammar of types and of their alias annotations."""

from __future__ import annotations

from opshell.core.schema.model import INTEGER_KINDS, Alias, Type
from opshell.core.schema.tokens import Tokens

MAX_NESTING = 32
MAX_LIST_SIZE = 65536

SIMPLE_KINDS = (
    *("Tensor", "int", "SymInt", "float", "complex", "bool", "SymBool", "str", "Scalar"),
    *("ScalarType", "Layout", "MemoryFormat", "Device", "DeviceIndex", "Generator", "Storage", "Stream"),
    *("QScheme", "Quantizer", "ConstQuantizerPtr", "Capsule", "Any", "AnyClassType", "AnyEnumType", "NoneType"),
)
_SIMPLE_TYPES = {kind: Type(kind) for kind in SIMPLE_KINDS} | {"None": Type("NoneType")}
_ELEMENT_COUNTS = {"Future": 1, "Await": 1, "RRef": 1, "Dict": 2, "Union": None}
_KEY_KINDS = INTEGER_KINDS | {"str", "float", "complex", "bool", "Tensor", "Device", "Any"}
_BARE_WRITE = Alias(frozenset(), frozenset(), is_write=True)


def read_argument_type(tokens: Tokens, lenient: bool) -> Type:
    """A type that may end in a sized list, which only an argument or a result as a whole can be."""
    type_ = _read_type(tokens, lenient, depth=0)
    if not tokens.accept("["):
        return type_
    if not (tokens.at_number() and tokens.current.isdigit()):
        raise tokens.unexpected("a size or `]`")
    if len(tokens.current) > 9 or int(tokens.current) > MAX_LIST_SIZE:
        raise tokens.error(f"this size is over the limit of {MAX_LIST_SIZE}", "leave the size out")
    size = int(tokens.advance())
    tokens.expect("]")
    type_ = Type("List", (type_,), size, _read_alias(tokens))
    return Type("Optional", (type_,)) if tokens.accept("?") else type_


def _read_type(tokens: Tokens, lenient: bool, depth: int) -> Type:
    _check_nesting(tokens, depth)
    type_ = _read_base_type(tokens, lenient, depth)
    while True:
        if tokens.current == "?":
            if type_.kind == "NoneType":
                raise tokens.error("None cannot be optional", "leave the `?` out")
            tokens.advance()
            type_ = type_ if type_.kind == "Optional" else Type("Optional", (type_,))
        elif tokens.current == "[" and tokens.lookahead() == "]":
            depth += 1
            _check_nesting(tokens, depth)
            tokens.advance()
            tokens.advance()
            type_ = Type("List", (type_,), None, _read_alias(tokens))
        else:
            return type_


def _check_nesting(tokens: Tokens, depth: int) -> None:
    if depth > MAX_NESTING:
        raise tokens.error(f"this type is nested deeper than the limit of {MAX_NESTING} levels")


def _read_base_type(tokens: Tokens, lenient: bool, depth: int) -> Type:
    word = tokens.current
    if type_ := _SIMPLE_TYPES.get(word):
        tokens.advance()
    elif word == "(":
        return Type("Tuple", _read_elements(tokens, lenient, depth))
    elif word in _ELEMENT_COUNTS:
        type_ = _read_container(tokens, lenient, depth)
    elif word == "__torch__":
        return _read_class(tokens)
    elif not tokens.at_name():
        raise tokens.unexpected("a type")
    elif lenient:
        type_ = Type(tokens.advance())
    else:
        from opshell.core.schema import hints

        hint = hints.for_unknown_type(tokens.items, tokens.index, SIMPLE_KINDS)
        raise tokens.error(f"unknown type {hints.quote(word)}", hint)
    if tokens.current not in ("(", "!") or type_.kind in ("Future", "Await", "RRef"):
        return type_
    return Type(type_.kind, type_.elements, None, _read_alias(tokens))


def _read_container(tokens: Tokens, lenient: bool, depth: int) -> Type:
    start = tokens.index
    kind = tokens.advance()
    elements = _read_elements(tokens, lenient, depth)
    count = _ELEMENT_COUNTS[kind]
    if count is not None and len(elements) != count:
        raise tokens.error(f"{kind} takes {'one type' if count == 1 else 'two types'}", index=start)
    if kind == "Union" and len(set(elements)) < 2:
        raise tokens.error("Union takes two or more different types", index=start)
    if kind == "Dict" and elements[0].kind not in _KEY_KINDS:
        hint = "keys can be str, int, float, complex, bool, Device or Tensor"
        raise tokens.error(f"`{elements[0]}` cannot be the key of a Dict", hint, start + 2)
    return Type(kind, elements)


def _read_elements(tokens: Tokens, lenient: bool, depth: int) -> tuple[Type, ...]:
    tokens.expect("(")
    elements = []
    if tokens.current != ")":
        elements.append(_read_type(tokens, lenient, depth + 1))
        while tokens.accept(","):
            elements.append(_read_type(tokens, lenient, depth + 1))
    tokens.expect(")", "`,` or `)`")
    return tuple(elements)


def _read_class(tokens: Tokens) -> Type:
    """A custom class. Whether it is registered is known only to a running PyTorch."""
    for token in ("__torch__", ".", "torch", ".", "classes", "."):
        tokens.expect(token)
    namespace = tokens.name("the class's namespace")
    tokens.expect(".")
    name = tokens.name("the name of the class")
    return Type(f"__torch__.torch.classes.{namespace}.{name}")


def _read_alias(tokens: Tokens) -> Alias | None:
    if tokens.accept("!"):
        return _BARE_WRITE
    if not tokens.accept("("):
        return None
    before = _read_alias_set(tokens)
    is_write = tokens.accept("!")
    after = _read_alias_set(tokens) if tokens.accept("->") else before
    tokens.expect(")")
    return Alias(before, after, is_write)


def _read_alias_set(tokens: Tokens) -> frozenset[str]:
    names = set()
    while True:
        if tokens.accept("*"):
            names.add("*")
        elif "*" not in names:
            names.add(tokens.name("an alias name"))
        if not tokens.accept("|"):
            return frozenset(names)
