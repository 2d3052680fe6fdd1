"""`opshell tui [FILE]`"""

from __future__ import annotations

import sys

from opshell.cli.options import Options
from opshell.cli.parser import Parser
from opshell.core.errors import UsageError
from opshell.core.files import read_text
from opshell.render.streams import Streams


def main(argv: list[str], options: Options) -> int:
    parser = Parser("tui", "The full-screen workbench.")
    parser.add_argument("file", metavar="FILE", nargs="?", help="a script to run first")
    file = parser.parse_args(argv).file
    if file is not None:
        read_text(file)  # so that a wrong name is reported before the screen is taken
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("the workbench needs a terminal", hint="`opshell run FILE` runs a script without one")

    from opshell.tui.app import WorkbenchApp
    from opshell.tui.output import Mailbox
    from opshell.tui.runner import Runner

    runner, mailbox = Runner(), Mailbox()
    session = runner.submit(options.session).result()
    with mailbox.as_file_descriptors():
        app = WorkbenchApp(session, runner, mailbox, file)
        app.run()
    if app.close_journal():
        Streams().notice("the session was not saved, so the next start will offer it back")
    return app.return_code or 0
