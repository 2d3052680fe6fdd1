"""Recording a trace, or taking up one that was recorded, and writing its files. Every face of `trace` calls this."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from opshell.core.errors import CommandError
from opshell.core.files import short_path, write_atomically
from opshell.core.op_names import op_matcher
from opshell.core.views import Selection, TraceView
from opshell.engines.recorder import MAX_HOPS, Recorder
from opshell.tools.trace import storage
from opshell.tools.trace.chrome import chrome_trace, is_chrome_trace
from opshell.tools.trace.difference import has_values
from opshell.tools.trace.filters import module_matcher
from opshell.tools.trace.showing import has_module_totals, shown

if TYPE_CHECKING:
    from opshell.engines.protocol import Engine
    from opshell.tools.nan import NaNFinder
    from opshell.tools.values import ValueStats


class TraceOptions(NamedTuple):
    """The flags of `trace`, under their own names."""

    summary: bool = False
    by_module: bool = False
    op: str = ""
    module: str = ""
    depth: int | None = None
    values: bool = False
    nan: bool = False
    sync: bool = False
    save: str = ""
    chrome: str = ""
    force: bool = False

    @property
    def selection(self) -> Selection:
        return Selection(self.op, self.module, self.depth)

    def applied_to(self, view: TraceView) -> TraceView:
        flags = {name: getattr(self, name) for name in ("by_module", "op", "module", "depth")}
        return view._replace(summary=self.summary or self.by_module, values=self.values or view.values, **flags)


class Tracer:
    """One trace in the making. A summary keeps only totals, unless `keep_hops` or a file needs more."""

    _stats: ValueStats  # it needs the engine, which a program may be yet to import

    def __init__(
        self,
        options: TraceOptions,
        progress: Callable[[int], None] | None = None,
        notice: Callable[[str], None] | None = None,
        *,
        keep_hops: bool = False,
    ) -> None:
        self._options = options
        self._reads_values = options.values or options.nan
        self._finder: NaNFinder | None = None
        keep_hops = keep_hops or bool(options.save or options.chrome) or not (options.summary or options.by_module)
        self.recorder = Recorder(
            MAX_HOPS if keep_hops else 0,
            progress,
            op=op_matcher(options.op) if options.op else None,
            module=module_matcher(options.module) if options.module else None,
            depth=options.depth,
            by_module=options.by_module,
            sync=options.sync,
            stats=(lambda op, results: self._stats(op, results)) if self._reads_values and keep_hops else None,
            notice=notice,
        )

    @contextmanager
    def watching(self, engine: Engine) -> Iterator[None]:
        """`--values` and `--nan` record the same: folding needs the values to keep a NaN in sight."""
        with ExitStack() as stack:
            if self._reads_values:
                from opshell.tools.nan import finding_first_nan
                from opshell.tools.values import ValueStats

                self._stats = ValueStats(engine)
            stack.enter_context(engine.tracing(self.recorder))
            if self._reads_values:
                self._finder = stack.enter_context(finding_first_nan(engine))
            yield

    def finish(self, call: str = "", number: int = 0) -> TraceView:
        trace, finder = self.recorder.finish(), self._finder
        trace = trace._replace(sought_nan=self._reads_values)
        if finder is not None:
            trace = trace._replace(first_nan=finder.first, notes=(*trace.notes, *finder.notes))
        return self._options.applied_to(TraceView(trace, call=call, number=number, recorded=self._options.selection))


def redrawn(view: TraceView, options: TraceOptions, name: str) -> TraceView:
    """Another view of a trace, if what it asks for was recorded. `name` stands for the trace in errors."""
    trace, has_hops = view.trace, bool(view.trace.hops) or not view.trace.totals
    needs = {
        "--values": options.values and trace.hops and not has_values(trace),
        "--nan": options.nan and not trace.sought_nan,
    }
    if flag := next((flag for flag, is_missing in needs.items() if is_missing), None):
        raise CommandError(f"{name} was recorded without {flag}", hint=f"trace it again with {flag}")
    if options.sync:
        raise CommandError("--sync applies only while a trace is recorded")
    needs_modules = options.by_module or options.module not in ("", view.recorded.module)
    needs_hops = options.chrome or options.values or options.depth not in (None, view.recorded.depth)
    if not has_hops and (needs_hops or (needs_modules and not has_module_totals(trace))):
        raise CommandError(f"{name} kept only its totals", hint="trace it again without --summary")
    return options.applied_to(view)


class Files:
    """The files that the flags ask for. They are checked first, since the traced code may run for long."""

    def __init__(self, options: TraceOptions) -> None:
        self._save = _checked(options.save, options.force, storage.is_saved_trace)
        self._chrome = _checked(options.chrome, options.force, is_chrome_trace)
        if self._save and self._save == self._chrome:
            raise CommandError("--save and --chrome name the same file")

    def write(self, view: TraceView, notice: Callable[[str], None]) -> None:
        if self._save:
            storage.save(view, self._save)
            notice(f"wrote {short_path(self._save)}, which `opshell trace` and `opshell tui` open")
        if self._chrome:
            write_atomically(self._chrome, chrome_trace(shown(view)))
            notice(f"wrote {short_path(self._chrome)}, which ui.perfetto.dev opens")


def _checked(name: str, force: bool, is_ours: Callable[[str], bool]) -> str:
    if not name:
        return ""
    from opshell.core.overwriting import checked_output_path  # most traces write no file, and this imports pathlib

    return checked_output_path(name, force=force, is_ours=is_ours)
