import inspect
import sys

import pytest
from support.shell import failure, snapshot, start

import opshell

AXPY = """
define axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor
impl axpy CPU lambda x, y, alpha: alpha * x + y
x = tensor([1.0, 2.0])
"""


def test_top_level_values_are_printed_and_kept():
    session = start("1 + 1\nNone\n_ * 2; 'b'\nfor i in range(3):\n    i\ntable = 3\n(table)")
    assert session.output.values == [2, 4, "b", 3]


def test_a_script_stops_at_its_first_error():
    session = start()
    with pytest.raises(ZeroDivisionError):
        session.run("a = 1\n1 / 0\nb = 2")
    assert "a" in session.namespace and "b" not in session.namespace


def test_a_kernels_own_exception_passes_unchanged():
    session = start(AXPY + "fault = KeyError('mine')\nimpl axpy CPU:\n    raise fault")
    for text in ("axpy(x, x)", "trace axpy(x, x)", "why axpy(x, x)", "bench axpy(x, x)"):
        with pytest.raises(KeyError) as raised:
            session.run(text)
        assert raised.value is session.namespace["fault"]


def test_two_sessions_share_nothing():
    other = start()
    before = snapshot(other)
    start(AXPY + "backend toy\nimpl add.Tensor CPU lambda self, other, alpha: self * 0")
    assert snapshot(other) == before
    assert other.run("(ones(1) + 1).tolist()") == [2.0]
    with pytest.raises(opshell.OpshellError):
        other.run("ones(1, device='toy')")


def test_a_traceback_has_the_users_lines_and_no_others():
    session = start()
    script = AXPY + "impl axpy Autograd:\n    z = x\n    return helper()\ndef helper(): 1 / 0\ntrace axpy(x, x)"
    report = failure(session, script)
    assert report.kind == "ZeroDivisionError"
    assert [(frame.place.line, frame.function, frame.place.text) for frame in report.frames] == [
        (9, "", "trace axpy(x, x)"),
        (7, "axpy", "    return helper()"),
        (8, "helper", "def helper(): 1 / 0"),
    ]


def test_typed_code_has_source():
    session = start(AXPY + "def f(a):\n    return a\nimpl axpy CPU:\n    return x + y\nz = 1")
    block = session.workspace.engine.kernel_code("user::axpy", "CPU").function
    assert inspect.getsource(session.namespace["f"]) == "def f(a):\n    return a\n"
    assert inspect.getsource(block) == "def axpy(x, y, *, alpha):\n    return x + y\n"


@pytest.mark.parametrize(
    ("text", "line", "column", "said"),
    [
        ("\ntabel axpy", 2, 1, "did you mean table"),
        ("%tabel", 1, 0, "did you mean table"),
        ("table axyp", 1, 7, "did you mean user::axpy"),
        ("impl axpy CPU,CUDAA lambda x: x", 1, 15, "did you mean CUDA"),
        ("table --jsn axpy", 1, 7, "did you mean --json"),
        ("table axpy --json", 1, 12, "straight after"),
        ("table add", 1, 7, "add.Tensor"),
        ("trace --depth 0 x", 1, 15, "whole number"),
        ("undo twice", 1, 6, "did not expect twice"),
        ("impl axpy", 1, 10, "needs KEY"),
        ("impl axpy CPU:", 1, 0, "indented block"),
        ("impl axpy CPU\n    return x", 2, 0, "colon"),
        ("impl axpy CPU:\n    return (x +)", 2, 16, "invalid syntax"),
        ("trace x + * x", 1, 11, "invalid syntax"),
        ("define f(Tensor x, int64_t n) -> Tensor", 1, 20, "use `int`"),
        ("\ndefine f(Tensor x,\n  double n) -> Tensor", 3, 3, "use `float`"),
        pytest.param("\ny = 1" + " + 1" * 50_000, 2, 0, "too deeply", id="deep"),
        ("if x:\n    trace x", 2, 11, "left edge"),
    ],
)
def test_bad_input_gets_its_place_and_cause_and_changes_nothing(text, line, column, said):
    session = start(AXPY)
    before = snapshot(session)
    report = failure(session, text)
    assert (report.place.line, report.place.column) == (line, column)
    assert said in f"{report.message} {report.hint}"
    assert snapshot(session) == before


@pytest.mark.parametrize(
    ("text", "hint"), [("axyp(x)", "axpy"), ("relu(x)", "aten.relu"), ("trace(x)", "is a command"), ("x.shpe", "shape")]
)
def test_python_names_get_a_suggestion(text, hint):
    assert hint in failure(start(AXPY), text).hint


def test_a_kernel_that_calls_itself_gets_one_round_of_its_cycle():
    session = start(AXPY + "def again(x):\n    return axpy(x, x)\nimpl axpy Autograd:\n    return again(x)")
    report = failure(session, "axpy(x, x)")
    assert [frame.function for frame in report.frames] == ["", "axpy", "again"]
    assert "calls itself" in report.message and "redispatch" in report.hint
    assert session.run("undo\naxpy(x, x).tolist()") == [2.0, 4.0]


def test_plain_recursion_is_not_blamed_on_a_kernel():
    report = failure(start("def f(): f()"), "f()")
    assert "kernel" not in report.message and len(report.frames) == 2


def test_python_warnings_become_short_ones():
    session = start("import warnings\nwarnings.warn('take\\n  care')")
    assert session.output.warnings == ["take care"]


def test_an_interrupt_keeps_the_session():
    session = start(AXPY)
    assert not session.interact("raise KeyboardInterrupt")
    assert session.output.notices[-1] == "interrupted"
    assert failure(session, "raise GeneratorExit").kind == "GeneratorExit"
    assert session.run("axpy(x, x).tolist()") == [2.0, 4.0]


def test_a_python_file_is_the_main_program(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    program = tmp_path / "p.py"
    program.write_text(
        "import pickle, sys\nclass C: pass\nundo = 3\nundo\n"
        "seen = __name__, sys.argv[1:], type(pickle.loads(pickle.dumps(C()))) is C, ones(2).tolist()"
    )
    session, argv = start(), sys.argv
    session.run_file(program, ["a", "--b"])
    assert session.namespace["seen"] == ("__main__", ["a", "--b"], True, [1.0, 1.0])
    assert session.output.values == [] and sys.argv is argv


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_runs(tmp_path, encoding):
    script = tmp_path / "s.ops"
    script.write_text(AXPY + "impl axpy CPU:\n\treturn x - y\naxpy(x, x).tolist()", encoding, newline="\r\n")
    session = start()
    session.run_file(script)
    assert session.output.values == [[0.0, 0.0]]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("trace ones(1) --json", "--json must come straight after trace"),
        ("trace ones(1) --depth 2", "--depth must come straight after trace"),
        ("x = 1; trace ones(1)", "a line of its own"),
        ("define f(Tensor x) -> Tensor; f", "a line of its own"),
        ("impl relu lambda self: self", "a key such as CPU"),
        ("impl relu CPU: return self", "indented lines below"),
        ("impl relu Undefined lambda self: self", "Undefined takes no kernel"),
        ("table = 3\ntable", "write (table) for the variable"),
        pytest.param(
            "raise ExceptionGroup('both', [ValueError('first'), TypeError('second')])",
            "TypeError: second",
            marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 has no exception groups"),
        ),
    ],
)
def test_a_common_slip_is_named(text, said):
    report = failure(start(), text)
    assert said in " ".join([report.message, report.hint, *report.notes])


@pytest.mark.parametrize("call", ["len('a --json')", "len('a --op b')", "ones(1)  # --json"])
def test_a_flag_in_a_string_or_a_comment_is_no_flag(call):
    assert start().interact(f"trace {call}")


def test_postponed_annotations_hold_for_later_statements():
    session = start("from __future__ import annotations\ndef f(x: Unknown): pass")
    assert session.run("f.__annotations__") == {"x": "Unknown"}
    assert "Unknown" in failure(start(), "def f(x: Unknown): pass").message


def test_a_devices_name_is_what_pytorch_would_make_it():
    assert start("backend NPU").run("ones(1, device='npu').device.type") == "npu"
    assert "--torch" in start("backend npu2").output.warnings[0]


def test_a_name_that_is_imported_late_has_help():
    [section] = start().run("help register_fake").sections
    assert section.title.startswith("register_fake(op") and "Meta kernel" in section.code


def test_an_op_tells_what_pytorchs_does():
    session = start("define f.o(Tensor x, int[2]? size) -> Tensor\nimpl f.o CPU lambda x, size: x")
    assert session.run("f.o._opname, f.o._overloadname, [each.N for each in f.o._schema.arguments]") == (
        "f",
        "o",
        [None, 2],
    )
    assert session.run("[f.o.has_kernel_for_dispatch_key(key) for key in (DispatchKey.CPU, DispatchKey.XLA)]") == [
        True,
        False,
    ]


def test_run_takes_only_text(tmp_path):
    with pytest.raises(TypeError, match="run_file"):
        start().run(tmp_path)
