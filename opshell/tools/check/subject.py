"""The op under test: what its schema and its table say, and where it can be run."""

from __future__ import annotations

from typing import Literal, NamedTuple

from opshell.core.kernel_source import KernelSource
from opshell.core.keys import has_memory
from opshell.core.precedence import IMPLICIT
from opshell.core.records import Source
from opshell.core.schema import holds_tensors, returns_view
from opshell.core.wording import bare_name, short_name
from opshell.engines.protocol import Backend, Engine, serving_code
from opshell.tools.check.samples import Sample, leaves

CPU = Backend("cpu", "CPU", "AutogradCPU")
META = Backend("meta", "Meta", "AutogradMeta")
_INNER_OPS = ("_", "native_", "mkldnn_", "slow_", "thnn_", "fractional_", "rrelu_with_noise", "embedding_bag")


class Target(NamedTuple):
    """A way to run the op. In `training` its arguments require gradients, and `shadowed` leaves own CPU kernels out."""

    backend: Backend
    mode: Literal["normal", "inference", "training", "shadowed"] = "normal"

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
    severity: Literal["error", "warning"] = "error"
    call: str = ""  # a statement that shows it, in which `{call}` stands for the call; by default the call alone


def is_own(source: Source | None) -> bool:
    return source is not None and not source.is_stock


class Subject:
    def __init__(self, engine: Engine, op: str) -> None:
        self.engine, self.op = engine, op
        self.schema = engine.schema(op)
        self.arguments = {argument.name: argument for argument in self.schema.arguments}
        self.entries = engine.table(op).entries
        description = engine.describe(op)
        self.tags = description.tags
        self.keys = {found.key for found in description.registrations if not found.fallthrough}
        self.own_keys = {found.key for found in description.registrations if is_own(found.source)}
        self.is_aten = op in engine.catalogue
        self.takes_tensors = any(holds_tensors(argument.type) for argument in self.schema.arguments)
        self.is_view = returns_view(self.schema)
        self.name = bare_name(op)
        self.short_name = short_name(op)

    @property
    def has_composite(self) -> bool:
        """Whether it has a kernel that gets its gradient from the ops that it calls."""
        return IMPLICIT in self.keys

    def serves(self, key: str) -> bool:
        entry = self.entries[key]
        return entry.served_from not in (None, "ambiguous") and not entry.fallthrough

    def has_own_kernel(self, key: str) -> bool:
        """Whether a kernel that the session gave this op serves the key."""
        entry = self.entries[key]
        return self.serves(key) and entry.served_from != "fallback" and is_own(entry.source)

    def code_at(self, key: str) -> KernelSource | None:
        return serving_code(self.engine, self.op, self.entries[key])

    def made_by(self, key: str) -> str:
        """The function of `torch.library` that registered the key's kernel, if one did."""
        source = self.code_at(key)
        via = source and (getattr(source.function, "via", None) or source.via)
        return str(via.api) if via else ""

    def words_in_kernels(self) -> list[str]:
        """The strings that the kernels' code mentions, among which are the ones that its `str` arguments take."""
        functions = (
            code.function for key, entry in self.entries.items() if is_own(entry.source) and (code := self.code_at(key))
        )
        constants = [getattr(getattr(function, "__code__", None), "co_consts", ()) for function in functions]
        words = (word for _, word in leaves("", constants) if isinstance(word, str) and word.isidentifier())
        return list(dict.fromkeys(words))[:8]

    def own_backends(self) -> list[Backend]:
        """The devices that the session gave this op a kernel for, at their own key or their autograd key."""
        keys = sorted({key.removeprefix("Autograd") for key in self.own_keys})
        found = (self.engine.find_backend(key) for key in keys if has_memory(key))
        return [backend for backend in found if backend is not None]

    @property
    def reference(self) -> Target | None:
        """Whose results are right."""
        if not self.serves("CPU"):
            return None
        beneath = (found for found in self.entries["CPU"].shadowed if found.op and not found.fallthrough)
        has_other = any(found.key != "CPU" or not is_own(found.source) for found in beneath)
        return Target(CPU, "shadowed" if "CPU" in self.own_keys and has_other else "normal")

    @property
    def trusts_its_caller(self) -> bool:
        """ATen's inner ops assume shapes and values that fit each other, and may crash on others."""
        is_inner = "backward" in self.name or self.name.startswith(_INNER_OPS)
        is_safe = "pointwise" in self.tags or self.name.endswith("__") or self.name in ("_softmax", "_log_softmax")
        return self.is_aten and is_inner and not is_safe

    def kernel_name(self, target: Target) -> str:
        """`the toy kernel of aten::relu`"""
        if target.mode == "training":
            return f"the {self.entries[target.backend.autograd_key].served_from} kernel of {self.op}"
        served_from = self.entries[target.backend.key].served_from
        name = "CPU" if target.backend == CPU else target.backend.name
        if served_from == target.backend.key:
            return f"the {name} kernel of {self.op}"
        return self.op if target.backend == CPU else f"{self.op} on {name}"
