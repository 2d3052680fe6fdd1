"""The look of each role, as rich styles. A terminal's own sixteen colours suit its background, light or dark."""

TERMINAL = {
    "title": "bold",
    "dim": "dim",
    "guide": "bright_black",
    "op": "bold",
    "key": "cyan",
    "user": "green",
    "argument": "",
    "time": "",
    "bar": "blue",
    "good": "green",
    "warning": "bold yellow",
    "error": "bold red",
    "hint": "bold cyan",
    "code": "magenta",
    "mark": "yellow",
    "command": "bold blue",
    "keyword": "magenta",
    "string": "green",
    "number": "yellow",
}
