"""docs/commands.md has every command, subcommand and flag, and its examples print what it shows."""

import re

import pytest
from support.both_engines import code_blocks, type_in
from support.tutorials import DOCS

from opshell.cli.completion import flags_of
from opshell.cli.options import OPTIONS, SUBCOMMANDS
from opshell.shell.commands.registry import COMMANDS
from opshell.shell.session.splitter import split

REFERENCE = (DOCS / "commands.md").read_text(encoding="utf-8")
LANGUAGE, _, COMMAND_LINE = REFERENCE.partition("\n## The command line\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_listed_with_its_usage(name):
    assert f"\n| `{COMMANDS[name].usage}`" in LANGUAGE


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_a_subcommand_is_listed_with_its_flags(name):
    row = re.search(rf"^\| `{name}\b.*", COMMAND_LINE, re.MULTILINE)[0]
    flags = {flag for flag in flags_of(name) if "_" not in flag} - {"-h", "--help", "--namespace"}  # other spellings
    assert set(re.findall(r"[` ](--?[a-z][\w-]*)", row)) == flags


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_listed(name):
    assert f"\n| `{name}" in COMMAND_LINE


def test_the_commands_that_yield_to_a_variable_are_listed():
    listed = re.search(r"has a variable named (.*?), a\s+statement", REFERENCE, re.DOTALL)[1]
    assert set(re.findall(r"`(\w+)`", listed)) == {name for name, each in COMMANDS.items() if each.yields} - {"break"}


def test_the_examples_print_what_is_shown():
    typed = [statement.text for block in code_blocks("commands.md", "ops") for statement in split(block)]
    shown, listed = "\n".join(type_in("embedded", *typed)), code_blocks("commands.md", "text")

    def words(text):
        return " ".join(re.sub(r"<input \d+>", "", text).split())

    assert len(listed) == 4 and [block for block in listed if words(block) not in words(shown)] == []
