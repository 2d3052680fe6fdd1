"""The module, the phase and the user's line behind an outermost call. Both hooks ask here.

They are read from Python's stack, so no module gets a hook or a patch, and a trace may begin inside a running model.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from opshell.core.frames import PACKAGE_FOLDER, is_standard
from opshell.core.records import Location
from opshell.engines.locations import ForwardCalls, Line, Locations
from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing.layers import current_layers, lent_layers

# The call was made by one of PyTorch's own modules as it was being imported, as the compiler's are on first use.
PYTORCH_IMPORT = Location("an import")

_USER, _LIBRARY, _IMPORTER = range(3)
_IMPORTING: Line = ("", 0)
_MAX_MODELS = _MAX_THREADS = 64
_ACCUMULATE_GRAD = (2**64 - 1, -1)  # the number of every such node, without a sign and with one
_kinds: dict[str, int] = {}


class _Model:
    """The paths in one outermost module. It keeps neither a module nor a parameter alive."""

    def __init__(self, root: torch.nn.Module) -> None:
        self.root = weakref.ref(root)
        self._paths = {id(module): (weakref.ref(module), path) for path, module in root.named_modules()}
        self._strangers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._owners: dict[int, str] | None = None

    def path(self, module: torch.nn.Module) -> str | None:
        entry = self._paths.get(id(module))
        return entry[1] if entry is not None and entry[0]() is module else None

    def is_stranger(self, module: torch.nn.Module) -> bool:
        return id(module) in self._strangers

    def add_stranger(self, module: torch.nn.Module) -> None:
        self._strangers[id(module)] = module

    def owner(self, parameter: object) -> str | None:
        if self._owners is None:
            named = root.named_parameters() if (root := self.root()) is not None else ()
            self._owners = {id(parameter): name.rpartition(".")[0] for name, parameter in named}
        return self._owners.get(id(parameter))


class _ThreadsCalls(ForwardCalls):
    """Each thread numbers its own nodes."""

    runs_backward = False  # so no other thread is likely to run its nodes


class _BackwardPass(NamedTuple):
    forward_calls: _ThreadsCalls  # those of the thread that has started it
    line: Line | None


class _Thread(threading.local):
    def __init__(self, recent_threads: deque[_ThreadsCalls]) -> None:
        self.forward_calls = _ThreadsCalls()
        recent_threads.append(self.forward_calls)  # a thread may end before the backward pass of its calls
        self.backward_pass: _BackwardPass | None = None
        self.last_node = Location()


class Locator:
    def __init__(self) -> None:
        self._locations = Locations()
        self._models: dict[int, _Model] = {}
        self._recent_threads: deque[_ThreadsCalls] = deque(maxlen=_MAX_THREADS)
        self._named_threads: weakref.WeakValueDictionary[int, _ThreadsCalls] = weakref.WeakValueDictionary()
        self._thread = _Thread(self._recent_threads)
        self._passes: list[_BackwardPass] = []

    def forget(self) -> None:
        Locator.__init__(self)

    def name_thread(self, thread_id: int) -> None:
        """Note the calling thread's number in PyTorch. Each node has that of its maker, which only C++ can read."""
        self._named_threads[thread_id] = self._thread.forward_calls

    def locate(self, last_ended_at: int, maker: int | None = None) -> Location:
        """For a call that is about to run.

        `last_ended_at` is autograd's next node number when the thread's last call ended. `maker` is the thread that
        has made the running node, if that is known.
        """
        node = private.running_node()
        if node is None:
            line, modules = _read_stack()
            if line is _IMPORTING:
                return PYTORCH_IMPORT
            location = self._locations[self._path(modules) if modules else None, "forward", line]
        else:
            location = self._locate_backward(node, maker)
        number, calls = private.next_node_number(), self._thread.forward_calls
        if number > last_ended_at:  # nodes were made between the two calls
            calls.mark(last_ended_at, None)
            if private.is_in_custom_function():
                number -= 1  # the node of an autograd.Function is made before the first call of its forward
        calls.mark(number, location)
        return location

    def run_backward(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Around a backward pass, parts of which may run on a device's thread."""
        thread, passes, layers = self._thread, self._passes, current_layers()
        outer, this = thread.backward_pass, self._new_pass()
        try:
            thread.backward_pass = this
            passes.append(this)
            lent_layers.append(layers)
            return run(*args, **kwargs)
        finally:
            thread.backward_pass = outer
            passes.remove(this)
            lent_layers.remove(layers)

    def _new_pass(self) -> _BackwardPass:
        self._thread.forward_calls.runs_backward = True
        return _BackwardPass(self._thread.forward_calls, _read_stack(with_modules=False)[0])

    def locate_node(self, number: int, maker: int | None) -> Location:
        """For a call that computes the gradients of the running autograd node, which has this number."""
        thread = self._thread
        backward_pass = thread.backward_pass or (self._passes[-1] if self._passes else None)
        calls, line = backward_pass or (thread.forward_calls, _read_stack(with_modules=False)[0])
        if number in _ACCUMULATE_GRAD:  # no call has made it, and it runs just after the user of its parameter
            module = self._owner(getattr(private.running_node(), "variable", None))
            is_user = module is not None and module == thread.last_node.module
            return thread.last_node if is_user else self._locations[module, "backward", line]
        makers_calls = self._likely_maker(number, calls) if maker is None else self._named_threads.get(maker)
        forward = makers_calls and makers_calls.find(number)
        location = self._locations.as_backward(forward) if forward else self._locations[None, "backward", line]
        thread.last_node = location
        return location

    def _likely_maker(self, number: int, starter: _ThreadsCalls) -> _ThreadsCalls | None:
        """The thread that has started the backward pass, unless one that starts none has a node of this number."""
        threads = [calls for calls in tuple(self._recent_threads) if not calls.runs_backward and calls.spans(number)]
        if not threads or threads == [starter]:
            return starter
        return threads[0] if len(threads) == 1 and not starter.spans(number) else None

    def _locate_backward(self, node: Any, maker: int | None) -> Location:
        if torch.is_grad_enabled():  # a checkpoint runs its modules once more
            line, modules = _read_stack()
            if modules:
                self._thread.forward_calls.runs_backward = True
                return self._locations[self._earlier_path(modules[0]), "backward", line]
        return self.locate_node(private.node_number(node), maker)

    def _path(self, modules: list[torch.nn.Module]) -> str | None:
        """`modules` are the running ones, the innermost first. One that is no part of the model has its caller's."""
        root = modules[-1]
        model = self._models.get(id(root))
        if model is None or model.root() is not root:
            model = self._read_model(root)
        for module in modules:
            path = model.path(module)
            if path is None and not model.is_stranger(module):
                if _Model(root).path(module) is None:
                    model.add_stranger(module)
                else:  # it has been added since
                    path = self._read_model(root).path(module)
            if path is not None:
                return path
        return None

    def _read_model(self, root: torch.nn.Module) -> _Model:
        if len(self._models) >= _MAX_MODELS:
            self._models = {number: model for number, model in self._models.items() if model.root() is not None}
        model = self._models[id(root)] = _Model(root)
        return model

    def _earlier_path(self, module: torch.nn.Module) -> str | None:
        return _longest(model.path(module) for model in tuple(self._models.values()))

    def _owner(self, parameter: object) -> str | None:
        return _longest(model.owner(parameter) for model in tuple(self._models.values()))


def _longest(paths: Any) -> str | None:
    """Of a module's paths in several models, that in the largest one."""
    return max((path for path in paths if path is not None), key=len, default=None)


_RUN_BACKWARD = Locator.run_backward.__code__


def is_pytorchs_import() -> bool:
    """Whether `locate` would give PYTORCH_IMPORT. It is much faster."""
    return _read_stack(with_modules=False)[0] is _IMPORTING


def _read_stack(with_modules: bool = True) -> tuple[Line | None, list[torch.nn.Module]]:
    """The innermost line outside PyTorch, opshell and the standard library, and the modules that are running."""
    frame: FrameType | None = sys._getframe(1).f_back  # a thread of C++ has no frame there
    line, modules = None, []
    while frame is not None:
        code = frame.f_code
        if code is private.MODULE_CALL:
            if with_modules:
                modules.append(frame.f_locals["self"])
        elif code is _RUN_BACKWARD and private.running_node() is not None:
            break
        elif line is None:
            file = code.co_filename
            kind = _kinds.get(file)
            if kind is None:
                kind = _kinds[file] = _kind_of(file, frame)
            if kind == _USER:
                line = file, frame.f_lineno
                if not with_modules:
                    break
            elif kind == _IMPORTER:
                return _IMPORTING, []
        frame = frame.f_back
    return line, modules


def _kind_of(file: str, frame: FrameType) -> int:
    if file.startswith("<frozen importlib"):
        return _IMPORTER
    if frame.f_globals.get("__name__") == f"{__package__}.costs":
        return _USER  # its calls must be traced even inside `import torch`, where a program's trace begins
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_generated = file.startswith("<eval_with_key>") or ":codegen(" in file
    is_library = package == "torch" or is_standard(package, file)
    return _LIBRARY if is_library or is_generated or file.startswith(PACKAGE_FOLDER) else _USER


locator = Locator()
private.hide_from_compiler(Locator._new_pass, _Thread.__init__, current_layers)
