"""All that differs between the PyTorch versions that opshell supports.

Where PyTorch can be asked, it is asked; the version number decides only what cannot be. A private name that some
versions lack needs no entry here: see Note [Missing private names].
"""

from __future__ import annotations

from opshell.core import keys, precedence
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch

VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
# Whether the guards of `torch.compile` may tell a call with the key PythonDispatcher from one without.
GUARDS_HOLD_EVERY_KEY = VERSION < (2, 13)


def key_bits(*names: str) -> int:
    """The bits of these keys in a real key set's `raw_repr()`. A key that this PyTorch lacks has none.

    The positions move between versions, so those of `core.keys` are only for the embedded engine's key sets.
    """
    return int(private.key_set(*private.KEYS.keys() & names).raw_repr())


# A mask for `raw_repr()`. It holds no backend's bit, so it matches the keys of every backend.
AUTOGRAD = key_bits("AutogradOther", "AutogradCPU", "AutogradNestedTensor") & ~key_bits("CPU")


def _runtime_keys() -> tuple[str, ...]:
    """Highest priority first. Older versions have the key Named."""
    markers = (name for name in private.KEYS if name != "Undefined" and name.endswith(("Undefined", "Unknown")))
    names = private.KEYS.keys() - {*markers, *keys.ALIAS_KEYS, *keys.PER_BACKEND, "Undefined"}
    return (*sorted(names, key=key_bits, reverse=True), "Undefined")


def _aliases() -> dict[str, frozenset[str]]:
    """In older versions, an implicit composite also serves Functionalize."""
    functionalize, implicit = private.KEYS["Functionalize"], private.KEYS[precedence.IMPLICIT]
    is_in_alias = private.need("_C._dispatch_is_included_in_alias")
    if not (is_in_alias and is_in_alias(functionalize, implicit)):
        return precedence.ALIASES
    return precedence.ALIASES | {precedence.IMPLICIT: precedence.ALIASES[precedence.IMPLICIT] | {"Functionalize"}}


KEYS = precedence.Keys(_runtime_keys(), _aliases())  # for `build_table` and `candidates`
