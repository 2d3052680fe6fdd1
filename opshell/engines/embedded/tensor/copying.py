"""`copy.deepcopy` and `pickle` of tensors."""

from __future__ import annotations

import itertools
import os
import weakref
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.tensor.dtypes import Array, DType
from opshell.engines.embedded.tensor.storage import Storage

if TYPE_CHECKING:
    from opshell.engines.embedded.tensor.runtime import Runtime
    from opshell.engines.embedded.tensor.tensor import Tensor

Token = tuple[int, int]

_runtimes: weakref.WeakValueDictionary[Token, Runtime] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def remember(runtime: Runtime) -> Token:
    """A name by which a pickled tensor finds its session again."""
    token = (os.getpid(), next(_numbers))
    _runtimes[token] = runtime
    return token


def deep_copy(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    """CPU tensors that are copied together go on sharing their memory."""
    if not tensor.is_leaf:
        raise OpRuntimeError("only a leaf can be deep-copied", hint="clone() keeps the history, and detach() drops it")
    if tensor.is_cpu and tensor._is_plain():
        storage = tensor.untyped_storage()
        if storage not in memo:
            assert storage.buffer is not None
            memo[storage] = Storage(storage.buffer.copy(), storage.nbytes())
        copy = tensor._runtime.wrap(tensor._array, tensor.device)._place(memo[storage], *tensor._placement())
    else:
        copy = tensor.detach().clone()
    if tensor.grad is not None:
        copy.grad = deepcopy(tensor.grad, memo)
    return copy.requires_grad_(tensor.requires_grad)


def pickled(tensor: Tensor) -> tuple[Any, ...]:
    data = tuple(tensor.shape) if tensor.is_meta else tensor._values()
    return unpickled, (tensor._runtime.token, data, tensor.dtype, tensor.device.backend, tensor.requires_grad)


def unpickled(token: Token, data: Array | tuple[int, ...], dtype: DType, backend: str, requires_grad: bool) -> Any:
    """A tensor of the session that pickled it, or if that is gone of the newest. Pickles hold this function's name."""
    runtime = _runtimes.get(token) or next(reversed(list(_runtimes.values())), None)
    if runtime is None:
        raise OpRuntimeError("a tensor needs an embedded session to be loaded into", hint="make an opshell.Session()")
    if isinstance(data, tuple):
        return runtime.aten.empty.memory_format(data, dtype=dtype, device="meta").requires_grad_(requires_grad)
    return runtime.tensor(data, dtype=dtype, device=backend, requires_grad=requires_grad)
