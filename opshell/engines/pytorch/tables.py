"""Ops' schemas, registrations and tables, read from the dispatcher's own dumps and joined with the registry."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any

from opshell.core.errors import UnknownOpError
from opshell.core.precedence import build_table, candidates
from opshell.core.records import OpDescription, Registration, Source, Table
from opshell.core.schema import Schema, parse_schema
from opshell.core.suggest import did_you_mean, nearest_ops
from opshell.engines.pytorch import private, registry

_KERNEL = re.compile(r"(?P<key>\w+)(\[alias\])?( \(inactive\))?: (?P<place>.*) :: .*\[ (?P<flags>[a-z ]*)\]")
_FALLBACK = re.compile(r"(?P<key>\w+): (?P<flags>fallthrough )?(?P<place>.*) \[backend fallback\]")
_PLACE = re.compile(r"registered at (?P<file>.*):(?P<line>\d+)")
_UNNAMED_WRITE = re.compile(r"\(\$\d+! -> \)")  # how PyTorch prints the `!` of `Tensor!`
_BUILD_FOLDER = re.compile(r"^.*/(pytorch|libtorch_\d+/work)/(?=(aten|build|c10|torch)/.*\.(cpp|cu|mm|h)$)")
_SOURCE_TREE = re.compile(r"(^|/)(aten/src/ATen|torch/csrc)/")  # for a build in a folder of another name
_PYTHON_PLACES = (private.TORCH_FOLDER, "/dev/null")


def op_names() -> list[str]:
    return [name for name in private.all_op_names() if not _is_hidden(name)]


def overloads(name: str, with_script: bool = False) -> list[str]:
    return [op for op in private.overloads_of(name, with_script) if not _is_hidden(op)]


def _is_hidden(op: str) -> bool:
    return op == private.TRAMPOLINE or op in registry.remains


def real_schema(op: str) -> Any:
    if not _is_hidden(op):
        with contextlib.suppress(RuntimeError):
            return private.schema_of(op)
    raise UnknownOpError(f"there is no op {op}", hint=did_you_mean(nearest_ops(op, op_names())))


def schema(op: str) -> Schema:
    definition = registry.definitions.get(op)
    if definition is not None and definition.schema is not None:
        return definition.schema
    return _parsed(str(real_schema(op)))


@functools.lru_cache(maxsize=8192)
def _parsed(printed: str) -> Schema:
    # Extensions may use types that PyTorch only tolerates, such as int64_t.
    return parse_schema(_UNNAMED_WRITE.sub("!", printed), lenient=True)


def table(op: str) -> Table:
    fallbacks.cache_clear()  # an extension may have brought one from C++
    return build_table(op, str(schema(op)), registrations(op), fallbacks())


def describe(op: str) -> OpDescription:
    text = str(schema(op))
    definition = registry.definitions.get(op)
    source = definition.source.record if definition else _source(private.definition_place(op))
    return OpDescription(op, text, source, private.tags_of(op), tuple(registrations(op)))


def serving(op: str, key: str) -> tuple[str | None, Source | None]:
    """One entry of the table, as where it is served from and the kernel's source."""
    newest = {registration.key: registration for registration in reversed(registrations(op))}
    fallback = next((fallback for fallback in fallbacks() if fallback.key == key), None)
    served_from = next(candidates(key, newest, fallback is not None), None)
    winner = fallback if served_from == "fallback" else newest.get(served_from or "")
    return served_from, winner.source if winner else None


def registrations(op: str) -> list[Registration]:
    """The newest first within a key."""
    known = {key: list(stack) for key, stack in registry.attachments(op).items()}
    found = []
    for dumped in _read(op, _KERNEL, private.dump(op)):
        stack = known.get(dumped.key)
        is_known = stack and (stack[-1].registered_as == dumped.source[1:3])
        found.append(stack.pop().registration if stack and is_known else dumped)
    return found


@functools.cache
def fallbacks() -> tuple[Registration, ...]:
    """The newest first within a key. PyTorch shows them only in the table of an op, so one is defined for a moment."""
    library = private.open_library("FRAGMENT", "opshell", "", private.HIDDEN_FILE, 0)
    library.define("without_kernels() -> ()", "", ())
    text = private.dump_table("opshell::without_kernels")
    library.reset()
    known = registry.attachments("")
    own = [attachment.registration for stack in known.values() for attachment in reversed(stack)]
    return (*own, *(dumped for dumped in _read("", _FALLBACK, text) if dumped.key not in known))


def _forget_fallbacks(event: registry.Event, op: str) -> None:
    if not op:
        fallbacks.cache_clear()


registry.observers.append(_forget_fallbacks)


@functools.lru_cache(maxsize=512)  # a trace asks for each of an op's keys in turn
def _read(op: str, pattern: re.Pattern[str], dump: str) -> tuple[Registration, ...]:
    return tuple(
        Registration(op, match["key"], _source(match["place"]), "fallthrough" in (match["flags"] or ""))
        for match in map(pattern.fullmatch, dump.split("\n"))
        if match and private.HIDDEN_FILE not in match["place"]
    )


@functools.lru_cache(maxsize=4096)
def _source(place: str) -> Source:
    match = _PLACE.fullmatch(place)
    if match is None:
        return Source("pytorch", label=place)
    file = match["file"]
    is_pytorchs = _BUILD_FOLDER.match(file) or _SOURCE_TREE.search(file) or file.startswith(_PYTHON_PLACES)
    # The folder in which the wheel was built means nothing here; the rest is a path in PyTorch's source tree.
    return Source("pytorch" if is_pytorchs else "extension", _BUILD_FOLDER.sub("", file), int(match["line"]))
