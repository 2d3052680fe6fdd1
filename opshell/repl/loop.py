"""The loop that reads an input and runs it, and what happens at its start and end."""

from __future__ import annotations

from opshell.repl.prompt import Prompt, PromptStreams
from opshell.shell.session import Session
from opshell.shell.session.bookkeeping import mention_edits
from opshell.shell.session.recovery import Journal
from opshell.shell.session.restoring import recoverable, restore
from opshell.shell.session.session import next_input_number
from opshell.shell.session.unfinished import asks_to_leave


def run_repl(session: Session, *, greet: bool = True) -> None:
    """The journal is closed only when the user leaves. After anything else it stays, for the next start to offer."""
    prompt = Prompt(session)
    session.output = PromptStreams(prompt)
    if session.journal is None:
        session.journal = Journal()
    try:
        if greet:
            engine = "PyTorch" if session.torch else "embedded"
            session.output.notice(f"opshell, {engine} engine. `help` lists commands, Tab completes, Ctrl-D leaves.")
            _offer_to_restore(session, prompt)
        while _read_and_run(session, prompt):
            mention_edits(session.workspace)
    except SystemExit:
        _leave(session, session.journal)
        raise
    _leave(session, session.journal)


def _read_and_run(session: Session, prompt: Prompt) -> bool:
    try:
        text = prompt.read(f"[{next_input_number()}] >>> ")
        if asks_to_leave(text, session.namespace):
            return False
        if text.strip():
            session.interact(text)
    except KeyboardInterrupt:
        session.output.notice("interrupted")
    except EOFError:
        return False
    return True


def _leave(session: Session, journal: Journal) -> None:
    from opshell.shell.session.leaving import keep_unsaved

    journal.close(keep=not keep_unsaved(session.workspace))


def _offer_to_restore(session: Session, prompt: Prompt) -> None:
    """Only a clear no throws anything away. An answer that is neither yes nor no is the first input."""
    journals = recoverable(session)
    if not journals:
        return
    newest = journals[0]
    session.show(newest)
    if not newest.statements:
        newest.discard()
        return
    older = f" and {len(journals) - 1} older" if len(journals) > 1 else ""
    try:
        answer = prompt.ask(f"Restore it? y: yes (default), n: discard it{older}, l: later ").strip()
    except (KeyboardInterrupt, EOFError):
        return
    if answer.lower() in ("", "y", "yes"):
        restore(session, newest)
    elif answer.lower() in ("n", "no"):
        for journal in journals:
            journal.discard()
    elif answer.lower() not in ("l", "later"):
        prompt.type_ahead(answer)
