import ast
import random

import pytest

from opshell.core.errors import Place
from opshell.shell.session.splitter import command_name, is_complete, normalize, pasted_output, split
from opshell.shell.session.statements import parse_command


def parts(text):
    return [(statement.line, statement.command, statement.text) for statement in split(text)]


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("table add", "table"),
        ("table", "table"),
        ("table\tadd", "table"),
        ("trace (x + x).relu()", "trace"),
        ("trace -x", "trace"),
        ("trace:", "trace"),
        ("why:  # a block", "why"),
        ("%table", "table"),
        ("%table = 3", "table"),
        ("%nonsense", "nonsense"),
        ("table = 3", None),
        ("table += 1", None),
        ("table //= 2", None),
        ("table @= m", None),
        ("table: int = 3", None),
        ("table(3)", None),
        ("table.x", None),
        ("tables add", None),
        (" table add", None),
    ],
)
def test_command_or_python(line, command):
    assert command_name(line) == command


PIECES = [
    (None, "x = 1"),
    (None, "table = 'trace x:'"),
    (None, 's = """\ntrace x\n>>> y\n\n# not a comment (\n"""'),
    (None, "y = [\ntable\n,\n# a ) in a comment\n2]"),
    (None, "z = 1 + \\\nkeys"),
    (None, "q = 'a\\'b(' + \"\\\\\""),
    (None, "if x:\n    a = 1\n\n# a comment\nelif y:\n\tpass\nelse:\n    a = 2"),
    (None, "try: pass\nexcept E: pass\nfinally: pass"),
    (None, "@first\n@second(\n1)\ndef f():\n    undo\n\n    return ':'"),
    (None, "d = {1:\n2}  # trace x:"),
    ("undo", "undo"),
    ("find", "find conv[12"),
    ("load", "load it's.ops"),
    ("define", 'define f(Tensor x,\nstr s="#(") -> Tensor'),
    ("impl", "impl f CPU:  # the body\n    y = (x +\n1)\n\n    return y"),
    ("impl", "impl f CPU lambda x: x[1:]"),
    ("trace", "trace --op 'aten::*' f(\n  x)"),
]


@pytest.mark.parametrize("seed", range(20))
def test_a_script_falls_apart_into_the_statements_it_was_made_of(seed):
    rng = random.Random(seed)
    expected, text = [], ""
    for command, piece in rng.choices(PIECES, k=30):
        text += rng.choice(["", "\n", "# trace (\n", "  \n\n"])
        expected.append((text.count("\n") + 1, command, piece))
        text += piece + "\n"
    assert parts(text) == expected
    assert parts("\ufeff" + text.replace("\n", "\r\n")) == expected


@pytest.mark.parametrize("module", [ast, random, pytest])
def test_plain_python_keeps_its_meaning(module):
    with open(module.__file__, encoding="utf-8") as file:
        source = file.read()
    nodes = [node for statement in split(source) for node in ast.parse(statement.text).body]
    assert list(map(ast.dump, nodes)) == list(map(ast.dump, ast.parse(source).body))


def test_any_text_splits_without_losing_a_line():
    rng = random.Random(0)
    tokens = [*"()[]{}'\"\\#:@% \t\n\n\n=x", '"""', "trace ", "impl ", "else", ">>> ", "... ", "\r", "\f", "é"]
    for _ in range(3000):
        text = "".join(rng.choices(tokens, k=rng.randrange(30)))
        lines = normalize(text).split("\n")
        for statement in split(text):
            own = statement.text.split("\n")
            span = slice(statement.line - 1, statement.line - 1 + len(own))
            assert lines[span] == own
            lines[span] = [""] * len(own)
        assert all(line.strip()[:1] in ("", "#") for line in lines)
        assert is_complete(text) in (True, False)


def test_a_pasted_transcript_loses_its_prompts_and_its_old_output():
    text = ">>> impl f CPU:\n...     return x\n...\nattached a kernel\n>>> f(x)\ntensor([1.])\n"
    assert parts(text) == [(1, "impl", "impl f CPU:\n    return x"), (5, None, "f(x)")]
    assert pasted_output(text) == 2


@pytest.mark.parametrize(
    "text",
    [
        ">>> x = 1\nimpl f CPU:\n    return x\nf(x)",
        "x = 1\n>>> impl f CPU:\n...     return x\nf(x)",
        ">>> x = 1\n>>> impl f CPU:\n    return x\n>>> f(x)",
        ">>> x = 1\n>>> impl f CPU:\n>>>     return x\n>>> f(x)",
        "    x = 1\n    impl f CPU:\n        return x\n    f(x)",
    ],
)
def test_code_among_prompts_is_kept(text):
    assert [statement.text for statement in split(text)] == ["x = 1", "impl f CPU:\n    return x", "f(x)"]


@pytest.mark.parametrize("text", ["", "x", "undo", "impl f CPU lambda x: x", "impl f CPU:\n    return x\n", "'open"])
def test_complete(text):
    assert is_complete(text)


@pytest.mark.parametrize(
    "text", ["f(", "define f(Tensor x,", "'''a\n", "x = \\", "trace:", "impl f CPU:\n    return x", "if x:\n  y", "@f"]
)
def test_incomplete(text):
    assert not is_complete(text)


@pytest.mark.parametrize(
    ("line", "name", "path"),
    [
        (r"load C:\new\toy.yaml", "WHAT", r"C:\new\toy.yaml"),
        (r'save "C:\My Ops\a.ops"', "FILE", r"C:\My Ops\a.ops"),
        (r"export \\server\share\ops.py", "FILE", r"\\server\share\ops.py"),
        (r"trace --chrome C:\temp\t.json f(x)", "--chrome", r"C:\temp\t.json"),
        (r"load C:\Program(x86\a.ops", "WHAT", r"C:\Program(x86\a.ops"),
        ("cd C:\\ops\\", "FOLDER", "C:\\ops\\"),
        ("cd D:", "FOLDER", "D:"),
    ],
)
def test_a_windows_path_is_one_word(line, name, path):
    statement, _ = split(f"{line}\nx = 1")
    assert parse_command(statement, Place(text=line)).word(name) == path
