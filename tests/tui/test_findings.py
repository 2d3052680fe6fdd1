"""The findings in the Backend pane."""

from support.workbench import piloted, workbench

SCRIPT = """
backend toy
fallback toy cpu
impl neg toy lambda x: x + 0
impl relu toy lambda x: np.abs(x)
x = tensor([1.0, -2.0], device="toy")
"""


@piloted
async def test_enter_on_a_finding_of_verify_or_check_opens_its_kernel(tmp_path):
    (tmp_path / "toy.ops").write_text(SCRIPT)
    async with workbench(tmp_path / "toy.ops", (120, 50)) as user:
        await user.run("verify x.relu()")
        assert user.bench.backend.display
        await user.press("f6")
        assert "1 faulty op, first aten::relu" in user.screen_text
        await user.press("enter")
        assert user.bench.op == "aten::relu" and "np.abs(x)" in user.app.focused.text
        await user.press("escape")
        await user.run("check --quick neg")
        await user.press("f6")
        assert all(f"kernel of aten::{op} differs" in user.bench.backend.findings.text for op in ("neg", "relu"))
        await user.press("enter")
        assert user.bench.op == "aten::neg" and "x + 0" in user.app.focused.text
