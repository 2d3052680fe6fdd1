"""A dispatcher together with the tensors, devices and random numbers that belong to it: one for each session."""

from __future__ import annotations

import ast
import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from opshell.core import keys as key_bits
from opshell.core.errors import NoKernelError, OpRuntimeError, OpTypeError, OpValueError
from opshell.engines.embedded.dispatch.conversion import Conversions, Mismatch
from opshell.engines.embedded.dispatch.dispatcher import BuiltIns, Dispatcher
from opshell.engines.embedded.dispatch.library import Library
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.dispatch.threads import KeyGuard
from opshell.engines.embedded.tensor import dtypes
from opshell.engines.embedded.tensor.copying import remember
from opshell.engines.embedded.tensor.data import array_from
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import Array, DType, NumpyType, dtype_of
from opshell.engines.embedded.tensor.geometry import span
from opshell.engines.embedded.tensor.memory import can_share
from opshell.engines.embedded.tensor.methods import aten_methods
from opshell.engines.embedded.tensor.storage import Storage
from opshell.engines.embedded.tensor.tensor import Tensor

if TYPE_CHECKING:
    from opshell.core.catalogue import Catalogue


class Runtime(Dispatcher):
    def __init__(
        self, catalogue: Catalogue, built_ins: BuiltIns, on_first_use: Callable[[Runtime, Device], None]
    ) -> None:
        self.catalogue = catalogue
        members = {**aten_methods(self, Tensor), "_runtime": self, "__hash__": object.__hash__, "__module__": "opshell"}
        self.Tensor: type[Tensor] = type("Tensor", (Tensor,), members)
        converters = {
            "Device": self._as_device,
            "ScalarType": self._as_dtype,
            "MemoryFormat": _as_format,
            "Layout": _as_layout,
        }
        super().__init__(Conversions(self.Tensor, converters), built_ins)
        self.Library: type[Library] = type("Library", (Library,), {"_dispatcher": self, "__module__": "opshell"})
        self.derived_twins: dict[str, Library] = {}  # by mutating op, the library that holds a twin nobody asked for
        self.graphs: Any = None  # what the graph package keeps for the session, from the first use of graphs on
        self.aten: Any = self.ops.aten
        self.devices = [Device(backend) for backend in key_bits.BACKENDS]
        self.cpu, self.meta = self.devices[0], self.devices[-1]
        self.autocast_dtypes = threading.local()  # by autocast key, a stack of the dtypes in force
        self.autocast_cache = threading.local()  # the weights that were cast in a thread's open autocast blocks
        self._used = {self.cpu, self.meta}
        self._on_first_use = on_first_use
        self._first_seed = int.from_bytes(os.urandom(8), "little")
        self.token = remember(self)

    @cached_property
    def random(self) -> np.random.Generator:
        with self.setting_up():
            return np.random.default_rng(self._first_seed)

    def seed(self, seed: int) -> None:
        self.random = np.random.default_rng(seed % 2**64)

    def random_state(self) -> str:
        """Until something is drawn it is the seed, since importing `numpy.random` is slow."""
        return repr(self.random.bit_generator.state if "random" in vars(self) else self._first_seed)

    def set_random_state(self, state: str) -> None:
        if state.isdigit():
            self.seed(int(state))
        else:
            self.random.bit_generator.state = ast.literal_eval(state)

    @contextlib.contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        """Take back the random numbers that the block draws, and any seed that it sets."""
        generator = self.random
        state = generator.bit_generator.state
        try:
            yield
        finally:
            self.random, generator.bit_generator.state = generator, state

    def find_device(self, name: str) -> Device | None:
        backend = key_bits.find_key(name)
        return next(
            (each for each in self.devices if each.type.lower() == name.lower() or each.backend == backend), None
        )

    def device(self, name: str | Device | None) -> Device:
        """The device for a `device=` argument."""
        if name is None or name == "cpu":
            return self.cpu
        kind, _, index = str(name).partition(":")
        device = self.find_device(kind)
        if device is None:
            from opshell.core.suggest import did_you_mean, nearest

            hint = did_you_mean(nearest(kind, (each.type for each in self.devices))) or f"`backend {kind}` makes one"
            raise OpRuntimeError(f"there is no device {kind!r}", hint=hint)
        if index not in ("", "0"):
            raise OpRuntimeError(f"there is no device {name!r}: each backend has one device, number 0")
        if device not in self._used:
            self._used.add(device)
            self._on_first_use(self, device)
        return device

    def device_of(self, keys: int) -> Device:
        """The device of the highest backend in a key set, or the CPU."""
        return self.devices[max((keys & key_bits.ALL_BACKENDS).bit_length() - 1, 0)]

    def wrap(self, array: Array, device: Device) -> Tensor:
        """A new tensor on an array's memory; the device is not meta."""
        tensor = object.__new__(self.Tensor)
        tensor._array, tensor._keys = array, device.new_tensor_keys(self.local.included)
        return tensor

    def allocate(self, size: Sequence[int], stride: Sequence[int], dtype: NumpyType, device: Device) -> Tensor:
        if min(size, default=0) < 0 or len(size) != len(stride):
            raise OpRuntimeError(f"a tensor cannot have the size {list(size)} with the strides {list(stride)}")
        storage = Storage.allocate(max(span(size, stride), 0) * dtype.itemsize, device.is_meta)
        tensor = object.__new__(self.Tensor)
        tensor._keys = device.new_tensor_keys(self.local.included)
        return tensor._place(storage, size, stride, 0, dtype)

    def from_numpy(self, array: Array) -> Tensor:
        """A CPU tensor that shares the array's memory."""
        if not isinstance(array, np.ndarray):
            raise OpTypeError(f"from_numpy takes an array, not {type(array).__name__}", hint="tensor() takes any data")
        dtype_of(array.dtype)
        if not can_share(array):
            raise OpValueError("a tensor cannot have this array's negative or uneven strides", hint="pass array.copy()")
        return self.wrap(array.view(np.ndarray), self.cpu)

    def tensor(
        self, data: Any, *, dtype: DType | None = None, device: str | Device | None = None, requires_grad: bool = False
    ) -> Tensor:
        """A new tensor with a copy of the data: a number, nested lists, an array or a tensor."""
        if isinstance(data, Tensor):
            data, device = data._values(), device or data.device
        try:
            wanted = None if dtype is None else self._as_dtype(dtype, True)
        except Mismatch:
            raise OpTypeError(f"dtype must be one of the session's, such as float32, not {dtype!r}") from None
        result = self.wrap(array_from(data, wanted), self.cpu)
        if self.graphs is not None and self.graphs.is_recording:
            with KeyGuard(self.local, exclude=key_bits.FUNCTIONALIZE):
                result = self.aten.lift_fresh_copy.default(result)  # each run of a graph makes the tensor anew
        if self.local.included & key_bits.FUNCTIONALIZE:
            result = self.aten.lift_fresh.default(result)  # that layer must hear of every new tensor
        target = self.device(device)
        return (result if target is self.cpu else result.to(target)).requires_grad_(requires_grad)

    def no_grad(self) -> KeyGuard:
        return KeyGuard(self.local, exclude=key_bits.NEEDS_GRAD)

    def missing_kernel(self, op: Operator, key: str, ambiguous: bool = False) -> NoKernelError:
        error = super().missing_kernel(op, key, ambiguous)
        on_cpu = op.lookup("CPU")[1] is not None
        if key_bits.has_memory(key) and on_cpu:
            name = self.device(key).type
            error.hint = f"{error.hint.replace(f' {key} ', f' {name} ')}, or run it on the CPU: fallback {name} cpu"
        elif op.namespace == "aten" and key in key_bits.BACKENDS and not on_cpu:
            error = NoKernelError(
                f"{op.full_name} has no kernel for {key}: the embedded engine does not implement this op",
                hint=f"{error.hint}, or use PyTorch's own kernels with `opshell --torch`",
            )
        return error

    def _as_device(self, value: Any, strict: bool) -> Device:
        if not isinstance(value, str | Device):
            raise Mismatch
        return self.device(value)

    def _as_dtype(self, value: Any, strict: bool) -> DType:
        if isinstance(value, DType):
            if "dtype" not in vars(value):
                with self.setting_up():  # bfloat16 has a slow import behind it
                    dtype_of(value.dtype)
            return value
        if isinstance(value, np.dtype):  # as kernels on arrays get it, and may hand on
            return dtype_of(value)
        if type(value) is type:
            if value not in dtypes.OF_PYTHON_TYPE:
                raise Mismatch(by_value=True)
            return dtypes.OF_PYTHON_TYPE[value]
        return _numbered(dtypes.BY_NUMBER, value, strict)  # type: ignore[no-any-return]


def runtime_of(op: Operator) -> Runtime:
    return cast(Runtime, op.dispatcher)


def _as_format(value: Any, strict: bool) -> Any:
    if isinstance(value, dtypes.MemoryFormat):
        return value
    return _numbered(dict(enumerate(dtypes.MEMORY_FORMATS)), value, strict)


def _as_layout(value: Any, strict: bool) -> Any:
    return value if isinstance(value, dtypes.Layout) else _numbered({0: dtypes.strided}, value, strict)


def _numbered(members: dict[int, Any], value: Any, strict: bool) -> Any:
    """Schemas give the defaults of enumerations as numbers, and `torch.ops` takes numbers for them."""
    if strict or type(value) is not int:
        raise Mismatch
    if value not in members:
        raise Mismatch(by_value=True)
    return members[value]
