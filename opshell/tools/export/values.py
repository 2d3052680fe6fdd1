"""Python expressions that rebuild values: numbers, containers, dtypes and the like."""

from __future__ import annotations

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import math
import pathlib
import re
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from opshell.tools.export.arrays import Arrays, check_size
from opshell.tools.export.draft import Draft
from opshell.tools.export.pytorch_names import attribute, literal
from opshell.tools.export.sources import CannotCarry

_REBUILT_FROM_ARGUMENTS = (
    *(fractions.Fraction, decimal.Decimal, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.timezone),
)


class Values:
    """`write` gives the expression for a value inside another, which may be a function or a class."""

    def __init__(self, draft: Draft, write: Callable[[Any], str], arrays: Arrays) -> None:
        self._draft = draft
        self._write = write
        self._arrays = arrays

    def expression(self, value: Any) -> str:
        written = self._plain(value) or self._numeric(value) or self._wrapper(value) or self._structure(value)
        if written:
            return written
        if isinstance(value, io.IOBase):
            raise CannotCarry("an open file")
        raise CannotCarry(f"a value of type {type(value).__name__}, which cannot be written as code")

    def call(self, function: str, args: Iterable[Any] = (), kwargs: Mapping[str, Any] | None = None) -> str:
        written = [self._write(value) for value in args]
        if kwargs and all(attribute("", name) == f".{name}" and name.isidentifier() for name in kwargs):
            written += [f"{name}={self._write(value)}" for name, value in kwargs.items()]
        elif kwargs:
            written.append(f"**{self._write(dict(kwargs))}")
        return f"{function}({', '.join(written)})"

    def _plain(self, value: Any) -> str | None:
        kind = type(value)
        if value is None or value is Ellipsis or kind in (bool, bytes, range):
            return repr(value)
        if kind is int:
            return repr(value) if value.bit_length() < 10_000 else hex(value)  # Python limits decimal digits
        if kind is float:
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        if kind is str:
            return literal(value)
        if kind is complex:
            return self.call("complex", (value.real, value.imag))
        if kind is slice:
            return self.call("slice", (value.start, value.stop, value.step))
        if kind is bytearray:
            return self.call("bytearray", [bytes(value)])
        if kind not in (tuple, list, set, frozenset, dict):
            return None
        check_size(len(value), f"a {kind.__name__}")
        if kind is dict:
            return "{" + ", ".join(f"{self._write(key)}: {self._write(item)}" for key, item in value.items()) + "}"
        members = [self._write(member) for member in value]
        if kind is list:
            return f"[{', '.join(members)}]"
        if kind is tuple:
            return f"({', '.join(members)}{',' * (len(members) == 1)})"
        braces = "{" + ", ".join(sorted(members)) + "}" if members else ""
        return braces if kind is set and members else f"{kind.__name__}({braces})"

    def _numeric(self, value: Any) -> str | None:
        if isinstance(value, np.dtype):
            return f"{self._draft.import_module('numpy')}.dtype({self._arrays.dtype(value)})"
        if isinstance(value, np.generic):
            self._arrays.dtype(value.dtype)  # it refuses those that cannot be written
            return self.call(self._write(type(value)), [value.item()])
        return None

    def _wrapper(self, value: Any) -> str | None:
        """Callables that the standard library and numpy make from others."""
        if type(value) is functools.partial:
            return self.call(self._write(functools.partial), (value.func, *value.args), value.keywords)
        if hasattr(type(value), "cache_info"):
            cache = self.call(self._write(functools.lru_cache), (), value.cache_parameters())
            return self.call(cache, [value.__wrapped__])
        if type(value) is np.vectorize:
            options = {
                name: getattr(value, name) for name in ("otypes", "excluded", "signature") if getattr(value, name)
            }
            return self.call(self._write(np.vectorize), [value.pyfunc], options)
        is_method = isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType)
        if is_method and not isinstance(value.__self__, types.ModuleType | None):
            owner = self._write(value.__self__)
            return attribute(f"({owner})" if owner[0] in "-0123456789" else owner, value.__name__)
        return None

    def _structure(self, value: Any) -> str | None:
        kind = type(value)
        if kind.__name__ == "_HAS_DEFAULT_FACTORY_CLASS":  # among the defaults of a dataclass's `__init__`
            return f"{self._draft.import_module('dataclasses')}._HAS_DEFAULT_FACTORY"
        if isinstance(value, enum.Enum):
            return self.call(self._write(kind), [value.value])
        if isinstance(value, re.Pattern):
            return self.call(self._write(re.compile), (value.pattern, value.flags))
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self.call(self._write(kind), (), value._asdict())
        if kind is collections.defaultdict:
            return self.call(self._write(kind), (value.default_factory, dict(value)))
        if kind in (collections.OrderedDict, collections.Counter):
            return self.call(self._write(kind), [dict(value)])
        if kind is collections.deque:
            return self.call(self._write(kind), (list(value), value.maxlen))
        if kind is types.SimpleNamespace:
            return self.call(self._write(kind), (), vars(value))
        if isinstance(value, _REBUILT_FROM_ARGUMENTS):
            return self.call(self._write(kind), value.__reduce__()[1])
        if dataclasses.is_dataclass(kind) and not hasattr(value, "__post_init__"):
            fields = dataclasses.fields(kind)
            if all(field.init for field in fields):
                return self.call(self._write(kind), (), {field.name: getattr(value, field.name) for field in fields})
        return None
