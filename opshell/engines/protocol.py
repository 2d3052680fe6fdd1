"""What commands need from a dispatcher. The engines differ below this line only.

Ops go by their full names (`aten::add.Tensor`), keys by the names that PyTorch prints.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from opshell.core.kernel_source import AttachedKernel, KernelSource
from opshell.core.op_names import FALLBACK
from opshell.core.records import OpDescription, Site, Table, TableEntry

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue
    from opshell.core.schema import Schema
    from opshell.engines.intercept import Handler
    from opshell.engines.recorder import Recorder
    from opshell.engines.tensor_access import TensorAccess

# Takes one change back. Undos are called newest first, and must still work after a later removal of the same thing
# was itself undone. One whose registration is already gone does nothing.
Undo = Callable[[], None]


class Kernel(NamedTuple):
    """A kernel for `impl` or `fallback`. It gets every argument, defaults filled in, keyword-only ones by keyword.

    `arrays` kernels get numpy arrays that share the tensors' memory, and numpy dtypes for ScalarTypes. `tensors`
    kernels get Tensors. `boxed` kernels get the op's handle and then Tensors. `redispatch` works inside each.
    """

    function: Callable[..., Any] | None  # None is a fallthrough
    style: Literal["arrays", "tensors", "boxed"]
    source: KernelSource


class Backend(NamedTuple):
    name: str  # the device's name: toy, xla, cpu
    key: str  # PrivateUse1, XLA, CPU
    autograd_key: str


CPU = Backend("cpu", "CPU", "AutogradCPU")


class Engine(Protocol):
    """A dispatcher. A method that changes it does so whole or raises, and returns the way back."""

    name: Literal["embedded", "pytorch"]
    catalogue: Catalogue

    def names(self) -> dict[str, Any]:
        """The names that a session starts with: `tensor`, `ops`, `Library`, `redispatch` and the rest."""

    def op_names(self) -> Collection[str]:
        """Every op that has a schema."""

    def overloads(self, name: str) -> Sequence[str]:
        """The full names of the overloads of `ns::name`; none when there is no such op."""

    def schema(self, op: str) -> Schema: ...

    def handle(self, op: str) -> Any:
        """The callable overload, as `ops.ns.name.overload` gives it."""

    def describe(self, op: str) -> OpDescription: ...

    def table(self, op: str) -> Table: ...

    def own_ops(self) -> Sequence[str]:
        """The ops defined since the engine started, by command or through `Library`, oldest first."""

    def own_ops_named(self, name: str) -> Sequence[str]:
        """Those of them with this bare name, in any namespace and overload. It does not look through the others."""

    def own_kernels(self) -> Sequence[AttachedKernel]:
        """The kernels and fallbacks attached since the engine started, shadowed ones too, but no `builtin` ones."""

    def kernel_code(self, op: str, key: str) -> KernelSource | None:
        """The live code of the newest kernel at exactly this key, where it is known. An empty `op` means a fallback."""

    def keys_of(self, value: object) -> tuple[str, ...] | None:
        """The keys of a tensor or a key set, highest priority first; None for anything else."""

    def thread_keys(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The keys that this thread includes, and those it excludes."""

    def keep_thread_state(self) -> Callable[[], AbstractContextManager[None]]:
        """Gives a guard under which any thread has the keys and the grad mode that this one has now."""

    def random_state(self) -> str:
        """The state of the CPU's random generator, which `set_random_state` takes in another process too."""

    def set_random_state(self, state: str) -> None: ...

    def define(self, schema: Schema, source: KernelSource) -> Undo:
        """Define a new op. The schema names its namespace."""

    def impl(self, op: str, key: str, kernel: Kernel) -> Undo:
        """Stack a kernel on whatever the op has at this key."""

    def fallback(self, key: str, kernel: Kernel) -> Undo:
        """Stack a boxed kernel, or a fallthrough, on the key's fallback."""

    def cpu_fallback(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The boxed kernel that runs an op of another device on the CPU."""

    def remove_kernel(self, op: str, key: str) -> Undo:
        """Take away the newest kernel registered to exactly this key. An empty `op` means the key's fallback."""

    def remove_op(self, op: str) -> Undo:
        """Take away an op and all its kernels. Handles to it raise from then on."""

    def add_backend(self, name: str) -> tuple[Backend, Undo]:
        """Make a device usable. A name that is no dispatch key or device becomes PrivateUse1's."""

    def find_backend(self, name: str) -> Backend | None:
        """The backend with this device name or key, in any letter case."""

    def recording_changes(self) -> AbstractContextManager[list[Undo]]:
        """Collect an undo for each registration made through `Library` meanwhile, so a plugin can be rolled back."""

    def tracing(self, recorder: Recorder) -> AbstractContextManager[None]:
        """Report every hop to the recorder."""

    def intercept(
        self,
        handler: Handler,
        *,
        every_hop: bool = False,
        ops: Callable[[str], bool] | None = None,
        keys: Callable[[str], bool] | None = None,
        sites: Callable[[Site], bool] | None = None,
        locate: bool = True,
        note: Callable[[str], None] | None = None,
    ) -> AbstractContextManager[None]:
        """Hand calls to the handler. The module `intercept` describes the handler and, in `Interest`, the options."""

    def tensor_access(self) -> TensorAccess:
        """What `check` needs to experiment with kernels."""

    def close(self) -> None:
        """Take back all that the engine has changed outside itself."""


def serving_code(engine: Engine, op: str, entry: TableEntry) -> KernelSource | None:
    """The live code behind one entry of an op's table."""
    if entry.served_from == "fallback":
        return engine.kernel_code(FALLBACK, entry.key)
    return engine.kernel_code(op, entry.served_from) if entry.served_from else None
