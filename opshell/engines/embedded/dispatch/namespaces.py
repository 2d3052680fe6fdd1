"""`ops.ns.name.overload`, and the choice among an op's overloads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opshell.core.errors import OpRuntimeError, UnknownOpError
from opshell.core.op_names import op_name

if TYPE_CHECKING:
    from opshell.engines.embedded.dispatch.dispatcher import Dispatcher
    from opshell.engines.embedded.dispatch.operator import Operator

_MOST_OVERLOADS_SHOWN = 6


class Ops:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        namespace = self.__dict__[name] = Namespace(self._dispatcher, name)
        return namespace

    def __dir__(self) -> list[str]:
        return sorted({op_name(name).namespace for name in self._dispatcher.op_names()})

    def __repr__(self) -> str:
        return "<ops>"


class Namespace:
    def __init__(self, dispatcher: Dispatcher, name: str) -> None:
        self.__dispatcher = dispatcher
        self.__prefix = f"{name}::"

    def __getattr__(self, name: str) -> Packet:
        if name.startswith("_Namespace__"):
            raise AttributeError(name)
        if not self.__dispatcher.overloads(self.__prefix + name):
            raise self.__dispatcher.unknown_op(self.__prefix + name)
        packet = self.__dict__[name] = self.__dispatcher.packet(self.__prefix + name)
        return packet

    def __dir__(self) -> list[str]:
        names = (name for name in self.__dispatcher.op_names() if name.startswith(self.__prefix))
        return sorted({op_name(name).name for name in names})

    def __iter__(self) -> Iterator[str]:
        return iter(dir(self))

    def __repr__(self) -> str:
        return f"<ops.{self.__prefix[:-2]}>"


class Packet:
    """All overloads of one name. A call goes to the first that it fits."""

    __slots__ = ("__call__", "__dict__", "__name__", "_dispatcher", "_qualified_op_name")
    __call__: Callable[..., Any]

    def __init__(self, dispatcher: Dispatcher, name: str) -> None:
        self._dispatcher = dispatcher
        self._qualified_op_name = name
        self.__name__ = op_name(name).name
        self._forget()

    def overloads(self) -> list[str]:
        return [op_name(name).overload or "default" for name in self._dispatcher.overloads(self._qualified_op_name)]

    def _forget(self) -> None:
        """Drop what was looked up, because an overload came or went."""
        self.__dict__.clear()
        self.__call__ = self._first_call

    def _first_call(self, /, *args: Any, **named: Any) -> Any:
        dispatcher = self._dispatcher
        operators = [dispatcher.operator(name) for name in dispatcher.overloads(self._qualified_op_name)]
        if not operators:
            raise OpRuntimeError(f"{self._qualified_op_name} was removed")
        self.__call__ = call = choosing(operators)
        return call(*args, **named)

    def __getattr__(self, overload: str) -> Operator:
        if overload.startswith("__"):
            raise AttributeError(overload)
        name = self._qualified_op_name
        operator = self._dispatcher.find(name if overload == "default" else f"{name}.{overload}")
        if operator is None:
            raise UnknownOpError(f"{name} has no overload '{overload}'", hint=f"it has {', '.join(self.overloads())}")
        self.__dict__[overload] = operator
        return operator

    def __dir__(self) -> list[str]:
        return [*self.overloads(), "overloads"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.overloads())

    def __deepcopy__(self, memo: object) -> Packet:
        return self

    def __str__(self) -> str:
        return self._qualified_op_name.replace("::", ".")

    def __repr__(self) -> str:
        return f"<op {self._qualified_op_name}: {', '.join(self.overloads()) or 'removed'}>"


def choosing(operators: Sequence[Operator], exact_first: bool = False) -> Callable[..., Any]:
    """A function that calls the first overload that fits. With `exact_first`, `std(1)` means dim=1 and not True."""
    if len(operators) == 1:
        return operators[0].entry
    chosen: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def call(*args: Any, **named: Any) -> Any:
        given = (*args, *named.values()) if named else args
        types = (*map(type, given), *named)
        if list in types or tuple in types:
            types += tuple(frozenset(map(type, value)) for value in given if isinstance(value, list | tuple))
        entry = chosen.get(types)
        if entry is None:
            with operators[0].dispatcher.setting_up():
                operator, by_type = _choose(operators, args, named, exact_first)
            entry = operator.entry
            if by_type and all(map(_is_known_by_type, given)):
                chosen[types] = entry
        return entry(*args, **named)

    return call


def _is_known_by_type(value: object) -> bool:
    """Whether a value's type, and for a list those of its members, say all that the choice of an overload needs."""
    members = value if isinstance(value, list | tuple) else [value]
    return not any(type(each) in (list, tuple) or type(each).__name__ == "ndarray" for each in members)


def _choose(
    operators: Sequence[Operator], args: Sequence[Any], named: Mapping[str, Any], exact_first: bool
) -> tuple[Operator, bool]:
    """The overload, and whether the arguments' Python types alone decided."""
    by_type = True
    reasons: list[str] = []
    for strict in (True, False) if exact_first else (False,):
        reasons.clear()
        for operator in operators:
            mismatch = operator.signature.mismatch(args, named, strict)
            if mismatch is None:
                return operator, by_type and (strict or operator.signature.mismatch(args, named, True) is None)
            by_type &= not mismatch.by_value
            reasons.append(f"\n  {operator.full_name} {mismatch.reason}")
    name = operators[0].schema.name
    shown = "".join(reasons[:_MOST_OVERLOADS_SHOWN])
    more = f"\n  and {len(reasons) - _MOST_OVERLOADS_SHOWN} more" if len(reasons) > _MOST_OVERLOADS_SHOWN else ""
    raise OpRuntimeError(
        f"no overload of {name} fits this call:{shown}{more}", hint=f"`find {name}` lists their schemas"
    )
