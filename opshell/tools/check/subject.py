"""The op under test: what its schema and its table say, and where it can be run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple

from opshell.core import trees
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import has_memory
from opshell.core.precedence import EXPLICIT, IMPLICIT
from opshell.core.records import Source
from opshell.core.schema import holds_tensors, parse_schema, returns_view
from opshell.core.wording import bare_name, short_name
from opshell.engines.protocol import CPU, Backend, Engine, serving_code
from opshell.tools.check.samples import Sample, name_in

Severity = Literal["error", "warning"]

META = Backend("meta", "Meta", "AutogradMeta")
# The CPU has no kernel for these, but computes the same under another name.
ON_THE_CPU = {"aten::convolution_overrideable": "aten::convolution"}


def copy_(self: Any, dst: Any, non_blocking: bool = False) -> None:
    dst.copy_(self)


def resize_and_copy_(self: Any, dst: Any) -> None:
    dst.resize_(self.shape).copy_(self)


# Every device has these, and the CPU does not. They write `dst` although their schemas do not say so.
_COPIES: dict[str, tuple[str, Callable[..., None]]] = {
    "aten::_copy_from": ("(Tensor self, Tensor(a!) dst, bool non_blocking=False) -> ()", copy_),
    "aten::_copy_from_and_resize": ("(Tensor self, Tensor(a!) dst) -> ()", resize_and_copy_),
}


class Target(NamedTuple):
    """A way to run the op. In `training` its arguments require gradients.

    Three are only references: `shadowed` runs the kernel that a CPU kernel under test hides, `stock` does so in a
    process that has only PyTorch's own kernels, and `against` calls the user's reference function.
    """

    backend: Backend
    mode: Literal["normal", "inference", "training", "shadowed", "stock", "against"] = "normal"

    @property
    def key(self) -> str:
        """The key whose kernel this way of running puts to the test."""
        return self.backend.autograd_key if self.mode == "training" else self.backend.key


class Fault(NamedTuple):
    code: str
    about: str  # faults with the same code that are about the same thing are reported once
    message: str
    hint: str
    key: str = ""  # the key whose kernel is to blame
    sample: Sample | None = None  # the call that shows it, if that is not the one that was tried
    severity: Severity = "error"
    call: str = ""  # a statement that shows it, in which `{call}` stands for the call; by default the call alone
    other: Sample | None = None  # the call that `{other}` stands for


def is_own(source: Source | None) -> bool:
    """Whether a kernel is one to test: it came neither with PyTorch nor with opshell."""
    return source is not None and source.origin not in ("builtin", "pytorch")


def is_from_library(source: Source | None) -> bool:
    """Whether it is C++, or lies in an installed package."""
    return source is not None and (source.is_installed or "-packages" in source.file)


class Subject:
    def __init__(self, engine: Engine, op: str, against: Callable[..., Any] | None = None) -> None:
        self.engine, self.op, self.against = engine, op, against or (_COPIES[op][1] if op in _COPIES else None)
        self.schema = parse_schema(op + _COPIES[op][0]) if op in _COPIES else engine.schema(op)
        self.arguments = {argument.name: argument for argument in self.schema.arguments}
        self.entries = engine.table(op).entries
        description = engine.describe(op)
        self.tags = description.tags
        self.keys = {found.key for found in description.registrations if not found.fallthrough}
        self.is_aten = op in engine.catalogue
        self.own_keys = {found.key for found in description.registrations if self._is_tested(found.source)}
        self.takes_tensors = any(holds_tensors(argument.type) for argument in self.schema.arguments)
        self.is_view = returns_view(self.schema)
        self.name = bare_name(op)
        self.short_name = short_name(op)

    def _is_tested(self, source: Source | None) -> bool:
        """Outside ATen, a kernel that PyTorch's own Python code registered is there on a library's behalf."""
        return is_own(source) or (not self.is_aten and source is not None and source.origin == "pytorch")

    @property
    def has_composite(self) -> bool:
        """Whether it has a kernel that gets its gradient from the ops that it calls."""
        return IMPLICIT in self.keys

    def is_written(self, label: str) -> bool:
        return self.arguments[name_in(label)].is_write

    def is_buffer(self, label: str) -> bool:
        """Whether the op writes this argument without returning it."""
        alias = self.arguments[name_in(label)].alias_info
        returned = (each.alias_info.before_set for each in self.schema.returns if each.alias_info)
        return alias is not None and alias.is_write and all(map(alias.before_set.isdisjoint, returned))

    def only_read(self, labels: Iterable[str]) -> list[str]:
        return [label for label in labels if not self.is_written(label)]

    def outs(self, labels: Iterable[str]) -> list[str]:
        """Those that are `out=` arguments of an ATen op, which its kernel resizes."""
        return [label for label in labels if self.is_aten and self.arguments[name_in(label)].is_out]

    def position_of_result(self, label: str) -> int | None:
        """Which of the schema's results a label such as `result[1][0]` belongs to. None for an argument's label."""
        if name_in(label) != "result" or label in self.arguments:
            return None
        return 0 if len(self.schema.returns) == 1 else int(label.removeprefix("result[").partition("]")[0])

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {each.name: each.default_value for each in self.schema.arguments if each.has_default_value()}

    def falls_back_to_cpu(self, key: str) -> bool:
        entry = self.entries[key]
        return entry.served_from == "fallback" and entry.source is not None and entry.source.label == "cpu fallback"

    def serves(self, key: str) -> bool:
        entry = self.entries[key]
        return entry.served_from not in (None, "ambiguous") and not entry.fallthrough

    def has_own_kernel(self, key: str) -> bool:
        """Whether a kernel under test serves the key."""
        entry = self.entries[key]
        return self.serves(key) and entry.served_from != "fallback" and self._is_tested(entry.source)

    def code_at(self, key: str) -> KernelSource | None:
        return serving_code(self.engine, self.op, self.entries[key])

    def made_by(self, key: str) -> str:
        """The function of `torch.library` that registered the key's kernel, if one did."""
        source = self.code_at(key)
        via = source and (getattr(source.function, "via", None) or source.via)
        return str(via.api) if via else ""

    def words_in_kernels(self) -> list[str]:
        """The strings that the kernels' code mentions, among which are the ones that its `str` arguments take."""
        functions = (code.function for key in self.entries if self.has_own_kernel(key) and (code := self.code_at(key)))
        constants = [getattr(getattr(function, "__code__", None), "co_consts", ()) for function in functions]
        words = (word for word in trees.leaves(constants, str) if word.isidentifier())
        return list(dict.fromkeys(words))[:8]

    def own_backends(self) -> list[Backend]:
        """The devices for which the op has a kernel under test, at their own key or their autograd key."""
        keys = sorted({key.removeprefix("Autograd") for key in self.own_keys})
        found = (self.engine.find_backend(key) for key in keys if has_memory(key))
        return [backend for backend in found if backend is not None]

    @cached_property
    def reference(self) -> Target | None:
        """What the kernels are compared with. It may be the only kernel itself, and then `is_compared` is false."""
        if self.against is not None:
            return Target(CPU, "against")
        if not self.serves("CPU"):
            return None
        if "CPU" not in self.own_keys or self.beneath is None:
            return Target(CPU)
        if self.is_aten and not self.engine.tensor_access().can_uncover(self.op, "CPU"):
            return Target(CPU, "stock")
        return Target(CPU, "shadowed")

    @cached_property
    def beneath(self) -> str | None:
        """The key of the kernel that would serve the CPU without the CPU kernels under test."""
        hidden = (found for found in self.entries["CPU"].shadowed if found.op and not found.fallthrough)
        return next((found.key for found in hidden if found.key != "CPU" or not self._is_tested(found.source)), None)

    def is_compared(self, target: Target) -> bool:
        """Whether the reference runs other code than the target does."""
        reference = self.reference
        if reference is None or reference == target:
            return False
        return reference.mode != "normal" or not self.falls_back_to_cpu(target.backend.key)

    @cached_property
    def has_reference(self) -> bool:
        """Whether some kernel's results are compared with other code's, which also says what the op is meant for."""
        return self.is_aten or any(self.is_compared(Target(backend)) for backend in (CPU, *self.own_backends()))

    @property
    def is_specified(self) -> bool:
        """Whether the reference defines the op. A second kernel may take an unusual call by accident."""
        return self.is_aten or self.against is not None

    def is_native(self, target: Target) -> bool:
        """Whether the kernel is compiled code, whose exceptions are the checks that its author wrote."""
        source = self.entries[target.backend.key].source
        return source is not None and source.file.endswith((".cpp", ".cc", ".cxx", ".cu", ".h", ".hip", ".mm"))

    @cached_property
    def is_in_library(self) -> bool:
        return not self.is_aten and is_from_library(self.engine.describe(self.op).source)

    @property
    def shadows_its_default(self) -> bool:
        """Whether it is a library's op whose CPU kernel is compared with the library's own composite kernel."""
        return self.is_in_library and self.reference is not None and self.reference.mode == "shadowed"

    @property
    def validates_sizes(self) -> bool:
        """Whether the reference refuses sizes that do not fit. ATen's inner ops leave that to their callers."""
        is_inner = "backward" in self.name or self.name.startswith(("_", "native_"))
        return self.is_aten and (not is_inner or "pointwise" in self.tags)

    def reference_name(self, target: Target) -> str:
        """What the target is compared with."""
        if target.mode == "inference":
            return "its autograd kernel"
        if self.against is not None:
            return getattr(self.against, "__name__", "").replace("<lambda>", "") or "the reference function"
        if self.reference == Target(CPU):
            return "the CPU's"
        if self.beneath in (IMPLICIT, EXPLICIT) and not self.is_aten:
            return "the composite kernel" + " that it shadows" * (target.backend == CPU)
        return "the kernel that it shadows" if target.backend == CPU else "the built-in CPU kernel"

    def kernel_name(self, target: Target) -> str:
        """`the toy kernel of aten::relu`"""
        if target.mode == "training":
            return f"the {self.entries[target.backend.autograd_key].served_from} kernel of {self.op}"
        served_from = self.entries[target.backend.key].served_from
        name = "CPU" if target.backend == CPU else target.backend.name
        if served_from == target.backend.key:
            return f"the {name} kernel of {self.op}"
        return self.op if target.backend == CPU else f"{self.op} on {name}"
