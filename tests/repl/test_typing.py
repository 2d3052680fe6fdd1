"""Completion, hints, highlighting and indenting, without a terminal."""

import random

import pytest

from opshell import Session
from opshell.core.files import state_folder
from opshell.render.lines import text_of
from opshell.shell.session.completion import complete, describe
from opshell.shell.session.highlighting import highlight
from opshell.shell.session.hints import hint
from opshell.shell.session.input_history import load_inputs, store_input
from opshell.shell.session.unfinished import excess_indent, next_indent


@pytest.fixture(scope="module")
def session():
    session = Session()
    session.run("define axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor\nbackend toy\nweights = ones(2)")
    return session


@pytest.mark.parametrize(
    ("text", "prefix", "first"),
    [
        ("tra", "tra", "trace"),
        ("%ta", "ta", "table"),
        ("trace --su", "--su", "--summary"),
        ("table a", "a", "axpy"),
        ("table add.Te", "add.Te", "add.Tensor"),
        ("table aten::relu6", "aten::relu6", "aten::relu6"),
        ("show torch.ops.user.", "torch.ops.user.", "torch.ops.user.axpy"),
        ("impl axpy CPU,autogradcp", "autogradcp", "AutogradCPU"),
        ("impl axpy t", "t", "toy"),
        ("impl axpy CPU fallt", "fallt", "fallthrough"),
        ("fallback toy c", "c", "cpu"),
        ("define f(Ten", "Ten", "Tensor"),
        ("help tra", "tra", "trace"),
        ("trace axpy(wei", "wei", "weights"),
        ("weights.sha", "sha", "shape"),
        ("for i in x:\n    np.maxim", "maxim", "maximum"),
        ("ops.user.", "", "axpy"),
        ("ops.aten.add.Te", "Te", "Tensor"),
    ],
)
def test_completion(session, text, prefix, first):
    found = complete(text, session)
    assert (found.prefix, found.choices[0].text) == (prefix, first)


@pytest.mark.parametrize("text", ["x = tra", "# wei", "1.", "nothing.", "f(x).", "undo "])
def test_nothing_to_complete(session, text):
    assert complete(text, session).choices == []


def test_paths_complete_in_commands_and_strings(session, tmp_path, monkeypatch):
    (tmp_path / "my ops").mkdir()
    (tmp_path / "my ops" / "toy.yaml").touch()
    monkeypatch.chdir(tmp_path)
    assert complete("export m", session).choices[0].text == '"my ops"/'
    assert complete('load "my ops"/t', session).choices[0].text == '"my ops"/toy.yaml'
    assert complete("open('my ops/t", session).choices[0].text == "my ops/toy.yaml"


def test_an_op_is_described_by_its_schema(session):
    assert describe(complete("table relu6_", session).choices[0], session) == "(Tensor(a!) self) -> Tensor(a!)"


@pytest.mark.parametrize(
    ("text", "current"),
    [
        ("axpy(", "Tensor x"),
        ("trace axpy(tensor([1, 2]), ", "Tensor y"),
        ("axpy(x, ',', alpha=", "float alpha=1.0"),
        ("ops.aten.add.Scalar(weights, [1, ", "Scalar other"),
        ("weights.transpose(0, ", "int dim1"),
        ("(weights + 1).mm(", "Tensor mat2"),
    ],
)
def test_the_hint_lights_the_current_argument(session, text, current):
    assert [piece for piece, role in hint(text, session) if role == "hint"] == [current]


def test_commands_hint_at_their_usage_or_their_op(session):
    assert text_of(hint("table ", session)).startswith("table [--json]")
    assert text_of(hint("impl relu toy:\n    return ", session)) == "relu(Tensor self) -> Tensor"
    assert hint("axpy(x, y)", session) == []


@pytest.mark.parametrize(
    ("text", "indent"),
    [("trace:  # note", 4), ("if a:\n    b", 4), ("if a:\n    return", 0), ("if a:\n    f(1,", 8), ("'''a:", 0)],
)
def test_indent(text, indent):
    assert next_indent(text) == " " * indent


def test_else_finds_its_if():
    assert excess_indent("def f():\n    if a:\n        b\n        else:") == 4
    assert excess_indent("def f():\n    if a:\n        return b\n    else:") == 0


def test_any_text_can_be_typed(session):
    pieces = ["impl ", "trace ", "define ", "load ", "axpy", "ops", "CPU", "--op ", *"%\n\t ()[]'\"#:.,\\=*é\x1b\0"]
    choose = random.Random(0)
    for _ in range(600):
        text = "".join(choose.choices(pieces, k=choose.randint(0, 7)))
        assert "\n".join("".join(piece for piece, _ in line) for line in highlight(text)) == text
        assert text.endswith(complete(text, session).prefix)
        assert text_of(hint(text, session)).isprintable()
        assert not next_indent(text).strip()


def test_history_outlives_a_damaged_line():
    store_input("if a:\n    b")
    with open(f"{state_folder()}/history.jsonl", "ab") as file:
        file.write(b'"cut sho\xff\n')
    store_input("é")
    assert load_inputs() == ["if a:\n    b", "é"]
