"""opshell in a real pseudo-terminal, with a screen to read."""

import os
import sys
import time

import pexpect
import pyte

PATIENCE_SECONDS = 60


class Terminal:
    def __init__(self, *arguments, cwd=None, columns=80, rows=40, **variables):
        environment = {
            name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")
        }
        environment |= {"TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1", **variables}
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.process = pexpect.spawn(
            sys.executable, ["-m", "opshell", *arguments], cwd=cwd, env=environment, dimensions=(rows, columns)
        )
        self.process.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    @property
    def cursor_line(self):
        return self.screen.display[self.screen.cursor.y][: self.screen.cursor.x]

    def send(self, keys):
        self.process.send(keys)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline and self._read(), f"the screen stayed at:\n{self.text}"

    def exit_code(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._read():
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
        return self.process.wait()

    def hang_up(self):
        """Close the terminal's window, and give the exit code."""
        self.process.ptyproc.fileobj.close()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.isalive():
            assert time.monotonic() < deadline, "still running"
            time.sleep(0.05)
        return self.process.exitstatus

    def _read(self):
        try:
            self._stream.feed(self.process.read_nonblocking(65536, timeout=0.1))
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            return False
        return True
