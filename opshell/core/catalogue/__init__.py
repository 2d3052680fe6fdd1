"""The facts about every ATen op: its schema, PyTorch's kernels for it, its tags and its group."""

from __future__ import annotations

import os

from opshell.core.catalogue.facts import Group, OpFacts
from opshell.core.catalogue.table import Catalogue, bundled

__all__ = ["Catalogue", "Group", "OpFacts", "bundled", "from_native_functions", "load_catalogue"]


def load_catalogue(native_functions: str | os.PathLike[str] | None) -> Catalogue:
    return bundled() if native_functions is None else from_native_functions(native_functions)


def from_native_functions(path: str | os.PathLike[str]) -> Catalogue:
    """The catalogue of another PyTorch version, from its `native_functions.yaml`."""
    from opshell.core.catalogue.native_functions import derive_catalogue

    return derive_catalogue(os.fspath(path))
