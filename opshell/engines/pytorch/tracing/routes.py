"""The Python hook: it takes a hop through the thread's layers to its kernel."""

from __future__ import annotations

import contextlib
import functools
from time import perf_counter_ns
from typing import Any

from opshell.core.records import Site
from opshell.engines.pytorch import compat, private, tables
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.below_transforms import hook_only_below_transforms
from opshell.engines.pytorch.tracing.factories import hides_next_hop, selected_backend
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY, Hook
from opshell.engines.pytorch.tracing.layers import Layers, Step, current_layers, note, thread_state
from opshell.engines.pytorch.tracing.locations import PYTORCH_IMPORT, locator
from opshell.engines.pytorch.tracing.numbers import NUMBER_TYPES, TensorSlots
from opshell.engines.pytorch.tracing.patches import OWN_FOLDER

_TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"


class Route:
    """All that is known of one key set of one op, until a kernel comes or goes."""

    def __init__(self, router: Router, site: Site, keys: Any, kernel: Hook) -> None:
        self.router, self.site, self.keys, self.kernel = router, site, keys, kernel
        self.slots = TensorSlots(private.schema_of(site.op))
        self.has_autograd = bool(keys.raw_repr() & compat.AUTOGRAD)
        self.hides_next_hop = hides_next_hop(site)
        self.chains: dict[Layers, Step] = {}
        self._inferred: dict[str, Route] = {}

    def chain(self, layers: Layers) -> Step:
        """The step that takes a hop through these layers."""
        step = self.chains.get(layers)
        if step is None:
            step = self.run_through(self.kernel) if not self.hides_next_hop else self._run_inferred
            for index in reversed(range(len(layers))):
                step = layers[index].link(self, step, layers[index + 1 :])
            self.chains[layers] = step
        return step

    def run_through(self, kernel: Hook) -> Step:
        slots, simple_slots, all_simple = self.slots, self.slots.simple, self.slots.all_simple

        def run(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            has_numbers = not all_simple and slots.hold_numbers(args, kwargs)
            for index in simple_slots:
                if type(args[index]) in NUMBER_TYPES:
                    has_numbers = True
            if not has_numbers:
                return kernel(keys, *args, **kwargs) if kwargs else kernel(keys, *args)
            args, kwargs = slots.wrap_arguments(args, kwargs)
            if (reason := self._why_untraced()) is not None:
                note(reason)
                with hook_only_below_transforms() if reason == notes.TRANSFORM else private.DisablePythonDispatcher():
                    return slots.wrap_result(kernel(keys.remove(HOOK_KEY), *args, **kwargs))
            return slots.wrap_result(kernel(keys, *args, **kwargs))

        return run

    def current(self) -> Route:
        """This route, or its successor if kernels have changed since."""
        return self if self.site.inferred else self.router.route(self.site.op, self.keys)

    def _why_untraced(self) -> str | None:
        """The hops inside some calls with a Python number get what PyTorch cannot pass through Python unharmed."""
        if self.site.key == _TRANSFORMS_KEY and private.is_differentiating():
            return notes.TRANSFORM  # the number in a wrapper without memory
        if self.has_autograd and private.has_dual_level():
            return notes.FORWARD_MODE  # the number's tangent, a zero tensor that takes no part in type promotion
        return None

    def _run_inferred(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key = selected_backend(kwargs)
        if key not in self._inferred:
            site = Site(self.site.op, key, (key,), *tables.serving(self.site.op, key), inferred=True)
            self._inferred[key] = Route(self.router, site, self.keys, self.kernel)
        return self._inferred[key].chain(current_layers())(keys, args, kwargs)

    def forget_layers(self) -> None:
        self.chains.clear()
        self._inferred.clear()


class Router:
    def __init__(self) -> None:
        self._routes: dict[tuple[str, int], Route] = {}
        self._first_steps: dict[tuple[str, int, Layers], Step] = {}

    def forget_kernels(self) -> None:
        self.forget_layers()
        self._routes.clear()

    def forget_layers(self) -> None:
        self._first_steps.clear()
        for route in tuple(self._routes.values()):
            route.forget_layers()

    def route(self, op: str, hooked_keys: Any) -> Route:
        route = self._routes.get((op, hooked_keys.raw_repr()))
        if route is None:
            site = site_of(op, hooked_keys)
            route = self._routes[op, hooked_keys.raw_repr()] = Route(self, site, hooked_keys, _kernel(site))
        return route

    def hook(self, op: str) -> Hook:
        first_steps = self._first_steps

        def hop(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            state, layers = thread_state, current_layers()
            is_outermost = state.location is None
            try:
                step = first_steps.get((op, keys.raw_repr(), layers)) or self._first_step(op, keys, layers)
                if is_outermost:
                    state.location = location = locator.locate(state.next_node)
                    if location is PYTORCH_IMPORT:
                        with private.DisablePythonDispatcher():
                            return self.route(op, keys).chain(())(keys.remove(HOOK_KEY), args, kwargs)
                return step(keys, args, kwargs)
            except BaseException as error:
                _hide_own_frames(error)
                raise
            finally:
                if is_outermost:
                    state.location, state.next_node = None, private.next_node_number()

        return hop

    def _first_step(self, op: str, keys: Any, layers: Layers) -> Step:
        started = perf_counter_ns()
        step = self.route(op, keys).chain(layers)
        if not any(layer.sees(op) for layer in layers):  # its first hop has given the location, and the rest can go
            step = functools.partial(_without_hook_key, step)
        self._first_steps[op, keys.raw_repr(), layers] = step
        for layer in layers:
            layer.discount(perf_counter_ns() - started)
        return step


def site_of(op: str, keys: Any) -> Site:
    keys = keys.remove(HOOK_KEY)
    key = private.key_name(keys.highestPriorityTypeId())
    return Site(op, key, private.key_names(keys), *tables.serving(op, key))


def _without_hook_key(step: Step, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return step(keys.remove(HOOK_KEY), args, kwargs)


def _hide_own_frames(error: BaseException) -> None:
    first = entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(OWN_FOLDER):
        entry = entry.tb_next
    error.__traceback__ = entry
    if first is not None and first is not entry:
        first.tb_next = entry  # a bare `raise` of Python 3.10 goes on with the old traceback


def _kernel(site: Site) -> Hook:
    """Python can have only the kernel that PyTorch would choose now. See Note [Stale autograd entries] in `tables`."""
    is_stale = tables.is_stale(site.op, site.key, tables.registrations(site.op))
    if not is_stale:
        with contextlib.suppress(RuntimeError):  # nothing serves the key, which the dispatcher is to say in its words
            kernel: Hook = private.computed_kernel(site.op, private.KEYS[site.key]).call_boxed
            return kernel
    handle = private.handle_of(site.op)

    def redispatch(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_stale and site.served_from in ("Autograd", "fallback"):  # no other kernel would redispatch
            note(notes.STALE_ENTRY.format(site.op))
        return handle.redispatch_boxed(keys.remove(HOOK_KEY), *args, **kwargs)

    return redispatch


private.hide_from_compiler(Router().hook(""))
