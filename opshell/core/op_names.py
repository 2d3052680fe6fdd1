"""An op's full name, `ns::name.overload`, taken apart. Records and tables keep the text, which is what users see."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import NamedTuple

FALLBACK = ""  # stands in the place of an op's name where a kernel serves every op of its key

PROTOTYPE_SUFFIX = "_prototype"  # of the namespace that holds a generated project's Python kernels


class OpName(NamedTuple):
    namespace: str  # empty if the text names none
    name: str
    overload: str  # empty for the overload that `torch.ops` calls `default`

    @property
    def packet(self) -> str:
        """`ns::name`, which all overloads share."""
        return f"{self.namespace}::{self.name}" if self.namespace else self.name

    @property
    def unqualified(self) -> str:
        """`name.overload`"""
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @property
    def is_prototype(self) -> bool:
        """Whether a generated project keeps a Python kernel behind it, as in `torch_toy_prototype::aten__relu`."""
        return self.namespace.endswith(PROTOTYPE_SUFFIX) and "__" in self.name

    def with_suffix(self, suffix: str) -> OpName:
        """The same overload of a related op: `add_.Tensor` for `add.Tensor` and `_`."""
        return self._replace(name=self.name + suffix)

    def __str__(self) -> str:
        return f"{self.packet}.{self.overload}" if self.overload else self.packet


@lru_cache(maxsize=8192)
def op_name(text: str) -> OpName:
    namespace, _, rest = text.rpartition("::")
    name, _, overload = rest.partition(".")
    return OpName(namespace, name, overload)


def op_matcher(glob: str) -> Callable[[str], bool]:
    """A test of full names. The glob may leave out the namespace and the overload, or start with `torch.ops.`."""
    if glob.startswith("torch.ops."):
        glob = glob.removeprefix("torch.ops.").replace(".", "::", 1)
    glob = glob.removesuffix(".default")

    @cache
    def matches(op: str) -> bool:
        name = op_name(op)
        return any(fnmatchcase(text, glob) for text in (op, name.packet, name.unqualified, name.name))

    return matches
