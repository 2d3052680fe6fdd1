"""What `check` needs of an engine. Tensors are made and read past the dispatcher, whose kernels are under suspicion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.engines.protocol import Engine, Undo

if TYPE_CHECKING:
    from opshell.engines.references import References
    from opshell.engines.replay import Replay
    from opshell.engines.transforms import Transforms

Array = np.ndarray[Any, Any]
GradMode = Literal["no_grad", "enable_grad", "inference_mode"]


class TensorAccess(Protocol):
    tensor_type: type
    has_pending_bits: bool  # whether a tensor can have a conjugate or a negative bit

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

    def values(self, tensor: Any) -> Array:
        """A copy of a tensor's elements."""

    def memory(self, tensor: Any) -> bytes:
        """The whole storage under a tensor."""

    def dtype(self, numpy_dtype: np.dtype[Any]) -> Any:
        """The engine's own dtype."""

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any]: ...

    def preserve(self, tensor: Any) -> Undo:
        """The way back to the tensor's present values, geometry and version."""

    def from_numpy(self, array: Array) -> Any:
        """A CPU tensor on the array's memory."""

    def grad_mode(self, mode: GradMode) -> AbstractContextManager[object]: ...

    def autocast(self, device: str, dtype: str) -> AbstractContextManager[object]: ...

    def seed(self, seed: int, device: str = "cpu") -> None: ...

    def generator(self, seed: int, device: str) -> Any:
        """One for an op's `Generator` argument. None if the engine has no such objects."""

    def keeping_random_state(self) -> AbstractContextManager[None]: ...

    def with_python_warnings(self, work: Callable[[], Any]) -> Any:
        """Do the work so that every warning of a kernel is Python's, and can be filtered."""

    def transforms(self) -> Transforms | None:
        """Fake tensors, the compiler and vmap, on an engine that has them."""

    def before_fork(self) -> None:
        """Import what each child would import for itself."""

    def enter_child(self) -> None:
        """Make a child process safe for kernels."""

    def can_run_backward(self) -> bool:
        """A fork cannot, if its parent has started autograd's threads."""

    def recipe(self, op: str, imports: Sequence[str], function: object) -> Callable[[], Engine] | None:
        """What makes an engine with this op's kernels, and the function, in a new Python. None if nothing does."""

    def stock_engine(self) -> Callable[[], Engine]:
        """What makes an engine with only the built-in kernels in a new Python."""

    def is_in_host_memory(self, device: str) -> bool:
        """Whether `views` makes tensors on the device without any of its kernels."""

    def can_uncover(self, op: str, key: str) -> bool:
        """Whether `without_own_kernels` takes away all the kernels at this key that are not built in."""

    def kernel_at(self, op: str, key: str) -> Callable[..., Any]:
        """The kernel that is registered to exactly this key, even if no call would reach it."""

    def without_own_kernels(self, op: str, key: str) -> AbstractContextManager[None]:
        """Uncover, for a while, whatever the session's kernels at this key shadow."""

    def references(self) -> References: ...

    def replay(self) -> Replay: ...
