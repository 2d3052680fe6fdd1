"""The workbench as an application: running text on the session's thread, and starting and ending well."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, ClassVar

from textual import events
from textual.app import App, SuspendNotSupported, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import TextArea

from opshell.core.garbage import rare_full_collections
from opshell.core.views import TraceView
from opshell.core.wording import count
from opshell.render.lines import Line
from opshell.shell.commands.registry import COMMANDS, GROUPS
from opshell.shell.session import Session
from opshell.shell.session.bookkeeping import mention_edits
from opshell.shell.session.recovery import Abandoned, Journal
from opshell.shell.session.reports import report
from opshell.shell.session.restoring import recoverable, restore
from opshell.shell.session.splitter import command_name
from opshell.shell.workspace.state import Restart
from opshell.tools.trace import storage
from opshell.tools.trace.history import keep, next_number
from opshell.tui.help import HelpScreen
from opshell.tui.keyboard import Keyboard
from opshell.tui.output import Entry, Mailbox, Question, Typed
from opshell.tui.overview import Overview, overview
from opshell.tui.pane import Run
from opshell.tui.runner import Runner
from opshell.tui.themes import DARK, LIGHT
from opshell.tui.trace.start import Open
from opshell.tui.workbench import PANE_KEYS, Workbench

_POLL_SECONDS = 0.025
_UNDISTURBED_SECONDS = 0.1
_UNDISTURBED_SECONDS_AT_START = 1.0
_SLOW_SECONDS = 0.3


class WorkbenchApp(App[None]):
    """`session` must have been made on the runner's thread."""

    TITLE = "opshell"
    CSS_PATH = "workbench.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f1", "help", "Help"),
        Binding("ctrl+q", "quit", "Quit", priority=True),
        Binding("ctrl+c", "interrupt", show=False, priority=True),
        Binding("ctrl+t", "toggle_theme", show=False),
        Binding("f8", "restore", show=False),
    ]

    def __init__(
        self,
        session: Session,
        runner: Runner,
        mailbox: Mailbox,
        file: str | None = None,
        trace: TraceView | None = None,
    ) -> None:
        """`file` is a script to run first. With a `trace`, the Trace pane has the whole screen at first."""
        super().__init__()
        self.session, self.runner, self.mailbox = session, runner, mailbox
        self.bench = Workbench(session, exploring=trace is not None)
        self._first_trace = trace
        self._file = file
        self._journal = session.journal or Journal()
        self.restart: Restart | None = None  # what the `restart` command asked for, once the screen has gone
        self._is_restarted = session.journal is not None
        self._abandoned: list[Abandoned] = []
        self._overview = Overview()
        self._overview_is_due = False  # it waits a moment, since one command is often followed by another
        self._jobs: deque[tuple[Future[Any], Callable[[Any], None]]] = deque()  # each with what follows it
        self._inputs: list[Future[Any]] = []  # those of the jobs that the user asked for
        self._keyboard = Keyboard(self, super().on_event)
        self._busy_since = 0.0
        self._was_asked = False  # by the running statement
        self._kept_drafts: set[str] = set()
        self._given_at_start = 0  # statements that came from FILE and --load, and need no saving
        self._undo_on_exit = ExitStack()
        for theme in (DARK, LIGHT):
            self.register_theme(theme)
        self.theme = DARK.name

    @property
    def is_busy(self) -> bool:
        is_waiting = self.mailbox.question is self.bench.console.question is not None and not self.mailbox.entries
        return self._keyboard.is_busy or (not is_waiting and (bool(self._jobs) or self._needs_overview))

    @property
    def _needs_overview(self) -> bool:
        return self._overview_is_due and not self.bench.shows_only_trace

    def get_default_screen(self) -> Screen[None]:
        return self.bench

    def on_mount(self) -> None:
        self._undo_on_exit.enter_context(self.mailbox.as_standard_streams())
        self._undo_on_exit.enter_context(self.runner.waking_from_sleep())
        self._undo_on_exit.enter_context(self.runner.taking_short_turns())
        self._undo_on_exit.enter_context(rare_full_collections())  # one would walk all kept traces, and stop the screen
        self.session.output = self.mailbox
        self.mailbox.notice("Type commands or Python here. `help` lists the commands, and F1 the keys.")
        self._abandoned = recoverable(self.session)
        if not self._is_restarted:
            self.session.journal = self._journal
        self._run(self._start, undisturbed=_UNDISTURBED_SECONDS_AT_START)

    def on_ready(self) -> None:
        self.set_interval(_POLL_SECONDS, self._poll)
        self.run_worker(self._keyboard.serve())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self._keyboard.put(event)
        else:
            await super().on_event(event)

    def _start(self) -> bool:
        try:
            if self._first_trace is not None:
                self._keep_foreign(self._first_trace)
            if self._file is not None:
                self.mailbox.notice(f"running {self._file}")
                self.session.run_file(self._file)
        finally:
            self._given_at_start = 0 if self._is_restarted else len(self.session.workspace.history)
            if self._abandoned:
                self.mailbox.record(self._abandoned[0])
                self.mailbox.notice("F8 restores it.")
        return True

    @contextmanager
    def stepping_aside(self) -> Iterator[None]:
        """For the session's thread: the screen leaves the terminal, and stands still until the block ends."""
        is_free, is_done = threading.Event(), threading.Event()

        def stand_still() -> None:
            with ExitStack() as stack:
                with suppress(SuspendNotSupported):
                    stack.enter_context(self.suspend())
                is_free.set()
                is_done.wait()
            self.refresh(layout=True)

        self.call_later(stand_still)
        try:
            is_free.wait()
            yield
        finally:
            is_done.set()

    def _keep_foreign(self, view: TraceView) -> bool:
        traces = self.session.workspace.traces
        keep(traces, view._replace(number=next_number(traces), foreign=True))
        self.mailbox.record(traces[-1])
        return True

    def on_open(self, message: Open) -> None:
        self._run(lambda: self._keep_foreign(storage.load(message.path)))

    def on_unmount(self) -> None:
        self.mailbox.is_closed = True
        self.runner.stop()
        self._undo_on_exit.close()

    def keep_drafts(self) -> None:
        """Put the Editor's unregistered texts into the input history, each of them once."""
        for draft in self.bench.editor.drafts():
            if draft not in self._kept_drafts:
                self._kept_drafts.add(draft)
                self.bench.console.remember(draft)

    def close_journal(self) -> bool:
        """After the screen has gone. Says whether there is unsaved work, which the journal then keeps."""
        self.keep_drafts()
        unsaved = False
        for entry in self.session.workspace.history[self._given_at_start :]:
            command = command_name(entry.text.partition("\n")[0], self.session.namespace)
            unsaved = command != "save" and (unsaved or command is None or COMMANDS.get(command) in GROUPS["Change"])
        self._journal.close(keep=unsaved)
        return unsaved

    def on_run(self, message: Run) -> None:
        self.keep_drafts()  # the statement may crash the process
        self.bench.console.remember(message.text)
        self.bench.console.transcript.anchor()

        entry = Entry(message.text)
        self.mailbox.entries.append(entry)

        def interact() -> bool:
            if entry not in self.mailbox.entries:  # it has answered a question of an earlier statement
                return False
            self.mailbox.entries.remove(entry)
            self.mailbox.put(Typed(message.text))
            went_well = self.session.interact(message.text)
            mention_edits(self.session.workspace)
            return went_well

        self._run(interact, message.then)

    def on_console_pane_end_of_input(self) -> None:
        self.mailbox.entries.append(Entry("", EOFError))

    def _run(
        self,
        work: Callable[[], bool],
        then: Callable[[bool], None] | None = None,
        undisturbed: float = _UNDISTURBED_SECONDS,
    ) -> None:
        def job() -> tuple[bool, str]:
            workspace = self.session.workspace
            workspace.last_op = ""
            return self._reporting(work), workspace.last_op

        def follow(result: tuple[bool, str]) -> None:
            went_well, named_op = result
            self._was_asked = False
            if then is not None:
                then(went_well)
            self.bench.follow_session(named_op)
            self._overview_is_due = True

        self._inputs = [*self._unfinished_inputs(), self._submit(job, follow)]
        # Drawing meanwhile would take turns with the job for the interpreter, and those turns would show in its trace.
        wait(self._inputs, timeout=undisturbed if len(self._inputs) == 1 else 0)

    def _unfinished_inputs(self) -> list[Future[Any]]:
        return [future for future in self._inputs if not future.done()]

    def _reporting(self, work: Callable[[], bool]) -> bool:
        try:
            return work()
        except KeyboardInterrupt:
            self.mailbox.notice("interrupted")
        except Restart as request:
            self.restart = request
        except SystemExit:
            self.mailbox.notice("the code asked to exit; Ctrl-Q quits the workbench")
        except BaseException as error:
            self.mailbox.error(report(error))
        return False

    def _submit(
        self, job: Callable[[], Any], follow: Callable[[Any], None], *, interruptible: bool = True
    ) -> Future[Any]:
        if not self._jobs:
            self._busy_since = time.monotonic()
        future = self.runner.submit(job, interruptible=interruptible)
        self._jobs.append((future, follow))
        return future

    def _show_overview(self, found: Overview) -> None:
        self._overview_is_due |= found.state is None
        if found is not self._overview:
            self._overview = found
            self.bench.show_overview(found)

    def _poll(self) -> None:
        """The session's thread never touches the screen. It leaves output and results, and they are fetched here."""
        if not self.bench.is_running:
            return
        if self.restart is not None:
            self.exit()
        if self._needs_overview and not self._jobs:
            self._overview_is_due = False
            self._submit(
                partial(overview, self.session.workspace, self._overview), self._show_overview, interruptible=False
            )
        question, finished = self.mailbox.question, []
        while self._jobs and self._jobs[0][0].done():
            finished.append(self._jobs.popleft())
            self._busy_since = time.monotonic()
        if items := self.mailbox.take():
            self.bench.console.transcript.add(items)
            for item in items:
                self.bench.take_note(item)
        if question is not self.bench.console.question:
            self._ask(question)
        for future, follow in finished:
            if future.cancelled():
                continue
            if (error := future.exception()) is None:
                follow(future.result())
            elif not isinstance(error, KeyboardInterrupt):
                self.mailbox.error(report(error))
        self.bench.show_activity(self._activity())

    def _ask(self, question: Question | None) -> None:
        """The session's thread stands still at a question, so the panes can catch up with it."""
        self.bench.console.ask(question)
        if question is not None:
            self.bench.follow_session(self.session.workspace.last_op)
            if not self._was_asked:
                self.bench.action_open("console")
            self._was_asked = True

    def _activity(self) -> Line:
        if self.bench.console.question:
            return [("stopped", "warning"), (" · see the console", "dim")]
        seconds = time.monotonic() - self._busy_since
        inputs = self._unfinished_inputs()
        if not inputs or seconds < _SLOW_SECONDS:
            return []
        remark = f" · {len(self.mailbox.entries)} waiting" if self.mailbox.entries else " · ^c stops"
        return self.mailbox.status or [(f"busy {seconds:.0f} s", "warning"), (remark, "dim")]

    def action_interrupt(self) -> None:
        selected = self.focused.selected_text if isinstance(self.focused, TextArea) else ""
        if self.mailbox.question and self.bench.console.input.text:
            self.bench.console.cancel_input()
        elif self.mailbox.question:  # the thread that asks may be a device's, which `interrupt` does not reach
            self.mailbox.entries.append(Entry("", KeyboardInterrupt))
        elif self._unfinished_inputs():
            dropped = len(self.mailbox.entries)
            self.mailbox.entries.clear()
            self.runner.interrupt()
            if dropped:
                self.mailbox.notice(f"{count(dropped, 'waiting input')} interrupted too; Up brings inputs back")
        elif text := selected or self.screen.get_selected_text():
            self.copy_to_clipboard(text)
        elif self.bench.console.has_focus_within and self.bench.console.input.text:
            self.bench.console.cancel_input()
        else:
            self.notify("Nothing is running. Ctrl-Q quits.")

    def action_help(self) -> None:
        self.push_screen(HelpScreen(self.bench.current_title))

    def action_toggle_theme(self) -> None:
        self.theme = (LIGHT if self.current_theme.dark else DARK).name

    def action_restore(self) -> None:
        if not self._abandoned:
            self.notify("There is no session to restore.")
            return
        self._run(partial(restore, self.session, self._abandoned.pop(0)))

    def _discard_abandoned(self) -> None:
        while self._abandoned:
            self._abandoned.pop().discard()

    def get_system_commands(self, screen: Screen[Any]) -> Iterator[SystemCommand]:
        for name, key in (PANE_KEYS | {"console": "Esc"}).items():
            yield SystemCommand(f"Go to {name.title()}", key, partial(self.bench.action_open, name))
        yield SystemCommand(
            "Register the kernel and trace again", "Ctrl-S in the Editor", self.bench.editor.action_apply
        )
        yield SystemCommand("Light or dark theme", "Ctrl-T", self.action_toggle_theme)
        yield SystemCommand("Other themes", "Choose from a list", self.action_change_theme)
        yield SystemCommand("Help", "F1", self.action_help)
        if self._abandoned:
            yield SystemCommand("Restore the unsaved session", "F8", self.action_restore)
            yield SystemCommand("Discard unsaved sessions", "Stop offering them", self._discard_abandoned)
        for command in COMMANDS.values():
            yield SystemCommand(command.name, command.summary, partial(self._start_typing, command.name))
        yield SystemCommand("Quit", "Ctrl-Q", self.exit)

    def _start_typing(self, command: str) -> None:
        self.bench.action_open("console")
        self.bench.console.input.set_text(f"{command} ")
