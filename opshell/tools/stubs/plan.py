"""What a backend yaml asks for, with every name checked before it goes into C++."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from opshell.core.catalogue import Catalogue, OpFacts
from opshell.core.errors import OpshellError
from opshell.core.wording import bare_name
from opshell.tools.backend_yaml.model import BackendYaml, Entry
from opshell.tools.stubs.signatures import signature

_CPP_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_CPP_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename union unsigned using virtual void volatile wchar_t while xor xor_eq
"""


class Kernel(NamedTuple):
    """A function that the backend defines."""

    op: OpFacts
    symint: bool

    @property
    def name(self) -> str:
        base = bare_name(self.op.name)
        return base + ("_out" if self.op.kind == "out" else "") + ("_symint" if self.symint else "")

    def signature(self, scope: str = "") -> str:
        return signature(self.op, scope + self.name, symint=self.symint)


class Registration(NamedTuple):
    """What is registered at one dispatch key."""

    key: str
    kernels: tuple[Kernel, ...]
    derived: tuple[tuple[OpFacts, OpFacts], ...]  # each unlisted op of a group, and the functional op that serves it

    @property
    def ops(self) -> list[OpFacts]:
        ops = [*(kernel.op for kernel in self.kernels), *(op for op, _ in self.derived)]
        return sorted((op for op in ops if not op.is_registered_by_hand), key=lambda op: op.name)


class Plan(NamedTuple):
    namespace: str
    class_name: str
    device_guard: bool
    backend: Registration
    autograd: Registration

    @property
    def header_name(self) -> str:
        return f"{self.backend.key}NativeFunctions.h"

    def declarations(self) -> dict[str, Kernel]:
        """The kernels by their signatures, of which two overloads can share one."""
        return {kernel.signature(): kernel for kernel in (*self.backend.kernels, *self.autograd.kernels)}


def make_plan(doc: BackendYaml, catalogue: Catalogue) -> Plan:
    """The yaml must have passed lint, which knows its ops and its key."""
    key = _checked(doc, "backend", doc.backend or "")
    namespace = "::".join(_checked(doc, "cpp_namespace", part) for part in (doc.cpp_namespace or "").split("::"))
    class_name = _checked(doc, "class_name", f"{key}NativeFunctions" if doc.class_name is None else doc.class_name)
    plan = Plan(
        namespace,
        class_name,
        doc.device_guard,
        _registration(key, doc.supported, doc, catalogue),
        _registration(f"Autograd{key}", doc.autograd, doc, catalogue),
    )
    if any(kernel.name == class_name for kernel in (*plan.backend.kernels, *plan.autograd.kernels)):
        message = f"`class_name` is also the name of the kernel {class_name}, which C++ does not allow"
        raise OpshellError(message, hint="choose another name for the class", place=doc.place_of("class_name"))
    return plan


def _registration(key: str, entries: Iterable[Entry], doc: BackendYaml, catalogue: Catalogue) -> Registration:
    listed = {name: catalogue[name] for name in sorted(entry.op for entry in entries)}
    symint = {entry.op for entry in doc.symint}
    derived = [
        (catalogue[member], op)
        for op in listed.values()
        if op.group and op.kind == "functional" and not doc.use_out_as_primary
        for member in op.group.members
        if member not in listed
    ]
    return Registration(key, tuple(Kernel(op, name in symint) for name, op in listed.items()), tuple(derived))


def _checked(doc: BackendYaml, setting: str, name: str) -> str:
    if not _CPP_NAME.fullmatch(name):
        hint = "use letters, digits and underscores, and start with a letter"
        raise OpshellError(f"`{setting}` is no C++ name", hint=hint, place=doc.place_of(setting))
    if name in _CPP_KEYWORDS.split():
        message = f"`{setting}` has the word `{name}`, which C++ reserves"
        raise OpshellError(message, hint=f"choose another, such as {name}_backend", place=doc.place_of(setting))
    return name
