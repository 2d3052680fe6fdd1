"""Ops' schemas, registrations and tables, read from the dispatcher's own dumps and joined with the registry."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Sequence
from typing import Any

from opshell.core.errors import UnknownOpError
from opshell.core.kernel_source import KernelSource, located
from opshell.core.op_names import FALLBACK
from opshell.core.precedence import ALIASES, EXPLICIT, IMPLICIT, build_table, candidates
from opshell.core.records import OpDescription, Registration, Source, Table
from opshell.core.schema import Schema, parse_schema
from opshell.core.suggest import did_you_mean, nearest_ops
from opshell.engines.pytorch import compat, private, provenance, registry
from opshell.engines.pytorch.private import kernel_objects

_KERNEL = re.compile(r"(?P<key>\w+)(\[alias\])?( \(inactive\))?: (?P<place>.*) :: .*\[ (?P<flags>[a-z ]*)\]")
_FALLBACK = re.compile(r"(?P<key>\w+): (?P<flags>fallthrough )?(?P<place>.*) \[backend fallback\]")
_PLACE = re.compile(r"registered at (?P<file>.*):(?P<line>\d+)")
_UNNAMED_WRITE = re.compile(r"\(\$\d+! -> \)")  # how PyTorch prints the `!` of `Tensor!`
_BUILD_FOLDER = re.compile(r"^.*/(pytorch|libtorch_\d+/work)/(?=(aten|build|c10|torch)/.*\.(cpp|cu|mm|h)$)")
_SOURCE_TREE = re.compile(r"(^|/)(aten/src/ATen|torch/csrc)/")  # for a build in a folder of another name
_PYTHON_PLACES = (private.TORCH_FOLDER, "/dev/null")


def op_names() -> list[str]:
    """The dispatcher also lists the names that have a kernel and no schema yet."""
    undefined = private.ops_without_schema()
    return [name for name in private.all_op_names() if not _is_hidden(name) and name not in undefined]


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
    registered = registrations(op)
    built = build_table(op, str(schema(op)), registered, fallbacks(), compat.KEYS)
    stale = {key: _as_last_refreshed(op, key, registered) for key in built.entries if is_stale(op, key, registered)}
    older = {then: build_table(op, built.schema, then, fallbacks(), compat.KEYS) for then in set(stale.values())}
    return built._replace(entries={**built.entries, **{key: older[then].entries[key] for key, then in stale.items()}})


def describe(op: str) -> OpDescription:
    text = str(schema(op))
    definition = registry.definitions.get(op)
    source = definition.source.record if definition else _source(private.definition_place(op))
    if function := private.custom_op_function(op):
        written = located(KernelSource(*source), function)
        source = written.record._replace(origin=source.origin if definition else provenance.origin_of(written.file))
    return OpDescription(op, text, source, private.tags_of(op), tuple(registrations(op)))


def serving(op: str, key: str) -> tuple[str | None, Source | None]:
    """One entry of the table, as where it is served from and the kernel's source."""
    registered: Sequence[Registration] = registrations(op)
    if is_stale(op, key, registered):
        registered = _as_last_refreshed(op, key, registered)
    newest = {registration.key: registration for registration in reversed(registered)}
    fallback = next((fallback for fallback in fallbacks() if fallback.key == key), None)
    served_from = next(candidates(key, newest, fallback is not None, compat.KEYS), None)
    winner = fallback if served_from == "fallback" else newest.get(served_from or "")
    return served_from, winner.source if winner else None


# Note [Stale autograd entries]
# An implicit composite serves an autograd key only while the op has no kernel for a backend below that key. But when an
# explicit composite comes or goes, or a kernel for sparse, quantized or nested tensors, PyTorch does not compute the
# entry again. Calls go on taking the old kernel, while PyTorch's own dumps and `get_kernel` name the new one. A table
# shows the kernel that calls take.


def is_stale(op: str, key: str, registered: Sequence[Registration]) -> bool:
    """See Note [Stale autograd entries]."""
    may_be = key in ALIASES["Autograd"] and any(each.key == IMPLICIT for each in registered)
    if may_be and kernel_objects.is_empty(op, key):
        return next(candidates(key, {each.key for each in registered}, False, compat.KEYS), None) == IMPLICIT
    return may_be and kernel_objects.is_stale(op, key)


def _as_last_refreshed(op: str, key: str, registered: Sequence[Registration]) -> tuple[Registration, ...]:
    """Registrations for which PyTorch's rules give the kernel that calls at this stale key take."""
    without_backends = [each for each in registered if each.key in ALIASES.keys() - {EXPLICIT}]
    if kernel_objects.is_refused_as_ambiguous(op, key):
        return (*without_backends, registered[0]._replace(key="SparseCPU"))
    # It is the composite or the kernel after it. A key whose rules give one of the two tells which.
    keys = {each.key for each in registered}
    unused = (f"Autograd{name}" for name in ("CPU", "XLA", "Lazy") if keys.isdisjoint((name, f"Autograd{name}")))
    witness = next(unused, key) if key == "AutogradOther" else key
    witness_is_composite = next(candidates(witness, keys, False, compat.KEYS), None) == IMPLICIT
    is_composite = kernel_objects.takes_kernel_of(op, key, witness) == witness_is_composite
    if is_composite and not kernel_objects.is_empty(op, key):
        return tuple(without_backends)
    return tuple(each for each in without_backends if each.key != IMPLICIT)


def registrations(op: str) -> list[Registration]:
    """The newest first within a key."""
    known = {key: list(stack) for key, stack in registry.attachments(op).items()}
    found: list[Registration] = []
    for dumped in _read(op, _KERNEL, private.dump(op)):
        stack = known.get(dumped.key)
        if stack and stack[-1].registered_as == (dumped.source.file, dumped.source.line):
            found.append(stack.pop().registration)
        elif _may_be_users(dumped) and not (found and found[-1].key == dumped.key):
            code = provenance.found_in_dispatcher(op, dumped.key, dumped.source)
            found.append(dumped._replace(source=code.record) if code and code.origin != "pytorch" else dumped)
        else:
            found.append(dumped)
    return found


def kernel_code(op: str, key: str) -> KernelSource | None:
    """The newest kernel at a key, if it is Python's."""
    stack = registry.attachments(op).get(key)
    # The dump lists every shadowed kernel, so reading it each time would make many `impl`s of one op quadratic.
    if stack and (not op or provenance.newest_callable(op, key) is stack[-1].function):
        return stack[-1].as_written().code
    newest = next((each for each in _read(op, _KERNEL, private.dump(op) if op else "") if each.key == key), None)
    if stack and (newest is None or stack[-1].registered_as == (newest.source.file, newest.source.line)):
        return stack[-1].as_written().code
    return provenance.found_in_dispatcher(op, key, newest.source) if newest and _may_be_users(newest) else None


def _may_be_users(dumped: Registration) -> bool:
    """`torch.library` gives its own file as the place of what it registers for the user."""
    return not dumped.fallthrough and (
        dumped.source.origin != "pytorch" or dumped.source.file.startswith((*provenance.LIBRARY_FILES, "/dev/null"))
    )


@functools.cache
def fallbacks() -> tuple[Registration, ...]:
    """The newest first within a key. PyTorch shows them only in the table of an op, so one is defined for a moment."""
    library = private.open_library("FRAGMENT", "opshell", "", private.HIDDEN_FILE, 0)
    name = f"without_kernels_{threading.get_ident()}"  # the workbench reads tables while another thread runs a call
    try:
        library.define(f"{name}() -> ()", "", ())
        text = private.dump_table(f"opshell::{name}")
    finally:
        library.reset()
    known = registry.attachments(FALLBACK)
    own = [attachment.registration for stack in known.values() for attachment in reversed(stack)]
    return (*own, *(dumped for dumped in _read(FALLBACK, _FALLBACK, text) if dumped.key not in known))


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
    is_python = file.endswith(".py") or file.startswith("<")
    origin = "pytorch" if is_pytorchs else provenance.origin_of(file) if is_python else "extension"
    return Source(origin, _BUILD_FOLDER.sub("", file), int(match["line"]))
