"""What `check` needs of an engine. Tensors are made and read past the dispatcher, whose kernels are under suspicion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.engines.protocol import Undo

if TYPE_CHECKING:
    from opshell.engines.references import References
    from opshell.engines.replay import Replay

Array = np.ndarray[Any, Any]

# Gets an op, the arguments given to it by name, and a function that makes the call. Returns the call's result.
Around = Callable[[str, dict[str, Any], Callable[[], Any]], Any]


class TensorAccess(Protocol):
    tensor_type: type

    def spec(self, tensor: Any) -> TensorSpec:
        """Without values. Raises UnsupportedError for a tensor that is not dense."""

    def address(self, tensor: Any) -> int:
        """Where the tensor's storage starts; 0 if it has no memory."""

    def array(self, tensor: Any) -> Array:
        """A tensor's elements, for reading only. They are copied only from a real device."""

    def views(self, memory: Array | None, specs: Sequence[TensorSpec], device: str, /) -> list[Any]:
        """Tensors that share one new storage, which holds a copy of these bytes. The meta device takes None."""

    def constant(self, value: object) -> Constant | None:
        """The stored form of a dtype, a device, a layout or a memory format."""

    def named(self, constant: Constant) -> Any:
        """The engine's own object. A device is given as its name."""

    def make(self, flat: Array, shape: Sequence[int], strides: Sequence[int], offset: int, device: str) -> Any:
        """A tensor on a copy of a flat array."""

    def values(self, tensor: Any) -> Array:
        """A copy of a tensor's elements."""

    def memory(self, tensor: Any) -> bytes:
        """The whole storage under a tensor."""

    def dtype(self, numpy_dtype: np.dtype[Any]) -> Any:
        """The engine's own dtype."""

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any]: ...

    def preserve(self, tensor: Any) -> Undo:
        """The way back to the tensor's present values, geometry and version."""

    def seed(self, seed: int) -> None: ...

    def keeping_random_state(self) -> AbstractContextManager[None]: ...

    def with_python_warnings(self, work: Callable[[], None]) -> None:
        """Do the work so that every warning of a kernel is Python's, and can be filtered."""

    def around_calls(self, around: Around) -> AbstractContextManager[None]:
        """Let a function step in around each outermost call."""

    def without_own_kernels(self, op: str, key: str) -> AbstractContextManager[None]:
        """Uncover, for a while, whatever the session's kernels at this key shadow."""

    def references(self) -> References: ...

    def replay(self) -> Replay: ...

    def opcheck(
        self, op: str, args: Sequence[Any], kwargs: dict[str, Any], tests: Sequence[str]
    ) -> dict[str, Exception]:
        """The failures among these tests of `torch.library.opcheck`, on an engine that has it."""
