"""Records as lines of styled text and as JSON, for every face.

A module of this package registers its drawings as it is imported. The first record without a
drawing imports them all. A face that must start quickly imports the one module that it needs beforehand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import singledispatch
from typing import Any, NoReturn, TypeVar

from opshell.render.lines import Line, harmless, text_of

Drawing = TypeVar("Drawing", bound=Callable[[Any, int | None], Iterable[Line]])
JsonForm = TypeVar("JsonForm", bound=Callable[[Any], object])


class EncodedJson(str):
    """A JSON form that is text already, because it nests deeper than the json module can follow."""


def _unknown(record: object, *_: object) -> NoReturn:
    raise LookupError(f"no module of opshell.render knows a {type(record).__name__}")


_drawings: Any = singledispatch(_unknown)
_json_forms: Any = singledispatch(_unknown)


def drawing(kind: type) -> Callable[[Drawing], Drawing]:
    """Register `function(record, width)`. A width of None means that nothing is to be wrapped."""
    return lambda function: _drawings.register(kind, function)


def json_form(kind: type) -> Callable[[JsonForm], JsonForm]:
    return lambda function: _json_forms.register(kind, function)


def draw(record: object, width: int | None = None) -> Iterator[Line]:
    return map(harmless, _find(_drawings, record)(record, width))


def plain(record: object, width: int | None = None) -> str:
    return "\n".join(map(text_of, draw(record, width)))


def json_text(record: object) -> str:
    import json

    form = _find(_json_forms, record)(record)
    return form if isinstance(form, EncodedJson) else json.dumps(form)


def _find(functions: Any, record: object) -> Any:
    if functions.dispatch(type(record)) is _unknown:
        import pkgutil
        from importlib import import_module

        for module in pkgutil.iter_modules(__path__):
            if module.name != "styled":  # it has no drawing, and imports rich
                import_module(f"{__name__}.{module.name}")
    return functions.dispatch(type(record))
