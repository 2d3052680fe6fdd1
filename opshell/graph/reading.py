"""What a captured function may learn about its tensors other than through ops.

While a capture runs, the session's Tensor class has the members named here in front of its own, and they report to
the thread's recording. At other times they are not there, and cost nothing.
"""

from __future__ import annotations

import contextlib
import numbers
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from opshell.graph.watching import Watch
from opshell.tensor.devices import Device
from opshell.tensor.dtypes import Array, MemoryFormat, contiguous_format
from opshell.tensor.runtime import Runtime
from opshell.tensor.tensor import Tensor

if TYPE_CHECKING:
    from opshell.graph.program import Value
    from opshell.graph.recording import Recording

READS_A_VALUE = "reads a tensor's value"
VALUE_HINT = "a graph cannot depend on values: keep them in tensors, and choose with where()"

SIZE_QUESTIONS = ("shape", "nbytes", "size", "numel", "nelement", "stride")
_QUESTIONS = (
    *SIZE_QUESTIONS,
    *("ndim", "dim", "storage_offset", "is_contiguous", "dtype", "itemsize", "element_size", "is_floating_point"),
    *("is_complex", "device", "is_cpu", "is_cuda", "is_meta", "is_inference", "requires_grad", "untyped_storage"),
    "ndimension",
)
_AUTOGRAD_HINT = "do that outside the function: a graph passes gradients on as its ops do"
_REFUSED = {
    "_values": (READS_A_VALUE, VALUE_HINT),
    "numpy": (READS_A_VALUE, VALUE_HINT),
    "data_ptr": ("takes a tensor's address", "make an op of the code that needs it"),
    "_view": ("makes a tensor without an op", ""),
    "_alias": ("makes a tensor without an op", ""),
    "__init__": ("makes a tensor without an op", "tensor() and empty() are captured"),
    "_place": ("gives a tensor other memory", "copy_() writes in place"),
    "backward": ("calls aten::backward, which graphs have no entry for", _AUTOGRAD_HINT),
    "register_hook": ("adds a gradient hook", _AUTOGRAD_HINT),
}

Reader = Callable[..., Any]  # (recording, tensor, *arguments)


class Readers:
    def __init__(self, runtime: Runtime, watch: Watch) -> None:
        self._runtime, self._type = runtime, runtime.Tensor
        self._thread = watch.thread
        self._lock = threading.Lock()
        self._captures = 0
        readers: dict[str, Reader] = {
            **{name: _asking(name) for name in _QUESTIONS},
            **{name: _refusing(*why) for name, why in _REFUSED.items()},
            "data": lambda recording, tensor: tensor.detach(),
            "contiguous": _contiguous,
            "requires_grad_": _set_requires_grad,
        }
        self._members = {name: self._member(name, reader) for name, reader in readers.items()}

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            self._captures += 1
            self._runtime.wrap = self._wrap  # type: ignore[method-assign]
            for name, member in self._members.items():
                setattr(self._type, name, member)
        try:
            yield
        finally:
            with self._lock:
                self._captures -= 1
                if not self._captures:
                    del self._runtime.wrap
                    for name in self._members:
                        delattr(self._type, name)

    def _wrap(self, array: Array, device: Device) -> Tensor:
        recording = self._thread.recording
        return Runtime.wrap(self._runtime, array, device) if recording is None else recording.wrap(array, device)

    def _member(self, name: str, reader: Reader) -> Any:
        thread, session_type, original = self._thread, self._type, getattr(Tensor, name)

        def member(tensor: Tensor, /, *args: Any, **named: Any) -> Any:
            if thread.recording is not None:
                return reader(thread.recording, tensor, *args, *named.values())
            found = getattr(super(session_type, tensor), name)
            return found if isinstance(original, property) else found(*args, **named)

        return property(member, original.fset) if isinstance(original, property) else member


def _asking(name: str) -> Reader:
    is_property = isinstance(getattr(Tensor, name), property)
    return lambda recording, tensor, *args: recording.answer(tensor, name, None if is_property else args)


def _refusing(deed: str, hint: str) -> Reader:
    return lambda recording, *values: recording.refuse(deed, hint)


def _contiguous(recording: Recording, tensor: Tensor, memory_format: MemoryFormat = contiguous_format) -> Any:
    """The method looks at the strides before it calls the op. The op alone is right for any."""
    return tensor._runtime.aten.contiguous.default(tensor, memory_format=memory_format)


def _set_requires_grad(recording: Recording, tensor: Tensor, wanted: bool = True) -> Tensor:
    if bool(wanted) != recording.requires_grad(tensor):
        recording.refuse("changes whether a tensor requires gradients", _AUTOGRAD_HINT)
    return tensor


def ask(tensor: Tensor, question: str, arguments: tuple[Any, ...] | None) -> Any:
    found = getattr(tensor, question)
    return found if arguments is None else found(*arguments)


class Unknown:
    """An op's result that is no tensor. The function may return it or ignore it, but it differs from run to run."""

    def __init__(self, recording: Recording, op: str, value: Value, real: Any) -> None:
        self.recording, self.op, self.value, self.real = recording, op, value, real

    def _refuse(self, *others: Any, **named: Any) -> NoReturn:
        hint = "a graph can only return it; have the op return a tensor to compute with"
        self.recording.refuse(f"uses the {self.value.type} value that {self.op} returned", hint)


_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "or", "xor")
_USES = "bool int float complex index round neg abs str repr format hash len iter getitem array eq ne lt le gt ge"
for _name in (*_USES.split(), *_OPERATORS, *(f"r{name}" for name in _OPERATORS)):
    setattr(Unknown, f"__{_name}__", Unknown._refuse)
numbers.Integral.register(Unknown)  # so that an op tries to convert it, and the refusal says why it cannot
