"""Bad files and bad surroundings get a short message and the right exit code."""

import json
import os
import re
import resource
from pathlib import Path

import pytest
from support.shell import opshell

from opshell.cli import main

HEAD = "backend: XLA\ncpp_namespace: toy\n"
ALIASES = "a0: &a0 [abs, abs]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
BINARY = bytes(range(256)) * 4
YAML_READERS = {
    "lint": ["lint", "bad.yaml"],
    "fix": ["lint", "--fix", "bad.yaml"],
    "stubs": ["stubs", "-s", "bad.yaml", "-o", "out"],
    "coverage": ["coverage", "bad.yaml"],
    "load": ["-c", "load bad.yaml"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def short(text):
    assert len(text) < 1000 and not re.search(r"Traceback|OPSHELL_TRACEBACK|\.py:\d", text), text
    return text


def in_two_gigabytes():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


@pytest.mark.parametrize("reader", YAML_READERS)
@pytest.mark.parametrize(
    ("content", "code", "said"),
    [
        (b"", 1, "empty"),
        (BINARY, 2, "binary"),
        (f"{HEAD}supported: &a\n  - *a\n".encode(), 1, "cyclic"),
        (f"{HEAD}supported:\n\t- abs\n".encode(), 1, "bad.yaml:4:1"),
        (b"backend: !!python/object/apply:os.mkdir [ran]\n", 1, "is not allowed"),
    ],
    ids=["empty", "binary", "cyclic", "tab", "code"],
)
def test_a_bad_yaml(reader, content, code, said, capsys):
    Path("bad.yaml").write_bytes(content)
    assert main(YAML_READERS[reader]) == code
    assert said in short("".join(capsys.readouterr()))
    assert os.listdir() == ["bad.yaml"] and Path("bad.yaml").read_bytes() == content


def test_a_yaml_past_a_limit_is_refused_in_little_memory():
    files = {
        "aliases.yaml": HEAD + ALIASES + "supported: *a29\n",
        "flow.yaml": "supported: " + "[" * 200_000 + "]" * 200_000,
        "block.yaml": "supported:\n" + "- " * 200_000 + "abs",
        "lines.yaml": HEAD + "supported:\n" + "- abs\n" * 2_000_000,
        "size.yaml": HEAD + "#" * (16 << 20),
    }
    for name, text in files.items():
        Path(name).write_text(text)
    result = opshell("lint", "--json", *files, preexec_fn=in_two_gigabytes)
    problems = json.loads(result.stdout)["problems"]
    assert [problem["file"] for problem in problems] == list(files)
    assert all("limit of" in problem["message"] and problem["severity"] == "error" for problem in problems)
    assert result.returncode == 2


@pytest.mark.parametrize(
    ("content", "code", "said"),
    [
        (b"", 0, ""),
        (BINARY, 2, "binary"),
        (b"load bad.ops", 1, "load each other"),
        (b"define f(int" + b"[]" * 50_000 + b" x) -> ()", 1, "limit of 32"),
        (b"x = " + b"(" * 50_000 + b")" * 50_000, 1, "too many nested"),
        (b"x = " + b"1+" * 50_000 + b"1", 1, "too deeply"),
        (rb'define f(str s="\x1b") -> ()', 1, "no escape"),
        (b"import json\njson.loads('{')", 1, "bad.ops:2"),
        (b"ones(4).as_strided([2], [1], 3)", 1, "outside its storage"),
        (b"empty(2**62, 2**62)", 1, "not enough memory"),
    ],
    ids=["empty", "binary", "cycle", "type", "brackets", "sum", "escape", "library", "view", "size"],
)
def test_a_bad_script(content, code, said, capsys):
    Path("bad.ops").write_bytes(content)
    assert main(["run", "bad.ops"]) == code
    out, err = capsys.readouterr()
    assert not out and said in short(err)


@pytest.mark.parametrize("call", ["ones(10**9)", "ones(1).expand(10**5, 10**5) + 1"])
def test_a_tensor_too_large_for_memory(call):
    result = opshell("-c", call, preexec_fn=in_two_gigabytes)
    assert result.returncode == 1 and "GiB" in short(result.stderr)


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["lint"], "required: YAML"),
        (["demo", "now"], "unrecognized arguments: now"),
        (["run", "--torch", "a.ops"], "write opshell --torch run …"),
        (["lint", "--native-functions", "n.yaml", "a.yaml"], "write opshell --native-functions FILE lint …"),
        (["run", "a.yaml"], "opshell --load a.yaml"),
        (["a.yaml"], "opshell lint a.yaml"),
        (["--load", "absent.py", "-c", "1"], "cannot read absent.py"),
    ],
)
def test_a_wrong_call_shows_no_source_line(argv, said, capsys):
    assert main(argv) == 2
    err = short(capsys.readouterr().err)
    assert said in err and "-->" not in err


def test_users_text_stays_text(capsys):
    script = (
        'define f(Tensor x, str s="[bold]:x:[/]") -> Tensor\nshow f\n'
        "impl f CPU:\n    raise ValueError(s + chr(27) + '[2J')\ntrace f(ones(1))"
    )
    assert main(["-c", script]) == 1
    out, err = capsys.readouterr()
    assert 'str s="[bold]:x:[/]"' in out and "ValueError: [bold]:x:[/]" in err
    assert "\x1b" not in out + err


def test_a_class_of_a_typed_script_can_be_pickled(capsys):
    assert main(["-c", "import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A"]) == 0
    assert capsys.readouterr().out == "True\n"


def test_a_script_knows_its_file(capsys):
    Path("a.ops").write_text("print(__file__)")
    assert main(["run", "a.ops"]) == 0
    assert capsys.readouterr().out == os.path.abspath("a.ops") + "\n"


def test_a_locale_without_unicode():
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = opshell("-c", "len('é')\ntrace ones(1)", env=environment)
    assert result.stdout.startswith("1\n") and "` aten::ones" in result.stdout, result.stderr
    assert result.stdout.isascii() and "\\" not in result.stdout
