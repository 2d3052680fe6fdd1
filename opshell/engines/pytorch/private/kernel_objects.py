"""Two facts about the dispatcher that PyTorch has no function for: a kernel's Python callable, and a stale entry.

Note [Reading the dispatcher's memory]
A kernel that was registered before opshell started is held only by C++, and PyTorch's dumps compute a table afresh
instead of showing the one that calls use. So both facts are read from the C++ objects behind two pybind11 handles.
Nothing is written. The offsets inside those objects are not assumed: they are found on an op with known kernels, which
exists for a moment. On a PyTorch newer than those tested, nothing is read, and the answers are "not known".
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from opshell.core.op_names import op_name
from opshell.core.precedence import ALIASES, IMPLICIT
from opshell.engines.pytorch.private.dispatcher import KEYS, computed_kernel, handle_of, open_library
from opshell.engines.pytorch.private.lookup import HIDDEN_FILE, SUPPORTED_VERSIONS, torch

_WORD = ctypes.sizeof(ctypes.c_void_p)
_HOLDER_WORDS = 6  # a Python kernel's C++ object is at least this long
_ENTRY_WORDS = 700  # and an op's table ends within this many
_PROBE = "opshell::layout_probe"


class _Layout(NamedTuple):
    python_class: int  # the vtable of the C++ class that holds a Python kernel
    callable_at: int  # which word of that object points at the callable
    slots: dict[str, int]  # by autograd key, the word of an op's entry at which its kernel starts
    ambiguous: int  # the function that PyTorch puts at AutogradOther to refuse a call


def python_callable(op: str, key: str) -> Callable[..., Any] | None:
    """What was given to `Library.impl` for the kernel that serves a runtime key. None for a C++ kernel."""
    layout = _layout()
    if layout is None:
        return None
    kernel = computed_kernel(op, KEYS[key])
    holder = _word(_object_of(kernel))
    if not holder or _word(holder) != layout.python_class:
        return None
    found: Callable[..., Any] = ctypes.cast(_word(holder, layout.callable_at), ctypes.py_object).value
    return found


def is_stale(op: str, key: str) -> bool:
    """Whether calls at an autograd key take another kernel than the one that PyTorch's own rules give."""
    layout = _layout()
    return layout is not None and key in layout.slots and not takes_kernel_of(op, key, key)


def takes_kernel_of(op: str, stale_key: str, key: str) -> bool:
    """Whether calls at the first key take the kernel that PyTorch's rules give for the second."""
    in_use = _in_use(op, stale_key)
    try:
        kernel = computed_kernel(op, KEYS[key])
    except RuntimeError:
        return not in_use[1]
    return in_use == (_word(_object_of(kernel)), _word(_object_of(kernel), 1))


def is_refused_as_ambiguous(op: str, stale_key: str) -> bool:
    layout = _layout()
    return layout is not None and _in_use(op, stale_key)[1] == layout.ambiguous


def is_empty(op: str, key: str) -> bool:
    """PyTorch does not say what its rules give for an autograd key that has no kernel, so that may be stale too."""
    layout = _layout()
    return layout is not None and key in layout.slots and not _in_use(op, key)[1]


def _in_use(op: str, key: str) -> tuple[int, int]:
    """The functor, and the function that calls it."""
    layout, entry = _layout(), _entry_of(op)
    assert layout is not None
    return _word(entry, layout.slots[key]), _word(entry, layout.slots[key] + 1)


def _word(address: int, index: int = 0) -> int:
    return ctypes.c_size_t.from_address(address + index * _WORD).value


def _object_of(handle: object) -> int:
    """pybind11 keeps the address of the C++ object straight after Python's header."""
    return _word(id(handle) + object.__basicsize__)


def _entry_of(op: str) -> int:
    handle = handle_of(op)
    return _word(_object_of(handle))


def _is_tested() -> bool:
    installed, last = (tuple(map(int, text.split(".")[:2])) for text in (torch.__version__, SUPPORTED_VERSIONS[-1]))
    return installed <= last and sys.implementation.name == "cpython" and bool(computed_kernel)


@functools.cache
def _layout() -> _Layout | None:
    if not _is_tested():
        return None

    def marker() -> None: ...

    keys = [key for key in KEYS if key in ALIASES["Autograd"]]
    library = open_library("FRAGMENT", op_name(_PROBE).namespace, "", HIDDEN_FILE, 0)
    try:
        library.define(f"{_PROBE}() -> ()", "", ())
        for key in ("SparseCPU", IMPLICIT):
            library.impl(_PROBE, KEYS[key], marker, False)
        refusal = computed_kernel(_PROBE, KEYS["AutogradOther"])
        ambiguous = _word(_object_of(refusal), 1)
        for key in keys:
            library.impl(_PROBE, KEYS[key], marker, False)
        kernels = [computed_kernel(_PROBE, KEYS[key]) for key in keys]
        holders = [_word(_object_of(kernel)) for kernel in kernels]
        entry = _entry_of(_PROBE)
        slots = {key: _find(entry, holder, _ENTRY_WORDS) for key, holder in zip(keys, holders, strict=True)}
        return _Layout(_word(holders[0]), _find(holders[0], id(marker), _HOLDER_WORDS), slots, ambiguous)
    except LookupError:
        return None
    finally:
        library.reset()


def _find(address: int, value: int, words: int) -> int:
    for index in range(words):
        if _word(address, index) == value:
            return index
    raise LookupError(value)
