"""The Backend pane: coverage, what to write next, findings, and the yaml as it would be exported."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from opshell.core.views import TraceView
from opshell.core.wording import count
from opshell.render.lines import Line, columns, meter, wrap
from opshell.shell.session import Session
from opshell.tools.coverage.report import BackendOps, CoverageReport
from opshell.tui.findings import Findings
from opshell.tui.ops import MARKS
from opshell.tui.overview import Overview
from opshell.tui.pane import Pane, Run, Select
from opshell.tui.widgets import Chips, Page, Picker

_PAGES = ("next", "findings", "yaml")
_NO_BACKEND = "There is no current backend. In the console, try: backend toy"
_YAML_LINE = re.compile(r"(?P<key>\s*\w+:)?(?P<guide>\s*- )?(?P<text>[^#]*)(?P<dim>#.*)?")


class BackendPane(Pane):
    TITLE = "Backend"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "turn(1)", "Pages", key_display="← →", priority=True),
        Binding("left", "turn(-1)", show=False, priority=True),
        Binding("c", "check", "Check"),
        Binding("x", "export", "Export"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.bars = Page(id="bars", can_focus=False)
        self.pages = Chips(id="pages")
        self.next = Picker(self._next_line, id="next")
        self.findings = Findings(session)
        self.page = Page(id="page")
        self._overview = Overview()
        self._page = "next"
        self._needed: Counter[str] = Counter()  # the calls that found no kernel in the last trace or `coverage CALL`
        self._to_write: list[str] = []

    def compose(self) -> ComposeResult:
        yield from (self.bars, self.pages, self.next, self.findings, self.page)

    def on_mount(self) -> None:
        self.show(self._overview)

    def show(self, overview: Overview) -> None:
        self._overview, coverage = overview, overview.coverage
        advice = "`coverage CALL` ranks what to write" if coverage and not self._needed else ""
        self.set_title(f"{overview.backend.name} ({overview.backend.key})" if overview.backend else "", advice)
        self.bars.show(lambda width: _bars(coverage, width) if coverage else wrap([(_NO_BACKEND, "dim")], width))
        self._to_write = sorted(coverage.to_write if coverage else (), key=self._urgency)
        self.next.fill(len(self._to_write))
        self.show_findings()

    def show_findings(self) -> bool:
        """A new `verify` or `check` that found something comes to the front. Says whether there is one."""
        has_news = self.findings.show(self._overview)
        self._turn_to("findings" if has_news else self._page)
        return has_news

    def _urgency(self, op: str) -> tuple[int, bool, bool]:
        core = self._overview.coverage.core if self._overview.coverage else ()
        return -self._needed[op], op not in core, "::_" in op

    def take_note(self, record: object) -> None:
        """Learn from what a command showed."""
        workspace = self.session.workspace
        if isinstance(record, CoverageReport) and record.subject:
            self._needed = Counter({op: usage.calls for op, usage in record.missing.items()})
        elif isinstance(record, TraceView) and workspace.backend:
            names = BackendOps(workspace.backend.name, workspace.catalogue, ())
            self._needed = Counter()
            for total in record.trace.totals:
                if total.key == workspace.backend.key and total.served_from in (None, "fallback"):
                    self._needed[names.yaml_name(total.op)] += total.calls
        else:
            return
        self.show(self._overview)

    def _turn_to(self, page: str) -> None:
        had_focus, self._page = self.has_focus_within, page
        labels = (f"to write ({len(self._to_write):,})", f"findings ({self.findings.count:,})", "yaml")
        self.pages.show({name: [(label, "dim")] for name, label in zip(_PAGES, labels, strict=True)}, page)
        self.next.display, self.findings.display, self.page.display = (page == name for name in _PAGES)
        self.set_class(page == "findings", "findings")
        self.page.show(self._yaml)
        if had_focus:
            self.take_focus()

    def _next_line(self, index: int) -> Line:
        op, coverage = self._to_write[index], self._overview.coverage
        needed = f"  needed by {count(self._needed[op], 'call')}" if self._needed[op] else ""
        core = "  core" if coverage and op in coverage.core else ""
        return [MARKS["missing"], (f" {op.removeprefix('aten::')}", ""), (core, "dim"), (needed, "mark")]

    def _yaml(self, width: int) -> Iterator[Line]:
        for text in self._overview.yaml.splitlines():
            match = _YAML_LINE.fullmatch(text)
            yield [(piece, role) for role, piece in match.groupdict("").items()] if match else [(text, "")]

    def on_chips_clicked(self, message: Chips.Clicked) -> None:
        message.stop()
        self._turn_to(message.name)
        self.take_focus()

    def on_picker_moved(self) -> None:
        self._select("")

    def on_picker_chosen(self) -> None:
        self._select("editor")

    def _select(self, then_open: str) -> None:
        if self._overview.backend and self._page == "next":
            self.post_message(Select(self._to_write[self.next.cursor], self._overview.backend.key, then_open))

    def action_turn(self, step: int) -> None:
        self._turn_to(_PAGES[(_PAGES.index(self._page) + step) % len(_PAGES)])

    def action_check(self) -> None:
        self._turn_to("findings")
        self.post_message(Run("check"))

    def action_export(self) -> None:
        if self._overview.backend:
            self.post_message(Run(f"export {self._overview.backend.name}.yaml"))


def _bars(coverage: CoverageReport, width: int) -> Iterator[Line]:
    classes = {kind: getattr(coverage, kind) for kind in MARKS}
    cells = max(min((width - 31) // 2, 24), 3)
    wholes = (sum(map(len, classes.values())), sum(op in coverage.core for ops in classes.values() for op in ops))
    rows: list[list[Line]] = [[[], [("all ATen", "dim")], [], [("core ATen", "dim")], []]]
    for kind, ops in classes.items():
        mark, role = MARKS[kind]
        rows.append([[(mark, role), (f" {kind}", "")]])
        for part, whole in zip((len(ops), sum(op in coverage.core for op in ops)), wholes, strict=True):
            rows[-1] += [meter(part / (whole or 1), cells, role), [(f"{part:,}", "")]]
    return columns(rows, right={2, 4})
