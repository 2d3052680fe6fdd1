"""`!COMMAND`"""

from __future__ import annotations

import subprocess
import sys

from opshell.core.errors import CommandError


def run_in_shell(command: str) -> None:
    """The command gets the terminal if the session has it. Otherwise its output goes where `print` writes."""
    if not command.strip():
        raise CommandError("a shell command must follow the !", hint="for example: !ls")
    sys.stdout.flush()
    if sys.stdout is sys.__stdout__:
        code = subprocess.run(command, shell=True, check=False).returncode
    else:
        with subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                sys.stdout.write(line)
        code = process.returncode
    if code:
        raise CommandError(f"the shell command ended with exit code {code}")
