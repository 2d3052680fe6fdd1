"""The catalogue of the installed PyTorch, from the `native_functions.yaml` in its wheel. PyTorch is not imported.

Deriving a catalogue takes about a second, so the result is kept in the user's cache folder.
"""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from functools import cache
from importlib.util import find_spec

from opshell.core.catalogue.table import Catalogue, bundled
from opshell.core.errors import OpshellError
from opshell.core.files import cache_folder, write_atomically
from opshell.core.version import VERSION

_CACHE_FORMAT = 1
_IN_TORCHGEN = os.path.join("packaged", "ATen", "native", "native_functions.yaml")
# Where the version stands, from the folder of a native_functions.yaml: in a wheel, and in a source tree.
_VERSION_FILES = ("../../../../torch/version.py", "../../../../version.txt")
_VERSION = re.compile(r"""^(?:__version__ = ['"])?(\d+\.\d+[\w.]*)""", re.MULTILINE)


def installed_path() -> str | None:
    spec = find_spec("torchgen")
    paths = (os.path.join(folder, _IN_TORCHGEN) for folder in (spec and spec.submodule_search_locations) or ())
    return next(filter(os.path.isfile, paths), None)


def version_beside(path: str) -> str:
    """The version of the PyTorch that a `native_functions.yaml` is part of. Empty for a file that stands alone."""
    for name in _VERSION_FILES:
        with contextlib.suppress(OSError), open(os.path.join(os.path.dirname(path), name), errors="replace") as file:
            if match := _VERSION.search(file.read()):
                return match[1]
    return ""


def checksum(path: str) -> str:
    with open(path, "rb") as file:
        return f"{zlib.crc32(file.read()):08x}"


@cache
def installed() -> Catalogue | None:
    """None if no PyTorch is installed."""
    path = installed_path()
    if path is None:
        return None
    source = checksum(path)
    catalogue = bundled() if source == bundled().checksum else _cached(path, source)
    version = version_beside(path)
    return catalogue.labelled(version, f"the installed PyTorch {version}".rstrip())


def _cached(path: str, source: str) -> Catalogue:
    folder = cache_folder()
    cache_path = os.path.join(folder, f"aten-{source}-{bundled().checksum}-{VERSION}-{_CACHE_FORMAT}.tsv")
    with contextlib.suppress(OSError, UnicodeError), open(cache_path, encoding="utf-8") as file:
        heading, _, body = file.read().partition("\n")
        if heading == f"# {_heading(body)}":
            return Catalogue.from_lines(iter([heading, *body.splitlines(keepends=True)]))
    catalogue = _derived(path)
    with contextlib.suppress(OSError, OpshellError):  # without a cache it is only slower
        os.makedirs(folder, exist_ok=True)
        write_atomically(cache_path, catalogue.to_text(_heading(catalogue.to_text("").partition("\n")[2])))
    return catalogue


def _heading(body: str) -> str:
    """The checksum makes a damaged cache count as none."""
    return f"A cache of opshell's, which may be deleted. Checksum {zlib.crc32(body.encode()):08x}."


def _derived(path: str) -> Catalogue:
    from opshell.core.catalogue.native_functions import derive_ops

    ops = {op.name: op for op in derive_ops(path)}
    # The file is silent on the few ops that PyTorch's C++ defines by hand, and they seldom change.
    by_hand = (bundled()[name] for name in bundled() if name not in ops and not bundled()[name].native)
    return Catalogue.of("", [*ops.values(), *by_hand])
