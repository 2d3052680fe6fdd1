"""Where the work goes when a fork cannot do it, and when the compiler is imported."""

import pytest
from support.checked_ops import UNARY, op, script_of
from support.checking import labels, report_of
from support.shell import start

from opshell.tools.check.checker import check_op, registrations_of
from opshell.tools.check.isolation import Watch
from opshell.tools.check.job import Job, State
from opshell.tools.check.request import Request
from opshell.tools.check.scheduling import run_jobs

KERNEL = "define f(Tensor x) -> Tensor\nimpl f PrivateUse1 lambda x: x > 0\n"


@pytest.mark.parametrize(("setup", "stage"), [("backend toy", "done"), ("", "unforkable")])
def test_a_new_python_takes_the_job_only_if_it_has_the_kernels_device_too(setup, stage, tmp_path):
    def watch(script):
        session = start(script)
        session.run_file(tmp_path / "kernel.ops")
        return Watch(session.workspace.engine)

    (tmp_path / "kernel.ops").write_text(KERNEL)
    parent, child = watch("backend toy"), watch(setup)
    job = Job("user::f", Request(quick=True), registrations=registrations_of(parent, "user::f"))
    assert check_op(child, job, State()).stage == stage


def test_the_gradient_is_checked_in_this_process_if_no_child_can_run_a_backward(monkeypatch):
    session = start(script_of("f", op(UNARY, "lambda x: x * x", backward="lambda g, x: g * x"))[0])
    monkeypatch.setattr(type(session.workspace.engine.tensor_access()), "can_run_backward", lambda self: False)
    report, _ = report_of(session, "--quick f")
    assert labels(report["problems"], "error") == {"error[wrong-gradient]"}
    assert any("a fork cannot run a backward" in note for note in report["ops"][0]["notes"])


@pytest.mark.parametrize(("test", "imports"), [("True", 1), ("x.size == 77", 0)])
def test_the_late_imports_are_made_only_if_a_sample_is_found(test, imports):
    engine = start(f"define f(Tensor x) -> Tensor\nimpl f CPU:\n    assert {test}\n    return x > 0").workspace.engine
    made = []
    (state,) = run_jobs(engine, [Job("user::f", Request(quick=True))], lambda done: None, lambda: made.append(1))
    assert (len(made), state.stage, bool(state.findings.calls)) == (imports, "done", bool(imports))
