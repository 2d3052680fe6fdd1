"""What a captured function may learn about its tensors other than through ops.

While a capture runs, the session's Tensor class has the members named here in front of its own, and they report to
the thread's recording. At other times they are not there, and cost nothing.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from opshell.engines.embedded.graph.naming import is_users
from opshell.engines.embedded.graph.watching import Watch
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.dtypes import Array, MemoryFormat, contiguous_format
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor

if TYPE_CHECKING:
    from opshell.engines.embedded.graph.recording import Recording

READS_A_VALUE = "reads a tensor's value"
VALUE_HINT = "a graph cannot depend on values: keep them in tensors, and choose with where()"

SIZE_QUESTIONS = ("shape", "nbytes", "size", "numel", "nelement", "stride")
_QUESTIONS = (
    *SIZE_QUESTIONS,
    *("ndim", "dim", "ndimension", "storage_offset", "is_contiguous", "dtype", "itemsize", "element_size"),
    *("is_floating_point", "is_complex", "device", "is_cpu", "is_cuda", "is_meta", "is_inference", "requires_grad"),
)
_OP_HINT = "make an op of the code that needs it"
AUTOGRAD_HINT = "do that outside the function: a graph passes gradients on as its ops do"
_REFUSED = {
    **dict.fromkeys(("_values", "numpy"), (READS_A_VALUE, VALUE_HINT)),
    **dict.fromkeys(("_view", "_alias"), ("makes a tensor without an op", "")),
    **dict.fromkeys(("register_hook", "register_post_accumulate_grad_hook"), ("adds a gradient hook", AUTOGRAD_HINT)),
    "data_ptr": ("takes a tensor's address", _OP_HINT),
    "is_set_to": ("asks where a tensor's memory is", _OP_HINT),
    "__init__": ("makes a tensor without an op", "tensor() and empty() are captured"),
    "__deepcopy__": ("copies a tensor without an op", "clone() is captured"),
    "_place": ("gives a tensor other memory", "copy_() writes in place"),
    "backward": ("calls aten::backward, which graphs have no entry for", AUTOGRAD_HINT),
    "retain_grad": ("asks autograd to keep a gradient", AUTOGRAD_HINT),
    "detach_": ("detaches a tensor in place", "detach() is captured"),
    "grad": ("uses a tensor's grad", "pass the gradient to the function as an argument"),
}
# No guard could cover these. The Functionalize layer, which runs as part of the function, may use them all the same.
_REFUSED_TO_USERS = {
    **dict.fromkeys(("untyped_storage", "_base", "_is_view"), ("asks where a tensor's memory is", _OP_HINT)),
    **dict.fromkeys(
        ("grad_fn", "output_nr", "is_leaf", "retains_grad", "_version"), ("reads a tensor's history", AUTOGRAD_HINT)
    ),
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
        for name, why in _REFUSED_TO_USERS.items():
            self._members[name] = self._member(name, _refusing(*why), for_users_only=True)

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

    def _member(self, name: str, reader: Reader, for_users_only: bool = False) -> Any:
        """A wrapper of a method, a property or a plain attribute. It is the original where nothing is recorded."""
        thread, original = self._thread, getattr(Tensor, name)

        def member(tensor: Tensor, /, *args: Any, **named: Any) -> Any:
            if thread.recording is not None and (not for_users_only or is_users(sys._getframe(1))):
                return reader(thread.recording, tensor, *args, *named.values())
            if callable(original):
                return original(tensor, *args, **named)
            return original.__get__(tensor) if isinstance(original, property) else vars(tensor).get(name, original)

        def assign(tensor: Tensor, value: Any) -> None:
            if thread.recording is not None and name in _REFUSED:
                reader(thread.recording, tensor)
            elif isinstance(original, property):
                original.__set__(tensor, value)
            else:
                vars(tensor)[name] = value

        return member if callable(original) else property(member, assign, getattr(original, "fdel", None))


def _asking(name: str) -> Reader:
    is_property = isinstance(getattr(Tensor, name), property)
    return lambda recording, tensor, *args: recording.answer(tensor, name, None if is_property else args)


def _refusing(deed: str, hint: str) -> Reader:
    return lambda recording, *values: recording.refuse(deed, hint)


def _contiguous(recording: Recording, tensor: Tensor, memory_format: MemoryFormat = contiguous_format) -> Any:
    """The method looks at the strides before it calls the op. The op alone is right for any."""
    return tensor._runtime.aten.contiguous.default(tensor, memory_format=memory_format)


def _set_requires_grad(recording: Recording, tensor: Tensor, wanted: bool = True) -> Tensor:
    recording.confirm_requires_grad(tensor, bool(wanted))
    return tensor


def ask(tensor: Tensor, question: str, arguments: tuple[Any, ...] | None) -> Any:
    found = getattr(tensor, question)
    return found if arguments is None else found(*arguments)
