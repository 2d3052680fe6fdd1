"""A session's ops and kernels as one module for plain `torch.library`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from opshell.core import keys
from opshell.core.errors import CommandError
from opshell.core.files import SIGNATURE
from opshell.core.op_names import FALLBACK, op_name
from opshell.core.precedence import ALIASES, EXPLICIT
from opshell.core.schema import Schema
from opshell.tools.export import pytorch_names
from opshell.tools.export.draft import Draft
from opshell.tools.export.handles import Handles
from opshell.tools.export.pytorch_names import literal, overload
from opshell.tools.export.serializer import Serializer
from opshell.tools.export.sources import compile_quietly
from opshell.tools.stubs.project import OUT_OF_TREE_KEYS

FIRST_LINE = f"{SIGNATURE} (format 1)."
_HEADER = f'{FIRST_LINE}\n"""Importing this module registers its ops and kernels with PyTorch."""'
_LINE_LENGTH = 120

Kind = Literal[
    "arrays",  # `impl` at a key with memory
    "tensors",  # any other `impl`, or `fallback`
    "library",  # through Library, and so called as PyTorch calls it
    "fallthrough",
    "cpu fallback",
    "through functional",  # the in-place or out= form of `other_op`
    "functional twin",  # of `other_op`
    "through twin",  # a mutating op's Functionalize kernel; `other_op` is its twin
    "no backward",
    "autograd",
    "fake",
    "custom_op",
]


class ExportedOp(NamedTuple):
    schema: Schema
    tags: tuple[str, ...] = ()


class ExportedKernel(NamedTuple):
    schema: Schema | None  # None for a fallback
    key: str
    kind: Kind
    function: Any = None
    with_keyset: bool = False
    setup_context: Any = None
    other_op: str = ""
    python_names: tuple[str, ...] = ()  # the keyword-only arguments that it takes with an underscore after them

    @property
    def op(self) -> str:
        return self.schema.full_name if self.schema else FALLBACK

    @property
    def subject(self) -> str:
        role = {"autograd": "backward function", "fake": "fake kernel"}.get(self.kind, f"{self.key} kernel")
        return f"the {role} of {self.op}" if self.op else f"the {self.key} fallback"


class Prototypes(NamedTuple):
    """The kernels that a project's C++ calls. Each is registered on an op of its own, in this namespace."""

    namespace: str
    kernels: Collection[tuple[str, str]]  # by op and key


def prototype_name(op: str) -> str:
    """As `run_prototype` in a project's project.h spells it."""
    return op.replace("::", "__")


class Module(NamedTuple):
    text: str
    warnings: list[str]


def write_module(
    ops: Sequence[ExportedOp],
    kernels: Sequence[ExportedKernel],
    engine_names: Mapping[str, Any],
    namespace: dict[str, Any],
    prototypes: Prototypes | None = None,
) -> Module:
    """Raises CommandError, naming all that cannot be carried."""
    writer = _Writer(ops, kernels, engine_names, namespace, prototypes, shared=())
    module = writer.module()
    # A list or a dict that is used twice needs a name, but its first use is written before the second is found.
    if shared := writer.serializer.duplicated:
        return _Writer(ops, kernels, engine_names, namespace, prototypes, shared).module()
    return module


class _Writer:
    def __init__(
        self,
        ops: Sequence[ExportedOp],
        kernels: Sequence[ExportedKernel],
        engine_names: Mapping[str, Any],
        namespace: dict[str, Any],
        prototypes: Prototypes | None,
        shared: Collection[int],
    ) -> None:
        self._prototypes = prototypes or Prototypes("", ())
        # A module for a device may be imported on top of the device's C++ library, which defines and serves ops too.
        self._is_for_device = prototypes is not None or any(_is_of_device(kernel.key) for kernel in kernels)
        self._ops = {op.schema.full_name: op for op in ops}
        # PyTorch takes no Meta kernel from Python for an op that is composite already.
        self._kernels = sorted(kernels, key=lambda kernel: kernel.key == "CompositeImplicitAutograd")
        self._draft = Draft()
        self.serializer = Serializer(self._draft, Handles(self._draft, engine_names), namespace, shared)
        self._libraries: dict[str, str] = {}  # a variable for each namespace
        self._custom_ops: set[str] = set()

    def module(self) -> Module:
        # Ops are defined first, since a kernel's constant may be one. `custom_op` defines its op from a kernel.
        direct = [kernel for kernel in self._kernels if not self._is_prototype(kernel)]
        bodies = {kernel.op: kernel for kernel in reversed(direct) if kernel.kind == "custom_op"}
        definitions = [self._define(op) for op in self._ops if op not in bodies]
        for op in filter(bodies.__contains__, self._ops):
            self._define_custom_op(bodies[op])
        others = [kernel for kernel in self._kernels if bodies.get(kernel.op) is not kernel]
        carried = [(kernel, self._carry(kernel)) for kernel in others]
        prototypes = {kernel.op: kernel.schema for kernel in others if kernel.schema and self._is_prototype(kernel)}
        definitions += map(self._define_prototype, prototypes.values())
        self.serializer.bind_variables()
        self._refuse([*self.serializer.refusals, *self._unusable_keys()])
        registrations: dict[str, list[str]] = {}
        for kernel, functions in carried:
            registrations.setdefault(kernel.op, []).append(self._register(kernel, *functions))
        blocks = [
            f"{_HEADER}\n\n{self._draft.import_lines()}",
            *self._draft.helper_blocks(),
            "\n".join([*self._library_lines(), *definitions]),
            *self._draft.user_blocks(),
            "\n\n".join(map("\n".join, registrations.values())),
        ]
        text = "\n\n\n".join(filter(None, blocks)) + "\n"
        try:
            compile_quietly(text)
        except SyntaxError as error:
            self._refuse([f"`{(error.text or '').strip()}` would not be Python there: {error.msg}"])
        return Module(text, list(dict.fromkeys(self.serializer.warnings)))

    def _is_prototype(self, kernel: ExportedKernel) -> bool:
        return (kernel.op, kernel.key) in self._prototypes.kernels

    def _carry(self, kernel: ExportedKernel) -> tuple[str, str]:
        name = op_name(kernel.op).unqualified.replace(".", "_").strip("_").lower() or "fallback"
        role = {"autograd": "backward", "fake": "fake", "custom_op": "body"}.get(kernel.kind, _snake_case(kernel.key))
        function = setup = ""
        if kernel.function is not None:
            function = self.serializer.serialize(kernel.function, f"{name}_{role}", kernel.subject)
        if kernel.setup_context is not None:
            setup = self.serializer.serialize(
                kernel.setup_context, f"{name}_setup", f"the setup_context of {kernel.op}"
            )
        return function, setup

    def _unusable_keys(self) -> Iterator[str]:
        for kernel in self._kernels:
            if kernel.key in pytorch_names.KEYS_WITHOUT_A_NAME:
                yield f"{kernel.subject} is at a key that torch.library cannot name"
            elif not kernel.op and kernel.key in pytorch_names.KEYS_WITH_A_FALLBACK:
                yield f"{kernel.subject} would be a second one: PyTorch has its own there, and allows no other"

    @staticmethod
    def _refuse(reasons: Sequence[str]) -> None:
        if reasons:
            listed = "".join(f"\n  {reason}" for reason in dict.fromkeys(reasons))
            raise CommandError(
                f"nothing was written, because plain PyTorch cannot be given all of this session:{listed}",
                hint="change or `remove` those kernels; `save FILE.ops` keeps a session as it is",
            )

    def _library(self, op: str) -> str:
        namespace = op_name(op).namespace or "_"
        if namespace not in self._libraries:
            self._libraries[namespace] = self._draft.claim(f"{namespace}_library" if op else "fallback_library")
        return self._libraries[namespace]

    def _library_lines(self) -> Iterator[str]:
        defining = {self._prototypes.namespace, *(op_name(op).namespace for op in self._ops)}
        for namespace, name in self._libraries.items():
            kind = "FRAGMENT" if namespace in defining else "IMPL"
            yield f'{name} = torch.library.Library({literal(namespace)}, "{kind}")'

    def _define(self, op: str) -> str:
        schema, tags = self._ops[op]
        arguments = [literal(str(schema).partition("::")[2])]
        arguments += _tags_argument(tags)
        if self._is_for_device:
            return _call(self._draft.helper("_define"), [self._library(op), *arguments])
        return _call(f"{self._library(op)}.define", arguments)

    def _define_prototype(self, schema: Schema) -> str:
        library = self._library(f"{self._prototypes.namespace}::")
        return _call(f"{library}.define", [literal(str(schema.renamed(prototype_name(schema.name))))])

    def _define_custom_op(self, kernel: ExportedKernel) -> None:
        schema, tags = self._ops[kernel.op]
        written = ", ".join(literal(argument.name) for argument in schema.arguments if argument.is_write)
        arguments = [literal(kernel.op), self._carry(kernel)[0], f"mutates_args=[{written}]"]
        if kernel.key in keys.BACKENDS:
            arguments.append(f"device_types={literal(keys.device_name(kernel.key))}")
        arguments.append(f"schema={literal(str(schema).removeprefix(kernel.op))}")
        arguments += _tags_argument([tag for tag in tags if not tag.endswith("pt2_compliant_tag")])  # it adds that one
        name = op_name(kernel.op).name
        variable = self._draft.claim(f"{name}_op")
        self._draft.postpone(name)
        maker = self._draft.helper("_custom_op") if self._is_for_device else "torch.library.custom_op"
        self._draft.add(variable, _call(f"{variable} = {maker}", arguments))
        self._custom_ops.add(kernel.op)

    def _register(self, kernel: ExportedKernel, function: str, setup: str) -> str:
        op = kernel.op
        if kernel.kind == "custom_op" and not _is_of_device(kernel.key):
            device = literal(keys.device_name(kernel.key)) if kernel.key in keys.BACKENDS else "None"
            return _call("torch.library.register_kernel", [literal(op), device, function])
        if kernel.kind == "no backward":
            return self._register(kernel._replace(kind="autograd"), self._draft.helper("_no_backward"), "")
        if kernel.kind in ("autograd", "fake"):
            options = [f"setup_context={setup}"] * bool(setup)
            options += [] if op in self._custom_ops else [f"lib={self._library(op)}"]
            return _call(f"torch.library.register_{kernel.kind}", [literal(op), function, *options])

        adapted, with_keyset = self._adapted(kernel, function)
        arguments = [adapted, literal(kernel.key), *["with_keyset=True"] * with_keyset]
        if not op and _is_of_device(kernel.key):
            return _call(self._draft.helper("_fallback"), [self._library(op), *arguments])
        if not op:
            return _call(f"{self._library(op)}.fallback", arguments)
        if self._is_prototype(kernel):
            library = self._library(f"{self._prototypes.namespace}::")
            return _call(f"{library}.impl", [literal(prototype_name(op)), *arguments])
        name = literal(op_name(op).unqualified)
        if _is_of_device(kernel.key):
            return _call(self._draft.helper("_override"), [self._library(op), name, *arguments])
        # PyTorch needs `allow_override` to replace a kernel that Python has registered, as most for Meta are.
        is_hardware = kernel.key in keys.BACKENDS and kernel.key != "Meta"
        may_be_taken = op in self._custom_ops or (op not in self._ops and not is_hardware)
        return _call(f"{self._library(op)}.impl", [name, *arguments, *["allow_override=True"] * may_be_taken])

    def _adapted(self, kernel: ExportedKernel, function: str) -> tuple[str, bool]:
        """The expression for what PyTorch is to call, and whether that takes the key set."""
        helper, handle = self._draft.helper, overload(kernel.op) if kernel.op else "None"
        if kernel.kind == "fallthrough":
            return "torch.library.fallthrough_kernel", False
        if kernel.kind == "cpu fallback":
            return helper("_cpu_fallback"), False
        if kernel.kind in ("through functional", "through twin"):
            maker = helper("_through_twin" if kernel.kind == "through twin" else "_through_functional")
            return f"{maker}({handle}, {overload(kernel.other_op)})", False
        if kernel.kind == "functional twin":
            return f"{helper('_functional_twin')}({overload(kernel.other_op)})", False

        redispatches = "redispatch" in self._draft.reached_from(function) and self._draft.uses_helper("redispatch")
        if kernel.python_names:
            function = f"{helper('_with_python_names')}({function}, {', '.join(map(literal, kernel.python_names))})"
        if kernel.kind == "arrays":
            device = "" if kernel.key == "CPU" else f", {literal(keys.device_name(kernel.key))}"
            function = f"{helper('_on_arrays')}({handle}, {function}{device})"
        elif kernel.schema is None:
            function = f"{helper('_fallback_with_defaults')}({function})" if kernel.kind == "tensors" else function
        elif any(argument.has_default_value() for argument in kernel.schema.arguments):
            # The embedded engine gives a Library's kernels their defaults too, so they may count on it.
            skipped = ", skip=1" * kernel.with_keyset
            function = f"{helper('_with_defaults')}({handle}, {function}{skipped})"
        if redispatches:
            arguments = [handle, function, self._redispatch_target(kernel), *["with_keyset=True"] * kernel.with_keyset]
            return f"{helper('_redispatching')}({', '.join(arguments)})", True
        return function, kernel.with_keyset

    def _redispatch_target(self, kernel: ExportedKernel) -> str:
        """The expression for what `redispatch` does in this kernel."""
        helper, key = self._draft.helper, kernel.key
        if key in ALIASES[EXPLICIT] and kernel.op and (kernel.op not in self._ops or key == "PrivateUse1"):
            self.serializer.warnings.append(
                f"`redispatch` in {kernel.subject} goes on with PyTorch's own kernel, not with an earlier one of yours"
            )
            go_on = f"{helper('_shadowed')}({overload(kernel.op)}, {literal(key)})"
            return f"{helper('_from_arrays')}({go_on})" if kernel.kind == "arrays" else go_on
        if key in ALIASES[EXPLICIT] or key.startswith("Composite"):
            self._refuse([f"{kernel.subject} uses `redispatch`, and the module holds no kernel beneath it"])
        return f"{helper('_below')}({literal('AutogradOther' if key == 'Autograd' else key)})"


def _is_of_device(key: str) -> bool:
    """Whether it is a key of a device that a project can make."""
    return key.removeprefix("Autograd").removeprefix("Autocast") in OUT_OF_TREE_KEYS


def _tags_argument(tags: Sequence[str]) -> list[str]:
    names = [f"torch.Tag.{tag.rpartition('.')[2]}" for tag in tags]
    return [f"tags=[{', '.join(names)}]"] if names else []


def _snake_case(key: str) -> str:
    short = {"CompositeImplicitAutograd": "composite", "CompositeExplicitAutograd": "explicit"}
    return short.get(key) or key.replace("Autograd", "autograd_").replace("Autocast", "autocast_").strip("_").lower()


def _call(function: str, arguments: Sequence[str]) -> str:
    line = f"{function}({', '.join(arguments)})"
    if len(line) <= _LINE_LENGTH:
        return line
    return f"{function}(\n" + "".join(f"    {each},\n" for each in arguments) + ")"
