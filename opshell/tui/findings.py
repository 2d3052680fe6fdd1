"""The findings of the last `verify`, the last `check` and the yaml's lint. Enter on one opens its kernel."""

from __future__ import annotations

from typing import Any, NamedTuple

from opshell.core.views import Problems
from opshell.render import draw
from opshell.render.lines import Line, text_of, wrap
from opshell.shell.session import Session
from opshell.tui.overview import Overview
from opshell.tui.pane import Select, dispatch_table
from opshell.tui.widgets import Picker


class _Report(NamedTuple):
    record: Any  # it has `problems`, each with a `code` and an `op`
    kernels: object  # as they were when it was made


class Findings(Picker):
    def __init__(self, session: Session) -> None:
        super().__init__(lambda index: self._lines[index][0], id="findings")
        self._session = session
        self._reports: dict[str, _Report] = {}
        self._lint: Problems | None = None
        self._kernels: object = None
        self._lines: list[tuple[Line, Any]] = []  # each with the finding that it is about

    @property
    def count(self) -> int:
        records = [self._lint, *(report.record for report in self._reports.values())]
        return sum(len(record.problems) for record in records if record)

    def show(self, overview: Overview) -> bool:
        """Says whether there is a new report with findings."""
        workspace = self._session.workspace
        self._kernels, has_news = tuple(workspace.engine.own_kernels()), False
        self._lint = Problems(overview.problems, "lint of the yaml") if overview.backend else None
        for command, record in (("check", workspace.last_check), ("verify", workspace.last_verify)):
            if record is not None and (command not in self._reports or self._reports[command].record is not record):
                self._reports.pop(command, None)
                self._reports = {command: _Report(record, self._kernels), **self._reports}
                has_news |= bool(self._reports[command].record.problems)
        self.on_resize()
        if has_news:
            self.place_cursor(next((y for y, (_, finding) in enumerate(self._lines) if finding), 0))
        return has_news

    def on_resize(self) -> None:
        self._lines = []
        for command, (record, kernels) in self._reports.items():
            again = "Press c to run it again." if command == "check" else "Run it again in the console."
            age = [(f"  Kernels have changed since this {command}. {again}", "mark")] * (kernels != self._kernels)
            self._lines += [(line, None) for line in wrap([(command, "command"), *age], self.room)]
            self._add(record)
        if not self._reports:
            advice = "Press c to check the kernels, or type `verify CALL` in the console.\n"
            self._lines += [(line, None) for line in wrap([(advice, "dim")], self.room)]
        if self._lint:
            self._add(self._lint)
        self.fill(len(self._lines), self.cursor)

    def _add(self, record: Any) -> None:
        """A report is drawn as its command draws it. A finding's lines begin with the one that has its code."""
        waiting, finding = list(record.problems), None
        for line in draw(record, self.room):
            text = text_of(line).lstrip()
            starting = next((each for each in waiting if text.startswith(f"{each.severity}[{each.code}]")), None)
            if starting is not None:
                waiting.remove(starting)
            finding = starting or (finding if text else None)
            self._lines.append((line, finding))
        self._lines.append(([], None))

    def action_choose(self) -> None:
        finding = self._lines[self.cursor][1]
        table = dispatch_table(self._session, finding.op or "") if finding else None
        if table is None:
            self.notify("This line is about no kernel.")
            return
        place = getattr(finding, "place", None)
        at_place = (
            key for key, entry in table.entries.items() if place and entry.source and entry.source[1:3] == place[:2]
        )
        self.post_message(Select(table.op, getattr(finding, "key", "") or next(at_place, ""), "editor"))
