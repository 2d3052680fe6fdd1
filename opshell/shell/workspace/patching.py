"""Wrapping a method for as long as a statement runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def calling_first(owner: type, method: str, listener: Callable[..., None]) -> Iterator[None]:
    """Give each call's arguments to the listener before the method gets them."""
    own, original = vars(owner).get(method), getattr(owner, method)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        listener(*args, **kwargs)
        return original(*args, **kwargs)

    vars(wrapper)["__wrapped__"] = original
    setattr(owner, method, wrapper)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, method)
        else:
            setattr(owner, method, own)
