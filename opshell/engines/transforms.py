"""What `check` needs that only PyTorch has: fake tensors, the compiler, export, vmap, opcheck and OpInfo."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

Kept = TypeVar("Kept")

# It is called as the op is.
OpFunction = Callable[..., Any]


class FakeResult(NamedTuple):
    """What a fake kernel says about one tensor."""

    shape: tuple[int | range, ...]  # a size that depends on the data is the range that the fake kernel allows
    strides: tuple[int, ...] | None  # None if they depend on the data
    dtype: str
    device: str
    alias_of: int | None  # the position, among the call's tensors, of the one whose memory it shares


class Prediction(NamedTuple):
    result: list[tuple[str, Any]]  # the leaves of the result by label. Tensors are FakeResults
    frozen: tuple[tuple[int, int], ...]  # the symbolic sizes that became constants, as tensor position and dimension


class CannotFake(Exception):
    """PyTorch cannot make fake tensors of these arguments, whatever the op."""


class Transforms(Protocol):
    """The tensors of a call are counted in the order of `trees.leaves((args, kwargs))`."""

    def load(self, *, compiling: bool = True) -> None:
        """Import the compiler for forks to find. Without `compiling`, only what fake tensors and `custom_op` use."""

    def has_fake_kernel(self, op: str) -> bool: ...

    def predict(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], *, symbolic: bool) -> Prediction:
        """Call the op on fake tensors like these. It raises what the fake kernel raises."""

    def compiled(self, op: str) -> OpFunction:
        """The op under `torch.compile`, as one graph with dynamic shapes, run by the aot_eager backend."""

    def compiler_settings(self) -> AbstractContextManager[None]:
        """Those that a compiled op's backward must run under."""

    def without_compiling(self) -> AbstractContextManager[object]:
        """A function under `torch.compile` uses the code that it has for a call, and otherwise runs eagerly."""

    def exported(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OpFunction:
        """The program that `torch.export` makes of this call. Of later calls, it reads only the tensors."""

    def vmapped(self, op: str, in_dims: Sequence[int | None]) -> OpFunction:
        """The op under `torch.vmap`, with a batch dimension or None for each tensor. Results are batched first."""

    def opcheck(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], tests: Sequence[str]
    ) -> dict[str, Exception]:
        """The failures among these tests of `torch.library.opcheck`."""

    def needs_data(self, error: BaseException) -> bool:
        """Whether traced code failed because it reads the values of a tensor, which a fake tensor lacks."""

    def load_opinfo(self) -> None:
        """Import PyTorch's test samples, which takes seconds. Raises UnsupportedError if that needs a package."""

    def opinfo_calls(
        self, ops: Collection[str], dtype: str | None, keep: Callable[[dict[str, Any]], Kept]
    ) -> list[Kept]:
        """What `keep` makes of the arguments, by name, of each call of these ATen ops that OpInfo's samples make.

        Without a dtype, those are the samples that PyTorch's tests expect an error for.
        """
