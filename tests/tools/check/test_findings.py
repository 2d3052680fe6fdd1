"""Each kind of fault is found, with a call that shows it again, and sound ops get no finding. On both engines."""

import importlib.util

import pytest
from support.checked_ops import FAULTY, ONLY_FOR_OPCHECK, SOUND, script_of
from support.checking import verdict, verdicts_on_pytorch
from support.shell import start

CASES = {f"{code}/{name}": ({code}, case) for code, cases in FAULTY.items() for name, case in cases.items()}
CASES |= {f"sound/{name}": (set(), case) for name, case in SOUND.items()}
TORCH_CASES = CASES | {f"opcheck/{name}": ({"opcheck"}, case) for name, case in ONLY_FOR_OPCHECK.items()}


def assert_verdict(found, codes):
    assert {problem["code"] for problem in found["problems"]} == codes, found["problems"]
    assert found["passed"] == (not codes)
    assert all(problem["hint"] and problem["call"] for problem in found["problems"])
    for problem, again in zip(found["problems"], found["again"], strict=False):
        assert problem["code"] in again, problem["call"]


@pytest.mark.parametrize("name", CASES)
def test_embedded(name):
    codes, case = CASES[name]
    assert_verdict(verdict(start(), *script_of("f", case)), codes)


@pytest.fixture(scope="module")
def on_pytorch():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    numbered = enumerate(TORCH_CASES.items())
    return verdicts_on_pytorch({name: script_of(f"f{number}", case) for number, (name, (_, case)) in numbered})


@pytest.mark.parametrize("name", TORCH_CASES)
def test_pytorch(on_pytorch, name):
    assert_verdict(on_pytorch[name], TORCH_CASES[name][0])
