"""Trace, check and verify PyTorch operators and backends. `Session` holds a live dispatcher, as the prompt does.

PYTEST_DONT_REWRITE: without this word, `opshell check -m pytest` would warn that its plugin was imported too early.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from opshell.core.errors import OpshellError
from opshell.core.version import VERSION

if TYPE_CHECKING:
    from opshell.api.checking import CheckError, check
    from opshell.api.lookups import table, why
    from opshell.api.recording import load_samples, record
    from opshell.api.tracing import load_trace, trace
    from opshell.api.verifying import verify
    from opshell.shell.session import Session

__all__ = [
    "CheckError",
    "OpshellError",
    "Session",
    "check",
    "load_samples",
    "load_trace",
    "record",
    "table",
    "trace",
    "verify",
    "why",
]
__version__ = VERSION


# `opshell lint` imports this package too, and must not pay for numpy, so each name is imported at its first use.
_HOMES = {
    "Session": "opshell.shell.session",
    "table": "opshell.api.lookups",
    "why": "opshell.api.lookups",
    "trace": "opshell.api.tracing",
    "load_trace": "opshell.api.tracing",
    "check": "opshell.api.checking",
    "CheckError": "opshell.api.checking",
    "verify": "opshell.api.verifying",
    "record": "opshell.api.recording",
    "load_samples": "opshell.api.recording",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'opshell' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext opshell` calls."""
    from opshell.integrations.ipython import load

    load(shell)


def unload_ipython_extension(shell: object) -> None:
    from opshell.integrations.ipython import unload

    unload(shell)
