"""Wrapping a method or a module's function for as long as a statement runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def calling_first(owner: object, name: str, listener: Callable[..., Callable[[], object] | None]) -> Iterator[None]:
    """Give each call's arguments to the listener first. A function that it returns is called if the call raises."""
    own, original = vars(owner).get(name), getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        on_failure = listener(*args, **kwargs)
        try:
            return original(*args, **kwargs)
        except BaseException:
            if on_failure is not None:
                on_failure()
            raise

    vars(wrapper)["__wrapped__"] = original
    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)
