"""What a trace keeps of a hop's arguments, and how that is written. It holds no tensor's memory, and can be hashed."""

from __future__ import annotations

import reprlib
from functools import lru_cache
from typing import Any, NamedTuple

from opshell.core.records import Stats
from opshell.core.summaries import tensor_summary
from opshell.engines.embedded.dispatch.conversion import NUMBERS
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.dispatch.signature import MISSING
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import dtype_of
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.recorder import Recorder

_TEXTS_KEPT = 256
_SAME_TYPE_ALWAYS = ("int", "SymInt", "bool", "str", "ScalarType", "Layout", "MemoryFormat")


class _Items(NamedTuple):
    members: tuple[Any, ...]


class _Text(NamedTuple):
    text: str


def freeze(value: Any) -> Any:
    """A tensor becomes its dtype, shape and keys. A number keeps its type beside it, since 1 equals 1.0."""
    if isinstance(value, Tensor):
        array = value._array
        return array.dtype, array.shape, value._keys
    if type(value) in NUMBERS or value is None:
        return (value, type(value)) if value else _Text(repr(value))  # 0.0 equals -0.0
    if isinstance(value, list | tuple):
        return _Items(tuple(map(freeze, value)))
    if isinstance(value, dict):
        return _Text("{" + ", ".join(f"{name!r}: …" for name in value) + "}")
    return _Text(value.type if isinstance(value, Device) else reprlib.repr(value))


def text_of(runtime: Runtime, frozen: Any) -> str:
    if isinstance(frozen, _Items):
        return f"[{', '.join(text_of(runtime, member) for member in frozen.members)}]"
    if isinstance(frozen, _Text):
        return frozen.text
    if len(frozen) == 2:
        return repr(frozen[0])
    dtype, shape, keys = frozen
    return tensor_summary(dtype_of(dtype).name, shape, runtime.device_of(keys).type)


class Snapshots:
    """For one op: the code that takes a snapshot of the values `a0, a1, …`, and the snapshot's text."""

    def __init__(self, op: Operator, recorder: Recorder) -> None:
        self._op = op
        self._stats = recorder.stats
        self._returns = len(op.schema.returns)
        self.describe_results = lru_cache(_TEXTS_KEPT)(self._describe_results)
        self._kept_as_is = [each.type.without_optional.kind in _SAME_TYPE_ALWAYS for each in op.schema.arguments]
        self.describe = lru_cache(_TEXTS_KEPT)(self._describe)

    def expressions(self) -> list[str]:
        return [self._expression(index, f"a{index}") for index in range(len(self._kept_as_is))]

    snapshot_results = staticmethod(freeze)

    def stats(self, result: Any) -> tuple[Stats | None, ...]:
        assert self._stats is not None
        with self._op.dispatcher.unobserved():
            return self._stats(self._op.full_name, self._op.schema.results_in(result))

    def _describe_results(self, frozen: Any) -> tuple[str, ...]:
        members = (frozen,) if self._returns == 1 else frozen.members if isinstance(frozen, _Items) else ()
        return tuple(text_of(runtime_of(self._op), member) for member in members)

    def _expression(self, index: int, value: str) -> str:
        kind = self._op.schema.arguments[index].type.kind
        if kind == "Tensor":
            frozen = f"({value}._array.dtype, {value}._array.shape, {value}._keys)"
            return f"{frozen} if type({value}) is T else freeze({value})"
        if self._kept_as_is[index]:
            return value
        return f"({value}, type({value})) if {value} else freeze({value})" if kind == "Scalar" else f"freeze({value})"

    def _describe(self, snapshot: tuple[Any, ...]) -> tuple[str, ...]:
        """Arguments at their defaults are left out, unless a later one is given by position."""
        op, runtime = self._op, runtime_of(self._op)
        texts: list[str] = []
        has_positional = False
        for index, argument in reversed(list(enumerate(op.schema.arguments))):
            text = text_of(runtime, freeze(snapshot[index]) if self._kept_as_is[index] else snapshot[index])
            is_default = argument.has_default_value() and text == self._default_text(index)
            if has_positional or not is_default:
                texts.append(f"{argument.name}={text}" if argument.kwarg_only else text)
                has_positional = not argument.kwarg_only
        return tuple(reversed(texts))

    def _default_text(self, index: int) -> str:
        return text_of(runtime_of(self._op), freeze(self._op.signature.convert(index, MISSING)))
