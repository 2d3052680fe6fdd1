"""Between a call's live arguments and their stored form, on either engine."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opshell.core import trees
from opshell.core.errors import UnsupportedError
from opshell.core.schema import Schema
from opshell.core.tensor_spec import Constant, Spread, StoredCall, TensorSpec, numpy_dtype
from opshell.engines.tensor_access import Array, TensorAccess

GAP = 7  # what lies in a storage before, between and after the elements of its tensors
_PLAIN = (bool, int, float, complex, str, type(None))
_ALIGNMENT = 64
_SMALL = 1024  # elements
_SPREAD_FROM = 1 << 14  # elements


def everything(spec: TensorSpec) -> bool:
    return True


def small_or_integer(spec: TensorSpec) -> bool:
    """Indices and masks must be kept to stay valid. The values of a large floating point tensor seldom matter."""
    return math.prod(spec.own_shape) <= _SMALL or not (spec.is_float or "complex" in spec.dtype)


def take_call(
    access: TensorAccess, op: str, arguments: dict[str, Any], keep: Callable[[TensorSpec], bool] | None = everything
) -> StoredCall:
    """Call it before the op runs. `keep` chooses the tensors whose values are copied; the others keep their spread.

    With `keep=None` no value is read, which is enough for `StoredCall.signature`. A generator becomes None. Raises
    UnsupportedError for an argument that cannot be stored, such as a sparse tensor or a script object.
    """
    tensors = trees.leaves(arguments, access.tensor_type)
    specs = [access.spec(tensor) for tensor in tensors]
    addresses = [access.address(tensor) for tensor in tensors]
    shared = [address for address, count in Counter(addresses).items() if address and count > 1]
    starts: dict[int, int] = {}
    for tensor, spec, address in zip(tensors, specs, addresses, strict=True):
        start = spec.offset * tensor.element_size()
        starts[address] = min(start, starts.get(address, start))
    taken: dict[int, TensorSpec] = {}
    for tensor, spec, address in zip(tensors, specs, addresses, strict=True):
        if id(tensor) in taken:
            continue
        # Of the memory before the first tensor, only its alignment is kept, and that there is some.
        dropped = max(starts[address] - 1, 0) // _ALIGNMENT * _ALIGNMENT // tensor.element_size()
        if dropped or address in shared:
            storage = shared.index(address) if address in shared else None
            spec = spec._replace(offset=spec.offset - dropped, storage=storage)
        taken[id(tensor)] = spec if keep is None or spec.device == "meta" else _filled(access, tensor, spec, keep(spec))

    def stored(leaf: Any) -> Any:
        if type(leaf) in _PLAIN:
            return leaf
        if id(leaf) in taken:
            return taken[id(leaf)]
        if isinstance(leaf, np.generic):
            return leaf.item()
        if (constant := access.constant(leaf)) is not None or type(leaf).__name__ == "Generator":
            return constant
        if isinstance(leaf, list | tuple):
            return [stored(member) for member in leaf]
        if isinstance(leaf, dict):
            return {key: stored(member) for key, member in leaf.items()}
        raise UnsupportedError(f"an argument of {op} is a {type(leaf).__name__}, which cannot be stored")

    return StoredCall(op, stored(arguments))


def _filled(access: TensorAccess, tensor: Any, spec: TensorSpec, keeps_values: bool) -> TensorSpec:
    own = spec.unexpanded(access.array(tensor))
    if keeps_values:
        return spec._replace(kept=np.broadcast_to(np.array(own, order="C"), spec.shape))
    with np.errstate(invalid="ignore"):  # an `out` argument may hold any bits
        some = own.flat[:: own.size // _SPREAD_FROM | 1].real.astype(np.float64)
    some = some[np.isfinite(some)]
    if not some.size:
        return spec
    return spec._replace(spread=Spread(*(float(of(some)) for of in (np.min, np.max, np.mean, np.std))))


class Padding(NamedTuple):
    """What lies around the tensors in their storages."""

    after: int = 0  # bytes
    fill: float = GAP


def make_arguments(
    access: TensorAccess, arguments: dict[str, Any], device: str, *, home: str = "", padding: Padding | None = None
) -> dict[str, Any]:
    """Live arguments on `device`, with the stored layouts and aliasing. No tensor requires a gradient yet.

    `home` is the device that the call was stored on (`StoredCall.device`). What lay on another one stays there.
    """

    def place(name: str) -> str:
        return device if name in ("", home) else name

    groups: dict[object, list[TensorSpec]] = {}
    specs = trees.leaves(arguments, TensorSpec)
    keys = [(position,) if spec.storage is None else spec.storage for position, spec in enumerate(specs)]
    for key, spec in zip(keys, specs, strict=True):
        groups.setdefault(key, []).append(spec)
    made = {
        key: iter(_tensors(access, group, place(group[0].device), padding or Padding()))
        for key, group in groups.items()
    }
    in_order = iter(keys)

    def live(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return next(made[next(in_order)])
        if isinstance(leaf, Constant):
            return access.named(Constant("device", place(leaf.name)) if leaf.kind == "device" else leaf)
        return leaf

    return trees.map_leaves(live, arguments)  # type: ignore[no-any-return]


def split_arguments(schema: Schema, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments by position as far as they go, and the rest by keyword."""
    args, kwargs = [], dict(arguments)
    for argument in schema.arguments:
        if argument.kwarg_only or argument.name not in kwargs:
            break
        args.append(kwargs.pop(argument.name))
    return args, kwargs


def storage_bytes(specs: Sequence[TensorSpec], padding: Padding) -> Array:
    """The memory under tensors that share one storage."""
    dtypes = [numpy_dtype(spec.dtype) for spec in specs]
    ends = [(spec.offset + spec.span) * dtype.itemsize for spec, dtype in zip(specs, dtypes, strict=True)]
    length = -(-(max(ends) + padding.after) // dtypes[0].itemsize)
    memory = np.full(length, np.array(padding.fill).astype(dtypes[0])).view(np.uint8)
    for spec in specs:
        if spec.size:
            values = spec.unexpanded(spec.values)
            values = values.conj() if spec.conj else values
            elements_in(memory, spec._replace(shape=spec.own_shape))[...] = -values if spec.neg else values
    return memory


def elements_in(memory: Array, spec: TensorSpec) -> Array:
    """The view of a storage's bytes that a tensor with this geometry has."""
    dtype = numpy_dtype(spec.dtype)
    steps = [stride * dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, dtype, memory, spec.offset * dtype.itemsize, steps)


def _tensors(access: TensorAccess, specs: Sequence[TensorSpec], device: str, padding: Padding) -> list[Any]:
    """Equal specs give the very same tensor."""
    distinct = {spec.signature: spec for spec in specs}
    memory = None if device == "meta" else storage_bytes(specs, padding)
    tensors = dict(zip(distinct, access.views(memory, list(distinct.values()), device), strict=True))
    return [tensors[spec.signature] for spec in specs]
