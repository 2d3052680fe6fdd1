import io
import json
import subprocess
import sys

import pytest

from opshell import Session
from opshell.core.errors import CommandError, Place
from opshell.core.records import Problem
from opshell.core.views import Problems
from opshell.render import json_text, plain, progress
from opshell.render.lines import text_of, text_width, wrap
from opshell.render.streams import Streams
from opshell.render.times import mask_times


@pytest.fixture(scope="module")
def session():
    session = Session()
    session.run(
        "define f(Tensor x, Tensor[] others) -> Tensor\n"
        "impl f CompositeExplicitAutograd lambda x, others: x\n"
        "impl f CPU lambda x, others: x\n"
        "define g(Tensor x) -> Tensor\n"
        "x = ones(2)",
        "work.ops",
    )
    return session


def squeezed(text):
    return [" ".join(line.split()) for line in text.split("\n")]


def test_the_compact_table_folds_like_keys_and_names_what_is_shadowed(session):
    lines = squeezed(plain(session.run("table f")))
    assert len(lines) < 10
    assert lines[-3:-1] == ["CPU CPU lambda at work.ops:3", "shadows CompositeExplicitAutograd: lambda at work.ops:2"]
    assert any(line.startswith("Meta and ") and "CompositeExplicitAutograd" in line for line in lines)


def test_every_key_is_in_the_full_table_and_in_json(session):
    entries = json.loads(json_text(session.run("table f")))["entries"]
    assert (entries["XLA"]["from"], entries["BackendSelect"]["fallthrough"]) == ("CompositeExplicitAutograd", True)
    assert set(entries) <= {line.split()[0] for line in plain(session.run("table --all f")).split("\n")}


def test_why_goes_argument_by_argument_and_key_by_key(session):
    explanation = session.run("with no_grad(): pass\nwhy f(x, [x.to('xla')])")
    text = "\n".join(squeezed(plain(explanation)))
    assert "others[0] f32[2]@xla AutocastXLA, AutogradXLA, ADInplaceOrView, XLA" in text
    assert "× AutocastXLA excluded on this thread (from others[0])" in text
    assert "↓ BackendSelect falls through (from thread)" in text
    assert "BackendSelect" in json.loads(json_text(explanation))["skipped"]


def test_a_missing_kernel_comes_with_the_line_that_mends_it(session):
    lines = plain(session.run("why g(x)")).split("\n")
    assert (lines[0], lines[-1]) == ("user::g finds no kernel at CPU", "hint: impl g CPU CALLABLE")
    assert len(lines) < 14


@pytest.mark.parametrize(
    "command", ["table add.Tensor", "why x + x", "show add", "find conv", "keys", "help", "plugins"]
)
def test_drawings_fit_80_columns(session, command):
    assert 0 < max(map(text_width, plain(session.run(command), 80).split("\n"))) <= 80


def test_bench_can_be_masked(session):
    first = session.run("bench x + x")
    slower = first.timings[0]._replace(median_ns=4e9, dispatch_ns=1.0, kernel_ns=4e9, batches=3, calls=1)
    assert mask_times(plain(first)) == mask_times(plain(first._replace(timings=(slower,))))


def test_a_problem_has_a_code_a_caret_and_a_hint():
    place = Place("toy.yaml", 12, 9, "  - 漢字: rleu", 4)
    report = Problems([Problem("unknown-op", "error", "no op rleu", "did you mean relu?", place=place)], "toy.yaml")
    assert plain(report).split("\n") == [
        "error[unknown-op]: no op rleu",
        "  --> toy.yaml:12:9",
        "12 |   - 漢字: rleu",
        "   |           ^^^^",
        "  hint: did you mean relu?",
        "",
        "toy.yaml: 1 error, 0 warnings",
    ]
    assert json.loads(json_text(report))["problems"][0]["column"] == 9


def test_a_long_line_is_clipped_around_its_caret():
    error = CommandError("bad", place=Place("a.ops", 1, 5001, "x" * 5000 + "!" + "y" * 5000))
    *_, source, caret = plain(error, 80).split("\n")
    assert len(source) <= 80
    assert source[caret.index("^")] == "!"


def test_control_characters_are_harmless():
    assert plain(CommandError("[red]\x1b[2J\u202e\ud800:x:")) == "error: [red]␛[2J\ufffd?:x:"


def test_wrapping_keeps_every_word():
    lines = [text_of(line) for line in wrap([("one two ", ""), ("x" * 70, "key"), (", 漢字" * 20, "")], 30, 2)]
    assert max(map(text_width, lines)) <= 30
    assert "".join("".join(lines).split()) == "onetwo" + "x" * 70 + ",漢字" * 20


def test_an_ascii_stream_gets_ascii(session, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    Streams().record(session.run("trace x + x"))
    sys.stdout.seek(0)
    assert "` aten::add.Tensor" in sys.stdout.read()


def test_progress_gives_way_to_printed_text(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    screen = Screen()
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.showing_progress("hops", None) as advance:
        advance(4096)
        print("epoch 1")
    assert screen.getvalue() == "\r\x1b[Khops: 4,096\r\x1b[Kepoch 1\n"
    assert "write" not in vars(screen)


def test_a_pipe_imports_no_library_for_drawing():
    script = "trace ones(2) + 1\nimport sys; sys.exit(len({'rich', 'textual', 'prompt_toolkit'} & set(sys.modules)))"
    result = subprocess.run([sys.executable, "-m", "opshell", "-c", script], capture_output=True, text=True)
    assert result.returncode == 0
    assert "aten::add.Tensor" in result.stdout
    assert "\x1b" not in result.stdout
