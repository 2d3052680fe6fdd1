"""Keys and key sets as users see them, with the names and methods of PyTorch's classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from opshell.core import keys
from opshell.core.errors import OpRuntimeError, OpTypeError


class DispatchKey:
    """One key: `DispatchKey.CPU`. `value` is its number in PyTorch."""

    __slots__ = ("name", "value")
    __members__: ClassVar[dict[str, DispatchKey]] = {}

    def __init__(self, name: str, value: int) -> None:
        self.name = name
        self.value = value

    def __int__(self) -> int:
        return self.value

    def __str__(self) -> str:
        return f"DispatchKey.{self.name}"

    def __repr__(self) -> str:
        return f"<{self}: {self.value}>"


def _numbered_names() -> Iterator[str]:
    yield from ("Undefined", *keys.FUNCTIONALITIES, "EndOfFunctionalityKeys")
    for functionality, prefix in keys.PER_BACKEND.items():
        yield f"StartOf{functionality}Backends"
        yield from (prefix + backend for backend in keys.BACKENDS)
    yield from keys.ALIAS_KEYS


for _value, _name in enumerate(_numbered_names()):
    if _name in keys.BITS or _name in keys.ALIAS_KEYS:
        DispatchKey.__members__[_name] = DispatchKey(_name, _value)
        setattr(DispatchKey, _name, DispatchKey.__members__[_name])


def parse_key(text: str | DispatchKey) -> DispatchKey:
    """The key with exactly this name."""
    if isinstance(text, DispatchKey):
        return text
    if not isinstance(text, str):
        raise OpTypeError(f"expected a dispatch key, not {type(text).__name__}")
    if text not in DispatchKey.__members__:
        from opshell.core.suggest import did_you_mean, nearest

        hint = did_you_mean(nearest(text, DispatchKey.__members__))
        raise OpRuntimeError(f"there is no dispatch key {text!r}", hint=hint)
    return DispatchKey.__members__[text]


def runtime_name(key: str | DispatchKey) -> str:
    name = parse_key(key).name
    if name not in keys.BITS:
        raise OpRuntimeError(f"{name} is an alias key, and a key set holds only runtime keys")
    return name


def highest_key(bits: int) -> str:
    return next(iter(keys.walk(bits)), "Undefined")


class DispatchKeySet:
    __slots__ = ("_bits",)

    def __init__(self, key: str | DispatchKey) -> None:
        self._bits = keys.BITS[runtime_name(key)]

    @classmethod
    def from_raw_repr(cls, bits: int) -> DispatchKeySet:
        keyset = object.__new__(cls)
        keyset._bits = bits & keys.ALL_KEYS
        return keyset

    def raw_repr(self) -> int:
        return self._bits

    def has(self, key: str | DispatchKey) -> bool:
        wanted = keys.BITS[runtime_name(key)]
        return wanted != 0 and self._bits & wanted == wanted

    def add(self, key: str | DispatchKey) -> DispatchKeySet:
        return self | DispatchKeySet(key)

    def remove(self, key: str | DispatchKey) -> DispatchKeySet:
        return self - DispatchKeySet(key)

    def highestPriorityTypeId(self) -> DispatchKey:
        return DispatchKey.__members__[highest_key(self._bits)]

    def __or__(self, other: DispatchKeySet) -> DispatchKeySet:
        return self.from_raw_repr(self._bits | bits_in(other))

    def __and__(self, other: DispatchKeySet) -> DispatchKeySet:
        return self.from_raw_repr(self._bits & bits_in(other))

    def __sub__(self, other: DispatchKeySet) -> DispatchKeySet:
        return self.from_raw_repr(self._bits & (keys.ALL_BACKENDS | ~bits_in(other)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DispatchKeySet) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)

    def __repr__(self) -> str:
        return f"DispatchKeySet({', '.join(reversed(keys.names_of(self._bits)))})"


def bits_in(keyset: DispatchKeySet) -> int:
    if not isinstance(keyset, DispatchKeySet):
        raise OpTypeError(f"expected a DispatchKeySet, not {type(keyset).__name__}", hint="write DispatchKeySet(key)")
    return keyset.raw_repr()


def keys_below(key: str | DispatchKey) -> DispatchKeySet:
    """Every key under this one. As in PyTorch, PythonDispatcher is among them, so that it survives a redispatch."""
    return DispatchKeySet.from_raw_repr(keys.below(runtime_name(key)) | keys.BITS["PythonDispatcher"])
