"""What `check` is asked to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from opshell.core.tensor_spec import StoredCall
from opshell.engines.protocol import Backend


class Request(NamedTuple):
    ops: Sequence[str] = ()  # full names; without any, the ops of the samples
    samples: Sequence[StoredCall] = ()  # recorded calls. An op without one gets calls that are made from its schema
    against: Callable[..., Any] | None = None  # the reference, in place of the CPU's kernel
    device: Backend | None = None  # the only one to test
    backend: Backend | None = None  # the session's current one, where composites run too
    quick: bool = False
    opinfo: bool = False
    strict: bool = False
    ignore: Sequence[str] = ()  # CODE or CODE:GLOB
    subject: str = ""  # a name for it all
    callees: Mapping[str, str] = MappingProxyType({})  # by op, a shorter way to call it at the prompt
    imports: Sequence[str] = ()  # the modules that register the ops, for a process that cannot be a fork
    call: StoredCall | None = None  # the one that the user typed or passed, which must work
    has_returned: bool = False  # that call was made on the user's own tensors, and it worked
    crash: str = ""  # how that call ended its process, if it did
