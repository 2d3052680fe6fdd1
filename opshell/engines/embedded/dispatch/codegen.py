"""Generates a function for one schema, so that its calls need no loop over their arguments."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

# Inside the package, so that these frames are hidden from users' tracebacks like all others of opshell's.
_FILE = os.path.join(os.path.dirname(__file__), "<generated>")


def generate(lines: list[str], names: dict[str, Any], defaults: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """The function that the lines define, with `names` as its globals. No text of a user's may be in the lines."""
    names.update(__name__=__name__, __builtins__=__builtins__)
    # A copy of the code, because the interpreter's caches of global names live in it.
    return FunctionType(_compile("\n".join(lines)).replace(), names, argdefs=defaults)


def parameters(count: int) -> list[str]:
    return [f"a{index}" for index in range(count)]


def as_tuple(items: list[str]) -> str:
    return f"({''.join(item + ', ' for item in items)})"


@lru_cache(maxsize=4096)
def _compile(source: str) -> CodeType:
    return next(constant for constant in compile(source, _FILE, "exec").co_consts if isinstance(constant, CodeType))
