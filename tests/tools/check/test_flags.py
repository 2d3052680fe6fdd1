"""--strict, --ignore and their settings, --against, --device, globs, and what the report says was tested."""

import pytest
from support.checking import findings, labels, matching, report_of
from support.shell import failure, start
from support.tutorials import carry_out

from opshell.render import plain

OPS = """
define lib::twice(Tensor x) -> Tensor
impl lib::twice CPU lambda x: x + x
define lib::thrice(Tensor x) -> Tensor
impl lib::thrice CPU lambda x: np.multiply(x, 3, out=x) + 0
impl lib::thrice Autograd fallthrough
"""
WARNS = """
backend toy
define half(Tensor x) -> Tensor
impl half CPU,toy lambda x: x / 2
"""
SCALE = """
define scale(Tensor(a!) out, Tensor x, float by=2.0) -> ()
impl scale CPU:
    assert out.shape == x.shape
    out[...] = x * by
"""


def test_a_glob_gives_a_verdict_for_each_op():
    report, passed = report_of(start(OPS), "--quick lib::*")
    assert not passed
    assert {op["op"]: op["aspects"]["schema"] for op in report["ops"]} == {
        "lib::thrice": "failed",
        "lib::twice": "passed",
    }


def test_what_was_not_tested_is_skipped_with_its_reason():
    session = start(OPS + "impl lib::twice Autograd fallthrough")
    (op,) = report_of(session, "--quick twice")[0]["ops"]
    skipped = [aspect for aspect, status in op["aspects"].items() if status == "skipped"]
    assert {"values", "gradient", "fake", "compile", "vmap"} <= set(skipped) == set(op["skipped"])
    assert "--against" in op["skipped"]["values"]
    assert "skipped   values: there is no reference" in plain(session.output.records[-1])


def test_strict_fails_on_a_warning():
    assert [findings(start(WARNS), flags)[1] for flags in ("--quick", "--quick --strict")] == [True, False]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ("missing-autograd", {"lib::thrice"}),
        ("undeclared-mutation:lib::thr*", {"lib::twice"}),
        ("undeclared-mutation:other::*", {"lib::thrice", "lib::twice"}),
    ],
)
def test_ignore(rule, left):
    problems, _ = findings(start(OPS), f"--quick --ignore {rule} lib::*")
    assert {each["op"] for each in problems if each["severity"] == "error"} == left


def test_an_unknown_code_is_refused():
    assert "missing-autograd" in failure(start(OPS), "check --ignore missing-autograt twice").hint


@pytest.mark.parametrize(
    ("table", "passes"), [("strict = true", False), ('strict = true\nignore = ["missing-autograd:user::*"]', True)]
)
def test_settings_come_from_the_nearest_pyproject(table, passes, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(f"[tool.opshell]\n{table}")
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    assert findings(start(WARNS), "--quick")[1] == passes


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("strict = 1", "true or false"),
        ('ignore = "crash"', "must be a list"),
        ("fast = true", "no setting fast"),
        ("=", "cannot read"),
    ],
)
def test_a_wrong_setting_is_explained(table, words, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(f"[tool.opshell]\n{table}")
    monkeypatch.chdir(tmp_path)
    assert words in failure(start(WARNS), "check").message


@pytest.mark.parametrize(
    "reference", ["lambda x, by: x * by", "lambda out, x, by: out.copy_(x * by)", "lambda x, by: x.numpy() * by"]
)
def test_a_reference_may_write_the_buffer_or_return_its_values(reference):
    report, passed = report_of(start(f"{SCALE}plain = {reference}"), "--quick --against plain scale")
    assert passed and report["ops"][0]["aspects"]["values"] == "passed"


def test_a_reference_may_return_one_buffer_and_write_another():
    script = "define f(Tensor(a!) out, Tensor(b!) state) -> ()\nimpl f CPU:\n    state += 1; out[...] = state * 2\n"
    assert findings(start(script + "plain = lambda state: state.add_(1) * 2"), "--quick --against plain f")[1]


def test_the_reference_of_an_in_place_op_need_not_return_it():
    script = "define f(Tensor(a!) x) -> Tensor(a!)\nimpl f CPU:\n    x *= 2; return x\ndef plain(x): x.mul_(2)"
    assert findings(start(script), "--quick --against plain f") == ([], True)


def test_a_kernel_that_differs_from_its_reference_function():
    problems, _ = findings(start(f"{SCALE}def plain(x, by): return x * 2"), "--quick --against plain scale")
    assert matching(problems, "error[wrong-result]", "differs from plain when by is 0.5")


def test_a_reference_that_always_raises_is_not_a_pass():
    report, _ = report_of(start(f"{SCALE}def plain(x, by): return x.nothing"), "--quick --against plain scale")
    assert matching(report["problems"], "warning[unchecked]", "AttributeError")
    assert report["ops"][0]["aspects"]["values"] == "skipped"


def test_device_leaves_the_other_kernels_out():
    session = start(f"{WARNS}impl half toy lambda x: x\nimpl half Autograd fallthrough")
    assert labels(findings(session, "--quick half")[0], "error")
    report, passed = report_of(session, "--quick --device cpu half")
    assert passed and report["ops"][0]["devices"] == ["cpu"]


def test_the_manual(tmp_path):
    assert carry_out("check.md", tmp_path) == 2
