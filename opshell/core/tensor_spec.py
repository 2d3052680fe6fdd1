"""Tensors and calls as plain data, which can be stored and made again on any device of either engine.

`engines.stored_calls` takes them from live arguments and makes live arguments of them.
"""

from __future__ import annotations

import dataclasses
import math
import zlib
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from opshell.core import trees
from opshell.core.strides import span, strides_in_order

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, Any]

Shape = tuple[int, ...]
# `sliced` has rows that are part of wider ones. `permuted` has its first two dimensions swapped.
Layout = Literal[
    "contiguous", "transposed", "channels-last", "sliced", "strided", "offset", "expanded", "permuted", "irregular"
]
REGULAR_LAYOUTS: tuple[Layout, ...] = get_args(Layout)[:-1]
_LEAST_RANK = {"transposed": 2, "channels-last": 4, "strided": 1, "expanded": 1, "sliced": 2, "permuted": 3}


class Spread(NamedTuple):
    """Enough about a tensor's finite values to make similar ones."""

    low: float
    high: float
    mean: float
    std: float


@dataclasses.dataclass(frozen=True, eq=False)
class TensorSpec:
    """A dense tensor. It is no named tuple, so that `core.trees` takes it for a leaf."""

    dtype: str  # PyTorch's name: float32, bfloat16, bool
    shape: Shape
    strides: Shape
    offset: int = 0
    device: str = ""  # the type of device; empty for whichever one the call is made on
    requires_grad: bool = False
    conj: bool = False  # the conjugate bit: memory holds the conjugates of `values`
    neg: bool = False  # the negative bit
    storage: int | None = None  # tensors of one call that have the same number share their memory
    kept: Array | None = None  # the elements as the op sees them, in the tensor's shape
    spread: Spread | None = None  # in place of them

    @classmethod
    def of(cls, values: Array) -> TensorSpec:
        """A contiguous tensor with these values."""
        return cls(values.dtype.name, values.shape, geometry(values.shape, "contiguous")[0], kept=values)

    def _replace(self, **changes: Any) -> TensorSpec:
        other = object.__new__(TensorSpec)  # several times faster than `dataclasses.replace`
        vars(other).update({name: getattr(self, name) for name in self.__match_args__}, **changes)
        return other

    @cached_property
    def values(self) -> Array:
        """The kept values, or else made-up ones with the same spread, which are the same every time."""
        if self.kept is not None:
            return self.kept
        import numpy as np

        low, high, mean, std = self.spread or Spread(-4, 4, 0, 1)
        random = np.random.default_rng([self.size, self.offset, *np.array([mean, std], float).view(np.uint32)])
        parts = np.asarray(random.standard_normal((2 if "complex" in self.dtype else 1, *self.own_shape), np.float32))
        if self.is_float or len(parts) == 2:
            parts = np.clip(parts * std + mean, low, high)
        else:
            parts = np.rint(random.uniform(low, high, parts.shape))
        made = parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]
        return np.broadcast_to(np.asarray(made).astype(numpy_dtype(self.dtype), copy=False), self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def own_shape(self) -> Shape:
        """The shape before it was expanded."""
        return tuple(size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))

    def unexpanded(self, array: Array) -> Array:
        """The part of an array in the tensor's shape that has memory of its own."""
        index: Any = (*map(slice, self.own_shape), ...)
        return array[index]  # type: ignore[no-any-return]

    @property
    def span(self) -> int:
        """How many elements of memory lie from the first to the last."""
        return span(self.shape, self.strides)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def layout(self) -> Layout:
        return _layout(self.shape, self.strides, self.offset)

    @property
    def signature(self) -> Hashable:
        """All but the values."""
        flags = self.requires_grad, self.conj, self.neg
        return self.dtype, self.shape, self.strides, self.offset, self.device, *flags, self.storage

    @cached_property
    def digest(self) -> str:
        """Equal for equal tensors, in any process."""
        content = self.unexpanded(self.values).tobytes()
        sums = zlib.crc32(repr(self.signature).encode()), zlib.crc32(content), zlib.adler32(content[:4096])
        return "".join(f"{each:08x}" for each in sums)

    def holding(self, values: Any) -> TensorSpec:
        """Other values, as far as possible in the same layout."""
        import numpy as np

        array, layout = np.asarray(values), self.layout
        conj = self.conj and array.dtype.kind == "c"
        changed = self._replace(dtype=array.dtype.name, shape=array.shape, conj=conj, kept=array, spread=None)
        if array.shape == self.shape and (0 not in self.strides or not array.size):
            return changed
        return changed.laid_out("contiguous" if layout == "irregular" else layout)._replace(storage=self.storage)

    def laid_out(self, layout: Layout) -> TensorSpec:
        """In memory of its own and in another layout, if its rank allows that. Expanding repeats the first row."""
        import numpy as np

        if len(self.shape) < _LEAST_RANK.get(layout, 0) or not self.size:
            layout = "contiguous"
        values = np.broadcast_to(self.values[:1], self.shape) if layout == "expanded" else self.values
        strides, offset = geometry(self.shape, layout)
        return self._replace(strides=strides, offset=offset, storage=None, kept=values, spread=None)

    def __str__(self) -> str:
        """`float32[2,3] transposed`"""
        notes = [self.layout] * (self.layout != "contiguous") + ["conjugate"] * self.conj + ["negative"] * self.neg
        return " ".join([f"{self.dtype}[{','.join(map(str, self.shape))}]", *notes])


@dataclasses.dataclass(frozen=True)
class Constant:
    """An argument that each engine has an object of its own for."""

    kind: Literal["dtype", "device", "layout", "memory_format"]
    name: str  # float32, cpu, strided, channels_last; a device without a name is the one that the call is made on

    def __str__(self) -> str:
        return self.name


class StoredCall(NamedTuple):
    op: str
    # By name; those left out take their defaults. The leaves are TensorSpecs, Constants, numbers, strings and None.
    arguments: dict[str, Any]
    count: int = 1  # type: ignore[assignment]  # how often the call was made

    @property
    def tensors(self) -> list[TensorSpec]:
        return trees.leaves(self.arguments, TensorSpec)

    @property
    def device(self) -> str:
        """The type of device that it was made on. Indices and scalars may lie on the CPU beside it."""
        asked = [each.name for each in trees.leaves(self.arguments, Constant) if each.kind == "device"]
        places = [tensor.device for tensor in self.tensors] or asked
        return next((place for place in places if place not in ("cpu", "")), "cpu")

    @property
    def signature(self) -> Hashable:
        """Equal for calls that differ only in their tensors' values."""
        return self.op, trees.outline(lambda leaf: getattr(leaf, "signature", None) or repr(leaf), self.arguments)


def numpy_dtype(name: str) -> np.dtype[Any]:
    import numpy as np

    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # it teaches numpy bfloat16 and the 8-bit floats
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


@lru_cache(maxsize=4096)
def geometry(shape: Shape, layout: Layout) -> tuple[Shape, int]:
    """The strides and the offset of a regular layout."""
    rank = len(shape)
    dense = strides_in_order(shape, range(rank))
    match layout:
        case "transposed":
            return strides_in_order(shape, [*range(rank - 2), rank - 1, rank - 2]), 0
        case "channels-last":
            return strides_in_order(shape, [0, *range(2, rank), 1]), 0
        case "strided":
            return tuple(2 * stride for stride in dense), 0
        case "offset":
            return dense, dense[0] if rank else 1
        case "expanded":
            return (0, *dense[1:]), 0
        case "sliced":
            return (*(2 * stride for stride in dense[:-1]), 1), 0
        case "permuted":
            return strides_in_order(shape, [1, 0, *range(2, rank)]), 0
    return dense, 0


@lru_cache(maxsize=4096)
def _layout(shape: Shape, strides: Shape, offset: int) -> Layout:
    if 0 in shape:
        return "contiguous"
    for layout in REGULAR_LAYOUTS:
        if len(shape) >= _LEAST_RANK.get(layout, 0):
            known, known_offset = geometry(shape, layout)
            fits = all(size == 1 or one == other for size, one, other in zip(shape, strides, known, strict=True))
            if fits and bool(known_offset) == bool(offset):
                return layout
    return "irregular"
