import pytest
from support.torch_sessions import after

pytestmark = pytest.mark.usefixtures("torch")


def test_a_block_that_raises_keeps_its_hops():
    script = """if True:
        try:
            with opshell.trace() as t:
                torch.ones(2).mm(torch.ones(2))
        except RuntimeError:
            print(t.to_json()["hops"][-1]["error"])"""
    assert after("import opshell", script) == ["RuntimeError: self must be a matrix"]


def test_a_trace_is_read_only_after_its_block():
    [error] = after("import opshell", "with opshell.trace() as t:\n    t.to_json()")
    assert "the trace is still being recorded" in error


def test_a_saved_trace_prints_as_it_did(tmp_path):
    setup = f"import opshell\nwith opshell.trace(values=True) as t: torch.ones(2).exp()\nt.save('{tmp_path}/a')"
    first, second, view = after(
        setup, "print(t)", f"print(opshell.load_trace('{tmp_path}/a'))", "print(t.view(op='exp'))"
    )
    assert first == second
    assert "min 2.718" in first
    assert "aten::ones" not in view
