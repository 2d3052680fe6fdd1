"""All that differs between the PyTorch versions that opshell supports.

Where PyTorch can be asked, it is asked; the version number decides only what cannot be. A private name that some
versions lack needs no entry here: see Note [Missing private names].
"""

from __future__ import annotations

from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch

VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


def key_bits(*names: str) -> int:
    """The bits of these keys in a real key set's `raw_repr()`. A key that this PyTorch lacks has none.

    The positions move between versions, so those of `core.keys` are only for the embedded engine's key sets.
    """
    bits = 0
    for name in names:
        if name in private.KEYS:
            bits |= private.DispatchKeySet(private.KEYS[name]).raw_repr()
    return bits


# Masks for `raw_repr()`. They hold no backend's bit, so they match the keys of every backend.
AUTOGRAD = key_bits("AutogradOther", "AutogradCPU", "AutogradNestedTensor") & ~key_bits("CPU")
AUTOCAST = key_bits(*(name for name in private.KEYS if name.startswith("Autocast")))
