"""`opshell completion`."""

from __future__ import annotations

import contextlib
import io
import re
from importlib import import_module

from opshell.cli.options import OPTIONS, SUBCOMMANDS, Options
from opshell.cli.parser import Parser

# Where it offers nothing, the shell completes a file's name.
_BASH = """\
_opshell() {{
    local word words subcommand= typed=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}}
    for word in "${{COMP_WORDS[@]:1:$((COMP_CWORD-1))}}"; do
        case $word in {names}) subcommand=$word; break;; esac
    done
    case $subcommand:$before:$typed in
        {valued}) words=;;
        :*:-*) words="{options}";;
        :*) words="{subcommands}";;
        completion:*) words="bash zsh";;
{flags}
        *) words=;;
    esac
    COMPREPLY=($(compgen -W "$words" -- "$typed"))
}}
complete -o default -F _opshell opshell
"""
_ZSH_START = """\
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
autoload -Uz bashcompinit && bashcompinit
"""


def main(argv: list[str], options: Options) -> int:
    parser = Parser("completion", 'Print a script that completes this command line: eval "$(opshell completion bash)"')
    parser.add_argument("shell", choices=("bash", "zsh"))
    shell = parser.parse_args(argv).shell
    script = _BASH.format(
        names="|".join(SUBCOMMANDS),
        valued="|".join(f":{name}:*" for name, (value, _) in OPTIONS.items() if value),
        options=" ".join(OPTIONS),
        subcommands=" ".join(SUBCOMMANDS),
        flags="\n".join(f'        {name}:*:-*) words="{" ".join(flags_of(name))}";;' for name in SUBCOMMANDS),
    )
    print(_ZSH_START * (shell == "zsh") + script, end="")
    return 0


def flags_of(subcommand: str) -> list[str]:
    """A subcommand's flags. They are read from its help, since its parser exists only inside its `main`."""
    with contextlib.redirect_stdout(io.StringIO()) as page, contextlib.suppress(SystemExit, ModuleNotFoundError):
        import_module(f"opshell.cli.{subcommand}").main(["--help"], Options())
    lines = re.findall(r"(?m)^  (-\S.*?)(?:  |$)", page.getvalue())
    return [flag for line in lines for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", line)]
