"""The PyTorch of the caller's process, for the length of one call of the API."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from opshell.core.catalogue import load_catalogue
from opshell.core.errors import OpTypeError, UnknownOpError
from opshell.core.op_names import OpName, op_matcher, op_name
from opshell.core.suggest import did_you_mean, nearest_ops

if TYPE_CHECKING:
    from opshell.engines.pytorch.engine import PyTorchEngine


@contextmanager
def process_engine() -> Iterator[PyTorchEngine]:
    """Afterwards PyTorch is as it was."""
    from opshell.engines.pytorch.engine import PyTorchEngine

    with closing(PyTorchEngine(load_catalogue(), for_session=False)) as engine:
        yield engine


def is_glob(text: str) -> bool:
    return not set(text).isdisjoint("*?[")


def ops_meant(engine: PyTorchEngine, op: object) -> list[str]:
    """The full names behind a name, a glob, an overload, a packet or a `custom_op`. There is at least one."""
    if not isinstance(op, str):
        if names := engine.names_behind(op):
            return list(names)
        hint = "give a name, a glob, an overload or a packet of torch.ops, or a custom_op"
        raise OpTypeError(f"{getattr(op, '__name__', type(op).__name__)} is no op of the dispatcher", hint=hint)
    text = op.removeprefix("torch.ops.").replace(".", "::", 1) if op.startswith("torch.ops.") else op
    names = sorted(engine.op_names())
    if is_glob(text):
        found = list(filter(op_matcher(text), names))
    else:
        found = _named(names, op_name(text)) or _named(names, op_name(text.replace(".", "::", 1)))
    if not found:
        hint = did_you_mean(nearest_ops(text, names)) or "import the module that registers it first"
        raise UnknownOpError(f"there is no op {op}", hint=hint)
    return found


def _named(names: list[str], wanted: OpName) -> list[str]:
    """Without a namespace, ATen's op is meant if there is one."""
    overload = "" if wanted.overload == "default" else wanted.overload
    found = [
        name
        for name in map(op_name, names)
        if name.name == wanted.name
        and wanted.namespace in ("", name.namespace)
        and (not wanted.overload or name.overload == overload)
    ]
    return [str(name) for name in [name for name in found if name.namespace == "aten"] or found]
