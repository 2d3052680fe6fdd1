"""The tensors of a functionalized program, whose writes replace values and touch no memory.

Tensors that would share memory share a `Root`, and each knows the chain of views that leads to it from there. A write
goes back up the chain and gives the root a new value; a read replays the chain if the root has changed since.
"""

from __future__ import annotations

from typing import Any

from opshell.core.keys import AUTOCAST, AUTOGRAD, BITS, FUNCTIONALIZE, INFERENCE, NEEDS_GRAD
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.layers.functionalize.views import Step, laid_out_as
from opshell.engines.embedded.tensor.array_kernels import map_tensors
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

TRACKING = AUTOGRAD | BITS["ADInplaceOrView"]


def on_plain_tensors(runtime: Runtime) -> KeyGuard:
    """Calls under this guard skip the Functionalize layer. Autograd records these, and not the program's own calls."""
    tracking = 0 if runtime.local.included & INFERENCE else TRACKING
    return KeyGuard(runtime.local, allow=tracking, exclude=FUNCTIONALIZE | AUTOCAST)


class Root:
    def __init__(self, value: Tensor) -> None:
        self.value = value
        self.generation = 0


class FunctionalTensor(Tensor):
    """Its size, strides and dtype are its plain value's. Its methods are called under `on_plain_tensors`."""

    root: Root
    steps: tuple[Step, ...]
    _plain: Tensor
    _generation: int

    def show(self, plain: Tensor, root: Root, steps: tuple[Step, ...]) -> FunctionalTensor:
        self.root, self.steps, self._plain, self._generation = root, steps, plain, root.generation
        self._array, self._strides, self._offset = plain._array, plain.stride(), plain.storage_offset()
        self._keys = plain._keys & ~NEEDS_GRAD | FUNCTIONALIZE
        return self

    def read(self) -> Tensor:
        if self._generation != self.root.generation:
            self.show(self._replay(self.steps)[-1], self.root, self.steps)
        return self._plain

    def write(self, value: Tensor) -> None:
        parents = self._replay(self.steps[:-1])
        for step, parent in zip(reversed(self.steps), reversed(parents), strict=False):
            value = step.scatter(parent, value)
        self.root.value = laid_out_as(self.root.value, value)
        self.root.generation += 1

    def within(self, value: Tensor) -> Tensor:
        """Take this tensor's chain of views again, starting from another value of its root."""
        return self._replay(self.steps, value)[-1]

    def _replay(self, steps: tuple[Step, ...], start: Tensor | None = None) -> list[Tensor]:
        chain = [self.root.value if start is None else start]
        for step in steps:
            chain.append(step.apply(chain[-1]))
        return chain

    @property  # type: ignore[misc]
    def data(self) -> Any:
        return self.detach()

    def _values(self) -> Array:
        with on_plain_tensors(self._runtime):
            return self.read()._values()


def wrap(plain: Tensor, root: Root | None = None, steps: tuple[Step, ...] = ()) -> FunctionalTensor:
    tensor = object.__new__(_functional_type(plain._runtime.Tensor))
    return tensor.show(plain, root or Root(plain), steps)


def unwrap(value: Any) -> Any:
    return map_tensors(lambda tensor: tensor.read() if isinstance(tensor, FunctionalTensor) else tensor, value)


def _functional_type(session_type: Any) -> type[FunctionalTensor]:
    if "_functional" not in vars(session_type):
        session_type._functional = type("Tensor", (session_type, FunctionalTensor), {})
    functional_type: type[FunctionalTensor] = session_type._functional
    return functional_type
