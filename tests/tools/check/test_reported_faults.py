"""Faults that were reduced from public bug reports get a finding that names their cause, and their twins do not."""

from pathlib import Path

import pytest
from support.checking import findings, labels, matching, on_engine, problems_of_script, with_small_sizes
from support.reported_faults import CASES, SIZES

FAULTS = Path(__file__).with_name("faults")
SCRIPTS = {
    "twins/backward_overwrites_input": ("error[backward-mutation]", "writes to its argument a"),
    "twins/bf16_accumulator": ("error[wrong-result]", r"shape \[.*\d{3}\] and self is bfloat16"),
    "twins/cache_key": ("error[call-order]", "depends on earlier calls"),
    "twins/conj_bit": ("error[wrong-result]", "conjugate bit"),
    "twins/cpu_scalar_offset": ("error[wrong-result]", "a scalar on the CPU at an offset"),
    "twins/double_backward": ("warning[missing-double-backward]", "second derivative"),
    "twins/fake_signature": ("error[meta-mismatch]", "takes 1 positional argument"),
    "twins/fake_specialises": ("warning[specialized-size]", r"x.shape\[0\]"),
    "twins/fixed_seed": ("error[ignores-seed]", "ignores the seed"),
    "twins/mixed_dtypes": ("error[wrong-result]", "float16 beside float32"),
    "twins/no_autocast": ("warning[missing-autocast]", "under autocast"),
    "twins/strided_grad": ("error[wrong-gradient]", "when the incoming gradient is"),
    "twins/unwritten_rows": ("error[uninitialised]", "lengths holds a zero"),
    "twins/write_past_end": ("error[out-of-bounds]", "writes past the end of out"),
    "extension/backward_under_autocast": ("warning[missing-autocast]", "backward"),
    "extension/bfloat16_gradient": ("error[wrong-gradient]", "-700"),
    "extension/fast_path_not_varied": ("error[wrong-result]", r"transposed and x has the shape \[\d, 64\]"),
    "backend/bfloat16_becomes_float32": ("warning[wrong-dtype]", "float32, not bfloat16"),
    "backend/running_stats_not_checked": ("error[wrong-result]", "does not update running_mean"),
}


def checked(session, script, what):
    session.run(script)
    return findings(session, what)[0]


def problems_of_case(name, faulty):
    case = CASES[name]
    work = [with_small_sizes, checked] if faulty and name not in SIZES and "shape" not in case.words else [checked]
    return on_engine("pytorch" if case.needs_torch else "embedded", *work, case.text(faulty=faulty), case.check)


def problems_of_file(name):
    """A sound script gets every size, since any may give a false alarm."""
    is_whole = name.endswith((".sound", "bf16_accumulator"))
    work = [problems_of_script] if is_whole else [with_small_sizes, problems_of_script]
    return on_engine("pytorch", *work, (FAULTS / f"{name}.ops").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_faulty_kernel(name):
    problems = problems_of_case(name, faulty=True)
    assert matching(problems, CASES[name].finding, CASES[name].words), problems


@pytest.mark.parametrize("name", list(CASES)[::3])
def test_its_mended_twin(name):
    problems = problems_of_case(name, faulty=False)
    assert not labels(problems, "error") and CASES[name].finding not in labels(problems), problems


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_faulty_script(name):
    problems = problems_of_file(name)
    assert matching(problems, *SCRIPTS[name]), problems


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name.startswith("twins/")])
def test_its_sound_twin(name):
    problems = problems_of_file(f"{name}.sound")
    assert not labels(problems, "error") and SCRIPTS[name][0] not in labels(problems), problems


def test_each_op_that_opcheck_fails_gets_a_finding():
    found = {(each["op"], each["code"]) for each in problems_of_file("extension/fails_when_compiled")}
    codes = {"typo": "meta-mismatch", "nofake": "missing-fake", "nz": "meta-mismatch", "npsin": "compile-failure"}
    assert found >= {(f"r::{op}", code) for op, code in codes.items()}


def pasted(session, script):
    problem = matching(problems_of_script(session, script), "error[wrong-result]", "has the shape")[0]
    on_cpu = problem["call"].replace("acme", "cpu")
    return problem["call"], session.run(problem["call"]).tolist(), session.run(on_cpu).tolist()


@pytest.mark.parametrize("engine", ["embedded", "pytorch"])
def test_a_printed_call_keeps_the_values_that_the_fault_needs(engine):
    script = (FAULTS / "backend/printed_call_does_not_reproduce.ops").read_text()
    call, on_device, on_cpu = on_engine(engine, pasted, script)
    assert on_device != pytest.approx(on_cpu, rel=5e-3), call


def test_values_that_are_too_many_to_print_are_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = "backend acme\nimpl neg acme lambda self: -np.sort(self) if self.shape[-1:] == (513,) else -self\ncheck"
    call, on_device, on_cpu = on_engine("embedded", pasted, script)
    assert str(tmp_path) in call and on_device != on_cpu
