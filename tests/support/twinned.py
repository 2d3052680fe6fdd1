"""Running one piece of Python on the embedded engine and on plain PyTorch, to compare what they do."""

import itertools
import textwrap
import warnings

import numpy as np

from opshell import OpshellError
from opshell.core.catalogue import bundled
from opshell.engines.embedded.engine import EmbeddedEngine

_ERRORS = (NotImplementedError, IndexError, RuntimeError, TypeError, ValueError, AttributeError)
_namespaces = itertools.count()


def embedded_names():
    return EmbeddedEngine(bundled()).names()


def torch_names(torch):
    everywhere = {**vars(torch.library), **vars(torch)}
    return {name: everywhere[name] for name in embedded_names() if name in everywhere} | {
        "np": np,
        "aten": torch.ops.aten,
        "bool_": torch.bool,
        "functionalize": torch.func.functionalize,
        "DispatchKey": torch._C.DispatchKey,
        "DispatchKeySet": torch._C.DispatchKeySet,
        "dispatch_keys": torch._C._dispatch_keys,
        "keys_below": torch._C._dispatch_keyset_full_after,
    }


def plain(value):
    """A value in a form that does not tell which engine made it."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if not hasattr(value, "requires_grad"):
        return value
    data = None if value.is_meta else np.round(np.array(value.tolist(), dtype=float), 4).tolist()
    strides = [step for step, length in zip(value.stride(), value.shape, strict=True) if length > 1 and value.numel()]
    return str(value.dtype).removeprefix("torch."), list(value.shape), strides, repr(data), value.requires_grad


def outcome(names, program, namespace=""):
    """The value of the program's last line, or the built-in type of its error. NS is a fresh namespace."""
    *statements, last = textwrap.dedent(program).strip().replace("NS", namespace).split("\n")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec("\n".join(statements), names)
        try:
            return plain(eval(last, names))
        except _ERRORS as error:
            names["error"] = error
            return next(kind for kind in _ERRORS if isinstance(error, kind))


def assert_same_as_torch(torch, program, raises=None):
    namespace, ours = f"twinned{next(_namespaces)}", embedded_names()
    theirs = torch_names(torch)
    found, expected = outcome(ours, program, namespace), outcome(theirs, program, namespace)
    assert found == expected, ours.get("error")
    assert raises in (None, expected), f"PyTorch gives {expected}"
    # Two refusals are alike only if PyTorch's is of the call, and not of a misspelled name in the test.
    assert not isinstance(theirs.get("error"), AttributeError) or raises is AttributeError, theirs["error"]
    assert isinstance(ours.get("error", OpshellError("")), OpshellError)
