"""What a captured function gets for an op's result that is no tensor."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, NoReturn

from opshell.engines.embedded.dispatch.conversion import Placeholder
from opshell.engines.embedded.tensor.tensor import Tensor

if TYPE_CHECKING:
    from opshell.engines.embedded.graph.program import Value
    from opshell.engines.embedded.graph.recording import Recording


class Unknown:
    """It differs from run to run, so Python may hold it and return it, but not look at it."""

    def __init__(self, recording: Recording, op: str, value: Value, real: Any) -> None:
        self.recording, self.op, self.value, self.real = recording, op, value, real

    def refuse(self, *others: Any, **named: Any) -> NoReturn:
        hint = "a graph can return it, and pass a number to another op; have the op return a tensor to do more"
        self.recording.refuse(f"uses the {self.value.type} value that {self.op} returned", hint)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self.real, name):
            raise AttributeError(name)
        self.refuse()


class UnknownInt(Unknown, Placeholder):
    pass


class UnknownFloat(Unknown, Placeholder):
    pass


class UnknownObject(Unknown):
    """It has the methods of a number and of an array, so that an op's attempt to convert it raises a clear error."""

    __array_interface__ = property(Unknown.refuse)


def unknown(recording: Recording, op: str, value: Value, real: Any) -> Unknown:
    kinds: dict[type, type[Unknown]] = {bool: UnknownInt, int: UnknownInt, float: UnknownFloat}
    return kinds.get(type(real), UnknownObject)(recording, op, value, real)


numbers.Integral.register(UnknownInt)
numbers.Integral.register(UnknownObject)
numbers.Real.register(UnknownFloat)

_OPERATORS = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift"
_OTHER_USES = (
    "bool int float complex index round floor ceil trunc neg pos abs invert eq ne lt le gt ge "
    "str repr format hash len iter getitem contains array"
)


def _leave_to_tensor(self: Unknown, other: Any) -> Any:
    """As a number does, it lets the tensor compute `count * x`."""
    return NotImplemented if isinstance(self, Placeholder) and isinstance(other, Tensor) else self.refuse()


for _name in _OPERATORS.split():
    setattr(Unknown, f"__{_name}__", _leave_to_tensor)
    setattr(Unknown, f"__r{_name}__", Unknown.refuse)
for _name in _OTHER_USES.split():
    setattr(Unknown, f"__{_name}__", Unknown.refuse)
