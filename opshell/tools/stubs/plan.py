"""What a backend yaml asks for, with every name checked before it goes into C++."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from opshell.core.catalogue import Catalogue, OpFacts
from opshell.core.errors import OpshellError, Place
from opshell.core.op_names import op_name
from opshell.tools.backend_yaml.listing import Claim, claims_in
from opshell.tools.backend_yaml.model import BackendYaml
from opshell.tools.backend_yaml.torchgen_rules import CPP_NAME, is_native
from opshell.tools.stubs.signatures import CPP_KEYWORDS, signature


class Kernel(NamedTuple):
    """A function that the backend defines."""

    op: OpFacts
    symint: bool
    custom_name: str = ""  # that of a custom op's kernel

    @property
    def name(self) -> str:
        base = op_name(self.op.name).name
        return self.custom_name or base + ("_out" if self.op.kind == "out" else "") + ("_symint" if self.symint else "")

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
    is_project: bool = False  # the wrappers may then use the project's headers, and count on its runtime
    custom_ops: tuple[OpFacts, ...] = ()  # the ops to define
    device: str = ""  # the name that a PrivateUse1 device has already; without one, it is named after the namespace

    @property
    def header_name(self) -> str:
        return f"{self.backend.key}NativeFunctions.h"

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return (*self.backend.kernels, *self.autograd.kernels)

    def declarations(self) -> dict[str, Kernel]:
        """The kernels by their signatures, of which two overloads can share one."""
        return {kernel.signature(): kernel for kernel in self.kernels}


def make_plan(doc: BackendYaml, catalogue: Catalogue, backend: str = "", namespace: str = "") -> Plan:
    """The plan for the file's known ATen ops. `backend` and `namespace` replace the file's settings."""

    def checked(setting: str, name: str, is_from_flag: bool = False) -> str:
        return _checked(setting, name, None if is_from_flag else doc.place_of(setting))

    key = checked("backend", backend or doc.backend or "", bool(backend))
    levels = (namespace or doc.cpp_namespace or "").split("::")
    claims = {claim for claim, _ in claims_in(doc) if is_native(claim.op, catalogue)}
    plan = Plan(
        "::".join(checked("cpp_namespace", level, bool(namespace)) for level in levels),
        checked("class_name", f"{key}NativeFunctions" if doc.class_name is None else doc.class_name),
        doc.device_guard,
        _registration(key, claims, doc, catalogue, at_autograd_key=False),
        _registration(f"Autograd{key}", claims, doc, catalogue, at_autograd_key=True),
    )
    if any(kernel.name == plan.class_name for kernel in plan.kernels):
        message = f"`class_name` is also the name of the kernel {plan.class_name}, which C++ does not allow"
        raise OpshellError(message, hint="choose another name for the class", place=doc.place_of("class_name"))
    return plan


def with_custom_ops(plan: Plan, docs: Sequence[BackendYaml], catalogue: Catalogue) -> tuple[Plan, list[str]]:
    """The plan with the ops outside ATen that these files define, and warnings."""
    from opshell.tools.stubs.custom_ops import read_custom_ops

    ops, warnings = read_custom_ops(docs, catalogue, {plan.class_name, *(kernel.name for kernel in plan.kernels)})
    symint = {entry.op for doc in docs for entry in doc.symint}

    def grown(registration: Registration, at_autograd_key: bool) -> Registration:
        found = [op for op in ops if at_autograd_key in op.kernels]
        kernels = [Kernel(op.facts, op.facts.name in symint, op.kernels[at_autograd_key]) for op in found]
        return registration._replace(kernels=(*registration.kernels, *kernels))

    plan = plan._replace(backend=grown(plan.backend, False), autograd=grown(plan.autograd, True))
    return plan._replace(custom_ops=tuple(op.facts for op in ops)), warnings


def _registration(
    key: str, claims: Collection[Claim], doc: BackendYaml, catalogue: Catalogue, *, at_autograd_key: bool
) -> Registration:
    # One C++ function cannot serve both keys, so an op that a vendor lists for both is registered at the device's.
    listed = {claim.op for claim in claims}
    at_backend_key = {claim.op for claim in claims if not claim.autograd}
    names = sorted(listed - at_backend_key if at_autograd_key else at_backend_key)
    symint = {entry.op for entry in doc.symint}
    ops = [catalogue[name] for name in names]
    derived = [
        (catalogue[member], op)
        for op in ops
        if op.group and op.kind == "functional" and not doc.use_out_as_primary
        for member in op.group.members
        if member not in listed
    ]
    return Registration(key, tuple(Kernel(op, op.name in symint and op.has_symint) for op in ops), tuple(derived))


def _checked(setting: str, name: str, place: Place | None) -> str:
    if not CPP_NAME.fullmatch(name):
        hint = "use letters, digits and underscores, and start with a letter"
        raise OpshellError(f"`{setting}` is no C++ name", hint=hint, place=place)
    if name in CPP_KEYWORDS:
        message = f"`{setting}` has the word `{name}`, which C++ reserves"
        raise OpshellError(message, hint=f"choose another, such as {name}_backend", place=place)
    return name
