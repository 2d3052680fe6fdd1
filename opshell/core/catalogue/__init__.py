"""The facts about every ATen op: its schema, PyTorch's kernels for it, its tags and its group."""

from __future__ import annotations

import os

from opshell.core.catalogue.facts import Group, OpFacts
from opshell.core.catalogue.table import Catalogue, bundled
from opshell.core.errors import UsageError

__all__ = ["Catalogue", "Group", "OpFacts", "bundled", "from_native_functions", "load_catalogue"]


def load_catalogue(source: str | os.PathLike[str] | None = None) -> Catalogue:
    """`source` is a `native_functions.yaml`, `bundled` or `installed`. With None, the installed one if there is one."""
    if source == "bundled":
        # A copy, so that a session can tell this choice from the embedded engine's default.
        return bundled().labelled(bundled().version, bundled().origin)
    if source is not None and source != "installed":
        return from_native_functions(source)
    from opshell.core.catalogue.installed import installed

    catalogue = installed()
    if catalogue is None and source is not None:
        raise UsageError("no PyTorch is installed", hint="name `bundled`, or a native_functions.yaml")
    return catalogue or bundled()


def from_native_functions(path: str | os.PathLike[str]) -> Catalogue:
    """The catalogue of another PyTorch version, from its `native_functions.yaml`."""
    from opshell.core.catalogue.installed import version_beside
    from opshell.core.catalogue.native_functions import derive_ops

    path = os.fspath(path)
    version = version_beside(path)
    return Catalogue.of("", derive_ops(path)).labelled(version, f"{path} (PyTorch {version})" if version else path)
