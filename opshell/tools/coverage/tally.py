"""The handler that sorts the hops which a device takes, while a fallback serves whatever it lacks."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from time import perf_counter_ns
from typing import Any

from opshell.core.catalogue.facts import OVERRIDEABLE
from opshell.core.errors import OpshellError
from opshell.core.records import Site
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Backend, Engine
from opshell.engines.stored_calls import take_call
from opshell.tools.backend_yaml.torchgen_rules import group_of
from opshell.tools.coverage.report import COMPOSITES, BackendOps, CoverageReport, Usage
from opshell.tools.record.describing import argument_summaries

_WRITTEN_FOR_THE_BACKEND = ("user", "plugin", "derived")
Usages = dict[str, Usage]


class _Thread(threading.local):
    within = ""  # the counted op whose kernel is running


class Tally:
    """Without `has_builtins`, the kernels that opshell's device comes with do not count as the backend's own."""

    def __init__(self, engine: Engine, ops: BackendOps, backend: Backend, *, has_builtins: bool, shapes: bool) -> None:
        self._engine, self._ops, self._backend = engine, ops, backend
        self._access = engine.tensor_access()
        self._native: Usages = {}
        self._composite: Usages = {}
        self._missing: Usages = {}
        self._builtin = self._native if has_builtins else {}
        self._shapes: defaultdict[str, Counter[tuple[str, ...]]] | None = defaultdict(Counter) if shapes else None
        self._thread = _Thread()
        self.notes: dict[str, None] = {}
        self.times = 1  # how many of the program's calls the current one stands for; at 0, nothing is counted
        self.has_hops = False

    def watching(self) -> AbstractContextManager[object]:
        keys = (self._backend.key, self._backend.autograd_key).__contains__
        return self._engine.intercept(self._handle, every_hop=True, keys=keys, locate=False, note=self.notes.setdefault)

    def needed(self) -> Counter[str]:
        """The calls so far of each op that takes a kernel."""
        return Counter({op: usage.calls for op, usage in (self._missing | self._native | self._builtin).items()})

    def _handle(self, call: InterceptedCall) -> Any:
        if not self.times:
            return call.run(unwatched=True)
        self.has_hops = True
        within = self._thread.within
        usages, name, inner = self._sort(call.site, within)
        if usages is not None and usages is not self._composite and self._shapes is not None:
            with suppress(OpshellError):
                stored = take_call(self._access, call.site.op, call.arguments, None)
                self._shapes[name][argument_summaries(stored, tensors_only=True)] += self.times
        started = perf_counter_ns()
        try:
            self._thread.within = inner or ""
            return call.run(unwatched=inner is None)
        finally:
            self._thread.within = within
            if usages is not None:
                calls, total_ns = usages.get(name, Usage())
                usages[name] = Usage(calls + self.times, total_ns + (perf_counter_ns() - started) * self.times)

    def _sort(self, site: Site, within: str) -> tuple[Usages | None, str, str | None]:
        """The class in which a hop counts, if any, and the name under which it does.

        The third value is `within` for the hops inside this one, or None if those do not count.
        """
        op, key, _, served_from, source, _ = site
        is_composite = served_from in COMPOSITES
        origin = source.origin if source and served_from != "fallback" else None
        if key == self._backend.autograd_key and op in self._ops.autograd:
            provider: str | None = op
        elif key == self._backend.autograd_key and not is_composite:
            return None, op, within
        else:
            provider = self._ops.provider(op)

        if provider is not None:
            inner = provider if origin in _WRITTEN_FOR_THE_BACKEND else None
            return self._native if provider != within else None, provider, inner
        if served_from in (None, "fallback", "ambiguous") or self._lacks_real_kernel(site):
            name = self._ops.yaml_name(op)
            # On the way to its out= form, a structured op may call others: indexing with a mask calls `nonzero`.
            return self._missing if name != within else None, name, name if is_composite else None
        usages = self._composite if is_composite else self._builtin
        return None if within else usages, op, within if is_composite else None

    def _lacks_real_kernel(self, site: Site) -> bool:
        origin = site.source.origin if site.source else "pytorch"
        if site.served_from in COMPOSITES:
            return origin not in _WRITTEN_FOR_THE_BACKEND and self._ops.needs_kernel(site.op)
        # opshell's device hands these to its fallback, and `coverage` itself puts fused attention there.
        return origin == "builtin" and (site.op in OVERRIDEABLE or "overrideable" in site.op)

    def report(self, subject: str, notes: Iterable[str] = ()) -> CoverageReport:
        # An op that only calls another form of itself, as `abs` calls `abs.out`, does not count as decomposed.
        reached = {member for op in (*self._native, *self._missing) for member in group_of(op, self._ops.catalogue)}
        composite = {op: usage for op, usage in self._composite.items() if op not in reached}
        builtin = {} if self._builtin is self._native else self._builtin
        native, composite, missing, builtin = map(_ranked, (self._native, composite, self._missing, builtin))
        core = frozenset(self._ops.catalogue.with_tag("core"))
        found = self._shapes
        shapes = None if found is None else {op: dict(found[op].most_common()) for op in (*missing, *native, *builtin)}
        all_notes = tuple(dict.fromkeys([*self.notes, *notes]))
        to_write = (*missing, *builtin)
        return CoverageReport(
            self._ops.name, subject, native, composite, missing, builtin, core, to_write, all_notes, shapes
        )


def _ranked(usages: Usages) -> Usages:
    return dict(sorted(usages.items(), key=lambda item: item[1], reverse=True))
