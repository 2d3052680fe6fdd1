"""Read, run, and again."""

from __future__ import annotations

from opshell.repl.prompt import Prompt, PromptStreams
from opshell.shell.session import Session
from opshell.shell.session.recovery import Journal
from opshell.shell.session.restoring import recoverable, restore
from opshell.shell.session.unfinished import asks_to_leave


def run_repl(session: Session) -> None:
    """The journal is closed only when the user leaves. After anything else it stays, for the next start to offer."""
    engine = "PyTorch" if session.workspace.engine.name == "pytorch" else "embedded"
    session.output.notice(f"opshell, {engine} engine. `help` lists commands, Tab completes, Ctrl-D leaves.")
    prompt = Prompt(session)
    session.output = PromptStreams(prompt)
    journal = session.journal = Journal()
    try:
        _offer_to_restore(session, prompt)
        while _read_and_run(session, prompt):
            pass
    except SystemExit:
        journal.close()
        raise
    journal.close()


def _read_and_run(session: Session, prompt: Prompt) -> bool:
    try:
        text = prompt.read()
        if asks_to_leave(text, session.namespace):
            return False
        session.interact(text)
    except KeyboardInterrupt:
        session.output.notice("interrupted")
    except EOFError:
        return False
    return True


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
