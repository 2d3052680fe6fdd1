"""Finding the op, key or backend that a word in a command names."""

from __future__ import annotations

import keyword
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from opshell.core import keys
from opshell.core.errors import CommandError, UnknownOpError
from opshell.core.op_names import OpName, op_name
from opshell.core.records import Registration
from opshell.core.suggest import did_you_mean, nearest, nearest_ops
from opshell.core.wording import bare_name, short_name
from opshell.shell.workspace.code_reading import look_up

if TYPE_CHECKING:
    from opshell.engines.protocol import Backend, Engine
    from opshell.shell.workspace.state import Workspace


def find_op(workspace: Workspace, text: str) -> str:
    """The one op that the text names. A name with a single overload needs no more."""
    for name, overload in _readings(workspace, text):
        overloads = workspace.engine.overloads(name)
        exact = _full_name(name, overload)
        if exact in overloads:
            return exact
        if len(overloads) == 1 and not overload:
            return overloads[0]
        if overloads and not overload:
            hint = "name one: " + ", ".join(short_name(op) for op in overloads)
            raise UnknownOpError(f"{name} has {len(overloads)} overloads", hint=hint)
    raise _unknown_op(workspace, text)


def find_overloads(workspace: Workspace, text: str) -> Sequence[str]:
    """The op that the text names, or all of its overloads if it names none."""
    for name, overload in _readings(workspace, text):
        overloads = workspace.engine.overloads(name)
        if overloads and not overload:
            return overloads
        if _full_name(name, overload) in overloads:
            return [_full_name(name, overload)]
    raise _unknown_op(workspace, text)


def is_op_handle(value: object) -> bool:
    """Whether it is an overload or a packet. Those of both engines print as `ns.name.overload` or `ns.name`."""
    return hasattr(type(value), "overloads") or hasattr(type(value), "overloadpacket")


def op_behind(value: object) -> OpName | None:
    """The name of an overload, of a packet, or of what `custom_op` returned. The overload may be `default`."""
    value = getattr(value, "_opoverload", value) if hasattr(type(value), "register_kernel") else value
    return op_name(str(value).replace(".", "::", 1)) if is_op_handle(value) else None


def without_ops_path(text: str) -> str:
    """`ns::name` for `torch.ops.ns.name` and `aten.name`. Other text only loses a leading `torch.`."""
    path = text.removeprefix("torch.")
    return path.removeprefix("ops.").replace(".", "::", 1) if path.startswith(("ops.", "aten.")) else path


def is_defined(workspace: Workspace, op: str) -> bool:
    return op in workspace.engine.overloads(op_name(op).packet)


def is_own_op(workspace: Workspace, op: str) -> bool:
    return op in workspace.engine.own_ops_named(bare_name(op))


def has_bare_name(workspace: Workspace, op: str) -> bool:
    """Whether the name that `define` bound still calls the op."""
    qualified, name = op_name(op).packet, op_name(op).name
    owner, bound = workspace.bound_names.get(name, ("", None))
    return owner == qualified and workspace.namespace.get(name) is bound


def newest_kernel(workspace: Workspace, op: str | None, key: str) -> Registration | None:
    """The kernel on top at exactly this key, if the op exists and has one."""
    if op is None or not is_defined(workspace, op):
        return None
    code = workspace.engine.kernel_code(op, key)
    if code is not None and code.function is not None:  # without listing every kernel that it shadows
        return Registration(op, key, code.record)
    return next((found for found in workspace.engine.describe(op).registrations if found.key == key), None)


def _full_name(name: str, overload: str) -> str:
    return name if overload in ("", "default") else f"{name}.{overload}"


def _readings(workspace: Workspace, text: str) -> Iterator[tuple[str, str]]:
    """Each `ns::name` and overload that the text could mean, the likeliest first."""
    path = text.removeprefix("torch.").removeprefix("ops.") if text.startswith(("torch.ops.", "ops.")) else text
    name, _, overload = path.partition(".")
    if "::" in name:
        yield name, overload
        return
    if path == text:
        if name in workspace.bound_names:
            yield workspace.bound_names[name][0], overload
        yield f"user::{name}", overload
        for op in reversed(workspace.engine.own_ops_named(name)):
            yield op_name(op).packet, overload
        yield f"aten::{name}", overload
    if overload:
        inner_name, _, inner_overload = overload.partition(".")
        yield f"{name}::{inner_name}", inner_overload
    yield from _python_readings(workspace, text)
    if path == text:
        yield from ((packet, overload) for packet in _only_extension_op(workspace.engine, name))


def _only_extension_op(engine: Engine, name: str) -> set[str]:
    """The `ns::name` of a compiled library's or an installed package's op of this name, unless there are several."""
    named = (op for op in engine.op_names() if f"::{name}" in op and bare_name(op) == name)
    packets = {op_name(op).packet for op in named if engine.describe(op).source.origin == "extension"}
    return packets if len(packets) == 1 else set()


def _python_readings(workspace: Workspace, text: str) -> Iterator[tuple[str, str]]:
    """The op behind a Python name: a handle, a `custom_op`, or one of PyTorch's functions of the op's own name."""
    first, *attributes = text.split(".")
    owner = workspace.namespace.get(first)
    if found := op_behind(look_up(text, workspace.namespace)):
        yield found.packet, found.overload
    if isinstance(owner, ModuleType):  # as after `import torch.nn.functional as F`
        first = owner.__name__
    elif len(attributes) == 1 and isinstance(owner, workspace.names.Tensor):
        first = "Tensor"
    *path, name = ".".join([first, *attributes]).split(".")
    if path and path[0] in ("torch", "F", "Tensor") and "ops" not in path:
        yield f"aten::{path[-1]}_{name}", ""  # torch.linalg.norm is aten::linalg_norm
        yield f"aten::{name}", ""


def _unknown_op(workspace: Workspace, text: str) -> UnknownOpError:
    path = without_ops_path(text)
    if text.startswith(("torch.", "F.")) and "::" not in path:
        hint = f"it may call several ops, which `trace --depth 1 {text}(…)` shows"
        return UnknownOpError(f"there is no op named like {text}", hint=hint)
    engine = workspace.engine
    matches = nearest_ops(path, engine.own_ops()) or nearest_ops(path, engine.op_names())
    hint = did_you_mean(matches) or "`find PATTERN` lists ops, and `define SCHEMA` makes one"
    return UnknownOpError(f"there is no op {text}", hint=hint)


def find_key(engine: Engine, text: str) -> str:
    """A key in any letter case, a device's name, or `Autograd` and a device's name."""
    if (key := keys.find_key(text)) is not None:
        return key
    if backend := engine.find_backend(text):
        return backend.key
    if text.lower().startswith("autograd") and (backend := engine.find_backend(text[len("autograd") :])):
        return backend.autograd_key
    devices = [backend.name for key in keys.BACKENDS if (backend := engine.find_backend(key))]
    hint = did_you_mean(nearest(text, [*devices, *keys.RUNTIME_KEYS, *keys.ALIAS_KEYS]))
    if text in keys.PER_BACKEND:
        hint = f"{text} has a key for each backend, such as {keys.PER_BACKEND[text]}CPU"
    elif text.endswith(":"):
        hint = "a block goes on indented lines below the colon"
    elif not text.isidentifier() or keyword.iskeyword(text) or text == "fallthrough":
        hint = "a key such as CPU or Autograd belongs here; `keys` lists them"
    raise CommandError(
        f"{text} is no dispatch key or device",
        hint=hint or f"`keys` lists the keys, and `backend {text}` makes a device",
    )


def find_backend(engine: Engine, text: str) -> Backend:
    backend = engine.find_backend(text)
    if backend is None:
        hint = did_you_mean(nearest(text, keys.BACKENDS)) or f"`backend {text}` makes one"
        raise CommandError(f"there is no backend {text}", hint=hint)
    return backend
