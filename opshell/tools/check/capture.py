"""The sample in a call that the user typed. The call runs in a child process, so it changes nothing and may crash."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from opshell.core import trees
from opshell.core.errors import CommandError
from opshell.core.keys import has_memory
from opshell.core.schema import returns_view
from opshell.core.tensor_spec import StoredCall
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Engine
from opshell.engines.stored_calls import take_call
from opshell.tools.check.isolation import CAN_FORK, Child, Watch
from opshell.tools.check.running import keeping_random_state, settle
from opshell.tools.check.subject import is_own

_CALL_SECONDS = 20
_SENT_AT_ONCE = 1 << 20  # elements; a larger call goes to the parent only if it turns out to crash


class Captured(NamedTuple):
    call: StoredCall
    kernels: tuple[str, ...] = ()  # the ops whose kernels under test the code ran outside that call
    error: Exception | None = None  # what the call raised
    crash: str = ""


def capture(engine: Engine, code: Callable[[], Any]) -> Captured:
    """The last call of a custom op that the code makes, or failing that, its last call."""
    for most_sent in (_SENT_AT_ONCE, sys.maxsize) if CAN_FORK else ():
        running = None
        with contextlib.closing(Child(engine, _capture_in_child, code, most_sent, room=1 << 44)) as child:
            while (message := child.receive())[0] == "state":
                running = message[1]
        kind, content = message
        if kind == "done" and content is not None:
            captured, printed = content
            sys.stdout.write(printed)
            return captured  # type: ignore[no-any-return]
        if kind == "done":
            break  # the code raises, and does so here again with its traceback
        if running is not None:
            return Captured(running, crash=str(content[1]))
        if most_sent == sys.maxsize:
            raise CommandError(f"this code {content[1]}, outside any op")
    return _Watcher(engine, Watch(engine), 0).capture(code)


def _capture_in_child(watch: Watch, code: Callable[[], Any], most_sent: int) -> tuple[Captured, str] | None:
    with contextlib.suppress(Exception, SystemExit), contextlib.redirect_stdout(io.StringIO()) as printed:
        captured = _Watcher(watch.engine, watch, most_sent).capture(code)
        return None if captured.error else (captured, printed.getvalue())
    return None


class _Watcher:
    def __init__(self, engine: Engine, watch: Watch, most_sent: int) -> None:
        self.engine, self.access, self._watch, self._most_sent = engine, engine.tensor_access(), watch, most_sent
        self._restoring = contextlib.ExitStack()
        self._chosen: Captured | None = None
        self._preserved: dict[int, Any] = {}
        self._kernels: list[set[str]] = []  # for each outermost call
        self._inside: set[str] = set()  # those of the chosen one

    def capture(self, code: Callable[[], Any]) -> Captured:
        with keeping_random_state(self.access), self._restoring, self.access.grad_mode("no_grad"):
            try:
                with self.engine.intercept(self._handle, every_hop=True, locate=False):
                    code()
            except Exception as error:
                if self._chosen is None or self._chosen.error is not error:
                    raise
        if self._chosen is None:
            raise CommandError(
                "this calls no op", hint="give it a call or an op, as in `check ones(2) + 1` or `check relu`"
            )
        return self._chosen._replace(kernels=tuple(sorted(set().union(*self._kernels) - self._inside)))

    def _handle(self, hop: InterceptedCall) -> Any:
        site = hop.site
        if not hop.depth:
            self._kernels.append(set())
        if is_own(site.source) and has_memory(site.key) and site.served_from != "fallback" and self._computes(site.op):
            self._kernels[-1].add(site.op)
        if hop.depth:
            return hop.run()
        self._preserve(hop.arguments)
        catalogue, schema = self.engine.catalogue, self.engine.schema(site.op)
        defaults = {each.name for each in schema.arguments if each.default_text == "None"}
        given = {name: value for name, value in hop.arguments.items() if value is not None or name not in defaults}
        is_chosen = self._chosen is None or site.op not in catalogue or self._chosen.call.op in catalogue
        call = take_call(self.access, site.op, given) if is_chosen or self._most_sent == sys.maxsize else None
        if call is not None and is_chosen:
            self._chosen, self._inside = Captured(call), self._kernels[-1]
        size = sum(tensor.size for tensor in call.tensors) if call else 0
        self._watch.save(call if size <= self._most_sent else None)
        try:
            with self._watch.guard(1, _CALL_SECONDS + size / 1e5):
                result = hop.run()
        except Exception as error:
            self._chosen = Captured(call, error=error) if call is not None and is_chosen else self._chosen
            raise
        self._watch.save(None)
        return result

    def _computes(self, op: str) -> bool:
        """As opposed to the ops that make, fill and move the call's arguments."""
        schema = self.engine.schema(op)
        tensors = [each for each in schema.arguments if "Tensor" in str(each.type) and not each.is_write]
        return op not in self.engine.catalogue or (bool(tensors) and "copy" not in op and not returns_view(schema))

    def _preserve(self, arguments: dict[str, Any]) -> None:
        for tensor in trees.leaves(arguments, self.access.tensor_type):
            settle(tensor)
            if self._watch.parent is None and id(tensor) not in self._preserved:
                self._preserved[id(tensor)] = tensor
                self._restoring.callback(self.access.preserve(tensor))
                self._restoring.callback(settle, tensor)
