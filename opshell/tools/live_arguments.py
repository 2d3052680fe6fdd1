"""The arguments of a call that is about to run, for people to read and to call with."""

from __future__ import annotations

import reprlib
from typing import Any

from opshell.core.summaries import tensor_summary
from opshell.engines.protocol import Engine

_MOST_ITEMS = 6


def summaries(engine: Engine, op: str, arguments: dict[str, Any]) -> tuple[str, ...]:
    """As a trace writes them: `f32[2,3]`, `alpha=2`."""
    keywords = {argument.name for argument in engine.schema(op).arguments if argument.kwarg_only}
    return tuple(f"{name}=" * (name in keywords) + summary(engine, value) for name, value in arguments.items())


def summary(engine: Engine, value: Any) -> str:
    if isinstance(value, list | tuple):
        rest = [f"… {len(value)} in all"] * (len(value) > _MOST_ITEMS)
        return f"[{', '.join([*(summary(engine, item) for item in value[:_MOST_ITEMS]), *rest])}]"
    if engine.keys_of(value) is None:
        return reprlib.repr(value).removeprefix("torch.")
    shape = ("…",) if getattr(value, "is_nested", False) else value.shape
    return tensor_summary(str(value.dtype).removeprefix("torch."), shape, value.device.type)
