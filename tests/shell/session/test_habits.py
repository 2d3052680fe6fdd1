"""What somebody who is used to PyTorch and IPython types first."""

import os
import re
import subprocess

import pytest
from support.both_engines import on_both_engines, type_in
from support.shell import failure, opshell, start

from opshell.cli import main
from opshell.core.keys import ALIAS_KEYS, RUNTIME_KEYS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize(
    "statement",
    [
        "trace t.relu()",
        "trace model(t)",
        "trace:\n    y = t + 1",
        "why t.relu()",
        "keys t",
        "aten.relu(t)",
        "ones(2) + t",
        "check aten.relu(t)",
        "verify model(t)",
        "record calls.samples model(t)",
        "backend toy\ncoverage model(t)",
    ],
)
def test_pytorchs_tensors_on_the_embedded_engine_are_explained(statement):
    setup = "import torch\nt, model = torch.ones(2), torch.nn.ReLU()"
    said = " ".join(type_in("embedded", setup, statement)[1].split())
    assert "not PyTorch's" in said and "restart --torch" in said and "no hops" not in said


@pytest.mark.usefixtures("torch")
def test_importing_torch_on_the_embedded_engine_warns_once():
    first, second = type_in("embedded", "from torch import nn", "import torch")
    assert "not PyTorch's" in first and "restart --torch" in first and second == ""


def test_an_op_that_only_pytorch_has_points_to_its_engine(torch):
    library = torch.library.Library("habits", "FRAGMENT")
    library.define("f(Tensor x) -> Tensor")
    hints = [failure(start(), statement).hint for statement in ("table habits::f", "check habits::*")]
    library._destroy()
    assert [hint.startswith("PyTorch has it") and "--torch" in hint for hint in hints] == [True, True]


def test_a_program_in_place_of_a_subcommand_points_to_trace():
    done = opshell("model.py")
    assert done.returncode == 2 and "`opshell trace model.py`" in done.stderr


@on_both_engines
@pytest.mark.parametrize("question", ["relu?", "?relu", "aten.relu?", "help relu", "help aten::relu"])
def test_a_question_about_an_op_shows_its_schema(engine, question):
    assert "aten::relu(Tensor self) -> Tensor" in type_in(engine, question)[0]


def test_two_question_marks_show_the_source():
    assert "return 6 * 7" in type_in("embedded", "def f():\n    return 6 * 7", "f??")[1]


def test_a_shell_command_prints(folder):
    (folder / "here.txt").touch()
    assert type_in("embedded", "!ls") == ["here.txt"]


def test_a_shell_command_that_fails_is_an_error():
    assert "exit code 3" in failure(start(), "!exit 3").message


def test_cd_goes_there_and_back(folder):
    (folder / "a b").mkdir()
    assert type_in("embedded", "cd 'a b'", "cd -") == [str(folder / "a b"), str(folder)]


def test_history_lists_statements_and_marks_failures():
    listing = type_in("embedded", "x = 1", "1 / 0", "history")[-1]
    assert re.fullmatch(r"\[\d+\] +x = 1\n\[\d+\] +1 / 0  # failed", listing)


def test_history_takes_a_pattern():
    assert type_in("embedded", "apple = 1", "pear = 2", "history pea")[-1].split()[1:] == ["pear", "=", "2"]


@on_both_engines
@pytest.mark.parametrize(
    ("name", "op"),
    [("torch.nn.functional.gelu", "gelu"), ("torch.relu", "relu"), ("torch.linalg.vector_norm", "linalg_vector_norm")],
)
def test_table_takes_a_pytorch_function(engine, name, op):
    assert type_in(engine, f"table {name} CPU")[0].startswith(f"aten::{op}(")


@pytest.mark.parametrize(
    ("statement", "hint"),
    [("%timeit ones(1)", "bench"), ("%%time", "bench"), ("%run x.py", "load"), ("ls", "!ls"), ("pip list", "!pip")],
)
def test_a_magic_points_to_its_counterpart(statement, hint):
    assert hint in failure(start(), statement).hint


@on_both_engines
@pytest.mark.parametrize(
    "body", ["x.relu()", "x.sum(dim=0)", "x.size(0)", "x.contiguous()", "x.view(-1)", "x.device.type"]
)
def test_a_tensor_method_in_a_numpy_kernel_names_the_flag(engine, body):
    said = type_in(engine, f"define f(Tensor x) -> Tensor\nimpl f CPU lambda x: {body}", "f(ones(2))")[1]
    assert "gets numpy arrays" in said and "--tensors" in said


def test_an_array_outside_a_kernel_is_not_blamed_on_one():
    assert "--tensors" not in failure(start(), "np.ones(2).relu()").hint


@pytest.mark.parametrize("statement", ["histogram_of", "model", "loss", "help banana", "table banana"])
def test_a_distant_name_is_not_suggested(statement):
    assert "did you mean" not in failure(start(), statement).hint


@pytest.mark.parametrize(
    "word", ["fallthrough", "hop", "hops", "inferred", "shadowed", "stand-in", "missing", "fallback"]
)
def test_help_knows_a_word_of_the_output(word):
    assert word.removesuffix("s") in start().run(f"help {word}").sections[0].title


def test_help_takes_a_term_of_several_words():
    assert [section.title for section in start().run("help fake kernel").sections] == ["fake", "kernel"]


def test_help_knows_every_key():
    session = start()
    titles = {key: session.run(f"help {key}").sections[0].title for key in (*RUNTIME_KEYS, *ALIAS_KEYS)}
    assert [key for key, title in titles.items() if not title.startswith(f"{key}, ")] == []


def test_a_failed_check_is_reported_once():
    setup = "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x\nimpl f Autograd fallthrough"
    said = type_in("embedded", setup, "check --quick f")[1]
    assert said.count("undeclared-alias") == said.count("1 error") == 1


@pytest.mark.parametrize(
    ("words", "expected"),
    [("tr", ["trace"]), ("--to", ["--torch"]), ("--torch check --str", ["--strict"]), ("run my", [])],
)
def test_bash_completes_the_command_line(words, expected, completion_script):
    ask = f'COMP_WORDS=(opshell {words}); COMP_CWORD={len(words.split())}; _opshell; echo "${{COMPREPLY[@]}}"'
    done = subprocess.run(["bash", "-c", completion_script + ask], capture_output=True, text=True, env=os.environ)
    assert done.stdout.split() == expected, done.stderr


@pytest.fixture(scope="module")
def completion_script():
    return opshell("completion", "bash").stdout


def test_quitting_pythons_debugger_is_no_error():
    assert type_in("embedded", "import bdb; raise bdb.BdbQuit") == ["interrupted"]


def test_quitting_pythons_debugger_ends_a_script_as_an_interrupt_does(capsys):
    assert (main(["-c", "import bdb; raise bdb.BdbQuit"]), capsys.readouterr().err) == (130, "interrupted\n")


@pytest.mark.parametrize("typed", ["import pdb; pdb.pm()", "from pdb import pm; pm()", "import pdb as p; p.pm()"])
def test_a_post_mortem_is_saved_as_a_comment(typed, folder, monkeypatch):
    monkeypatch.setattr("pdb.post_mortem", lambda traceback: None)
    session = start()
    failure(session, "1 / 0")
    session.run(f"{typed}\nsave s.ops")
    assert (folder / "s.ops").read_text().endswith(f"\n# {typed}\n")


def test_a_function_of_the_users_named_pm_is_saved(folder):
    start("def pm(): pass\npm()\nsave s.ops")
    assert (folder / "s.ops").read_text().endswith("\npm()\n")


@pytest.mark.parametrize("typed", ["load train.py", "import argparse; argparse.ArgumentParser().parse_args(['--x'])"])
def test_only_an_exit_that_is_typed_ends_the_session(typed, folder):
    (folder / "train.py").write_text("import sys; sys.exit(2)")
    assert "SystemExit: 2" in type_in("embedded", typed)[0]


def test_table_takes_a_tensors_method():
    assert start("x = ones(1)").run("table x.relu").table.op == "aten::relu"


@pytest.mark.parametrize("typed", ["cd my ops", "load my ops.py"])
def test_a_path_with_spaces_asks_for_quotes(typed):
    assert "in quotes" in failure(start(), typed).hint
