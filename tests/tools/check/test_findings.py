"""`--quick` finds each ordinary kind of fault, with a call that shows it again, and sound ops get no error."""

import pytest
from support.checked_ops import FAULTY, ONLY_FOR_OPCHECK, SOUND, script_of
from support.checking import findings, labels, matching, on_engine, with_small_sizes
from support.shell import start

from opshell.engines.protocol import CPU
from opshell.tools.check.findings import Findings
from opshell.tools.check.subject import Fault, Subject, Target

CASES = {f"{code}/{name}": (code, case) for code, cases in FAULTY.items() for name, case in cases.items()}
# numpy has the one answer and PyTorch the other, on values that a model can reach.
OVERFLOWING = {"aten_softmax"}
# Large sizes can make false alarms where rounding errors add up, and where chance has many tries.
AT_EVERY_SIZE = {"everything", "matrices", "bias", "in_float16", "random", "steps", "plain_result", "indexing"}
AT_EVERY_SIZE |= {"aten_mm", "aten_addmm", "aten_sum"}


def verdict(session, script, what, flags):
    """The problems, and those that the first error's own call gets."""
    session.run(script)
    problems, passed = findings(session, f"{flags} {what}")
    errors = [each for each in problems if each["severity"] == "error"]
    assert passed == (not errors)
    return problems, [each for error in errors[:1] for each in findings(session, f"{flags} {error['call']}")[0]]


def cases(names):
    """The engines share the checks, so PyTorch gets every fifth case."""
    return [("embedded", name) for name in names] + [("pytorch", name) for name in list(names)[::5]]


@pytest.mark.parametrize(("engine", "name"), cases(CASES))
def test_a_fault_is_found_and_its_call_shows_it_again(engine, name):
    code, case = CASES[name]
    problems, again = on_engine(engine, verdict, *script_of("f", case), "--quick")
    assert labels(problems, "error") == {f"error[{code}]"}, problems
    assert all(each["hint"] and each["call"] for each in problems)
    assert f"error[{code}]" in labels(again), problems[0]["call"]


@pytest.mark.parametrize(("engine", "name"), cases([name for name in SOUND if name not in OVERFLOWING]))
def test_a_sound_op_gets_no_error(engine, name):
    work = [verdict] if name in AT_EVERY_SIZE else [with_small_sizes, verdict]
    problems, _ = on_engine(engine, *work, *script_of("f", SOUND[name]), "")
    assert not labels(problems, "error"), problems


@pytest.mark.parametrize("name", OVERFLOWING)
def test_quick_leaves_out_the_hard_values(name):
    assert on_engine("embedded", verdict, *script_of("f", SOUND[name]), "--quick") == ([], [])


@pytest.mark.parametrize("name", ONLY_FOR_OPCHECK)
def test_what_only_pytorch_can_show(name):
    problems, _ = on_engine("pytorch", with_small_sizes, verdict, *script_of("f", ONLY_FOR_OPCHECK[name]), "")
    assert matching(problems, "error[meta-mismatch]", "the device meta"), problems


@pytest.mark.parametrize(("earlier", "is_new"), [("warning", True), ("error", False)])
def test_only_an_error_explains_a_read_outside_a_tensor(earlier, is_new):
    subject, found = Subject(start().workspace.engine, "aten::neg"), Findings()
    found.add(subject, Fault("wrong-result", "size", "differs", "", severity=earlier), None, Target(CPU), "neg")
    assert found.is_new(subject, Fault("out-of-bounds", "read size", "reads", ""), Target(CPU)) == is_new
