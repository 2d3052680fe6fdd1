"""Records as lines of styled text and as JSON, for scripts, the REPL and the TUI alike.

A record's drawing lives in the module named after the first word of its class (`TraceView` in `trace.py`), unless
`_MODULES` says otherwise. Each is imported on first use, and none imports rich.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import takewhile
from typing import Any, TypeVar

from opshell.render.lines import Line, harmless, text_of

Drawing = TypeVar("Drawing", bound=Callable[[Any, int | None], Iterable[Line]])
JsonForm = TypeVar("JsonForm", bound=Callable[[Any], object])

_MODULES = {
    "ErrorReport": "messages",
    "Explanation": "why",
    "Found": "lookups",
    "KeyList": "lookups",
    "OpDescription": "op",
    "OpshellError": "problems",
    "PluginList": "lookups",
    "Problem": "problems",
    "Shown": "lookups",
    "TraceComparison": "comparison",
}
_drawings: dict[type, Callable[[Any, int | None], Iterable[Line]]] = {}
_json_forms: dict[type, Callable[[Any], object]] = {}


class EncodedJson(str):
    """A JSON form that is text already, because it nests deeper than the json module can follow."""


def drawing(kind: type) -> Callable[[Drawing], Drawing]:
    """Register `function(record, width)`. A width of None means that nothing is to be wrapped."""

    def register(function: Drawing) -> Drawing:
        _drawings[kind] = function
        return function

    return register


def json_form(kind: type) -> Callable[[JsonForm], JsonForm]:
    def register(function: JsonForm) -> JsonForm:
        _json_forms[kind] = function
        return function

    return register


def draw(record: object, width: int | None = None) -> Iterator[Line]:
    return map(harmless, _find(_drawings, type(record))(record, width))


def plain(record: object, width: int | None = None) -> str:
    return "\n".join(map(text_of, draw(record, width)))


def json_text(record: object) -> str:
    import json

    form = _find(_json_forms, type(record))(record)
    return form if isinstance(form, EncodedJson) else json.dumps(form)


_Function = TypeVar("_Function")


def _find(functions: dict[type, _Function], record_type: type) -> _Function:
    for kind in record_type.__mro__:
        if kind not in functions:
            _import_module_of(kind.__name__)
        if kind in functions:
            return functions[kind]
    raise LookupError(f"no module of opshell.render knows a {record_type.__name__}")


def _import_module_of(name: str) -> None:
    first_word = name[0].lower() + "".join(takewhile(str.islower, name[1:]))
    module = f"{__name__}.{_MODULES.get(name, first_word)}"
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
