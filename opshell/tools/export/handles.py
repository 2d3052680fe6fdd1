"""The engine's own objects, as plain PyTorch spells them: a session's names, ops, keys, dtypes and devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opshell.core import keys
from opshell.tools.export.draft import Draft
from opshell.tools.export.pytorch_names import KEYS_WITHOUT_A_NAME, SESSION_NAMES, attribute, literal, overload
from opshell.tools.export.sources import CannotCarry


def _by_name(value: Any) -> str:
    return f"torch.{str(value).rpartition('.')[2]}"


def _op(value: Any) -> str:
    return overload(value.name())


def _packet(value: Any) -> str:
    return attribute("torch.ops", *str(value).split("."))


def _device(value: Any) -> str:
    return f"torch.device({literal(str(value))})"


def _key(name: str) -> str:
    return f"torch._C._dispatch_key_parse({literal(name)})"


def _key_set(value: Any) -> str:
    """By the names of its keys, since their bits differ between versions of PyTorch."""
    names = repr(value).removeprefix("DispatchKeySet(").removesuffix(")").split(", ")
    sets = [
        f"torch._C.DispatchKeySet({_key(name or 'Undefined')})" for name in names if name not in KEYS_WITHOUT_A_NAME
    ]
    if not sets:
        raise CannotCarry("a set of keys that PyTorch cannot name")
    return sets[0] if len(sets) == 1 else f"({' | '.join(sets)})"


# By the name of the class, the embedded engine's and PyTorch's, since neither may be imported here.
_SPELLINGS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("DType", "dtype", "Layout", "layout", "MemoryFormat", "memory_format"), _by_name),
    **dict.fromkeys(("Operator", "OpOverload"), _op),
    **dict.fromkeys(("Packet", "OpOverloadPacket"), _packet),
    **dict.fromkeys(("Device", "device"), _device),
    "Namespace": lambda value: attribute("torch.ops", repr(value).strip("<>").removeprefix("ops.")),
    "_OpNamespace": lambda value: attribute("torch.ops", value.name),
    "CustomOp": lambda value: _op(value._opoverload),
    "CustomOpDef": lambda value: overload(repr(value).removeprefix("<CustomOpDef(").removesuffix(")>")),
    "DispatchKey": lambda value: _key(value.name),
    "DispatchKeySet": _key_set,
    "Size": lambda value: f"torch.Size({list(value)})",
}


class Handles:
    def __init__(self, draft: Draft, engine_names: Mapping[str, Any]) -> None:
        self.tensor_type: type = engine_names["Tensor"]
        self.redispatch = engine_names["redispatch"]
        self._draft = draft
        self._engine_names = engine_names
        self._ops = engine_names["ops"]
        self._names = {id(value): name for name, value in engine_names.items() if name not in ("np", "torch")}

    def is_ops(self, value: Any) -> bool:
        """PyTorch makes `ops` and its namespaces look like modules, but they cannot be imported."""
        return value is self._ops or type(value).__name__ == "_OpNamespace"

    def home_of(self, value: Any) -> tuple[str, str] | None:
        """The module and name under which one of the session's names can be imported."""
        module, _, name = SESSION_NAMES.get(self._names.get(id(value), ""), "").rpartition(".")
        return (module, name) if module and module != "torch.ops" else None

    def _key_above(self, key_set: Any) -> str | None:
        """The key of which this set is `keys_below`."""
        below, members = self._engine_names["keys_below"], self._engine_names["DispatchKey"].__members__
        named = (key for key in keys.RUNTIME_KEYS if key in members and key not in (*KEYS_WITHOUT_A_NAME, "Undefined"))
        return next((key for key in named if below(members[key]).raw_repr() == key_set.raw_repr()), None)

    def expression(self, value: Any) -> str | None:
        if value is self.redispatch:
            return self._draft.helper("redispatch")
        if name := self._names.get(id(value)):
            if name not in SESSION_NAMES:
                raise CannotCarry("which only opshell has")
            return SESSION_NAMES[name]
        kind = type(value)
        if kind is self._engine_names["DispatchKeySet"] and (key := self._key_above(value)):
            return f"{SESSION_NAMES['keys_below']}({_key(key)})"
        if kind.__module__.partition(".")[0] in ("opshell", "torch") and kind.__name__ in _SPELLINGS:
            try:
                return _SPELLINGS[kind.__name__](value)
            except RuntimeError:
                raise CannotCarry("an op that was removed") from None
        method = getattr(value, "__name__", None) if callable(value) else None
        if isinstance(method, str) and any(vars(base).get(method) is value for base in self.tensor_type.__mro__):
            return f"torch.Tensor.{method}"
        return None
