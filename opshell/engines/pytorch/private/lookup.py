"""Finding PyTorch, and its private names.

Note [Missing private names]
PyTorch may drop a private name in any release. `need` does not fail then: it returns a `Missing`, which raises an
UnsupportedError where it is first used. So only the feature that uses the name stops working, and it says why.
A feature that has another way tests the name for truth. One that cannot stop half way calls `require` first.
"""

from __future__ import annotations

import functools
import os
from typing import Any, NoReturn

from opshell.core.errors import UnsupportedError, UsageError

try:
    import torch as torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise UsageError("this needs PyTorch, which is not installed: run pip install torch") from None

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
SUPPORTED_VERSIONS = ("2.9", "2.14")  # the first and the last

# Registrations that give this as their file are opshell's plumbing, and appear in no table.
HIDDEN_FILE = "<opshell plumbing>"


class MissingNameError(UnsupportedError):
    exit_code = 2


class Missing:
    """Takes the place of a private name that this PyTorch lacks. It is false, and any other use of it raises."""

    def __init__(self, path: str, feature: str) -> None:
        self._path, self._feature = path, feature

    def __bool__(self) -> bool:
        return False

    def _refuse(self, /, *args: object, **kwargs: object) -> NoReturn:
        raise MissingNameError(
            f"PyTorch {torch.__version__} has no torch.{self._path}, which {self._feature} needs",
            hint=f"opshell is tested with PyTorch {' to '.join(SUPPORTED_VERSIONS)}; the features that "
            "do not need this name still work",
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)  # for `inspect`, `copy` and debuggers, which only ask
        self._refuse()

    __call__ = __iter__ = __getitem__ = __contains__ = __instancecheck__ = __mro_entries__ = _refuse
    __enter__ = __exit__ = _refuse


def need(path: str, feature: str = "this feature") -> Any:
    """The object at `torch.PATH`, or a `Missing`. `feature` names what needs it, for the message."""
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        return Missing(path, feature)


def need_place(path: str, feature: str = "this feature") -> tuple[Any, str]:
    """The owner and the name of an attribute that is to be replaced. The owner is a `Missing` if there is none."""
    owner, _, name = path.rpartition(".")
    found = need(path, feature)
    return found if isinstance(found, Missing) else need(owner) if owner else torch, name


def require(*needed: object) -> None:
    """Raise now if any of these results of `need` is missing."""
    for found in needed:
        if isinstance(found, Missing):
            found()
