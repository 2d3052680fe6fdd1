import json

import pytest

from opshell.cli import main

FORMS = """\
- func: mish(Tensor self) -> Tensor
  dispatch: {CPU: mish}
- func: mish.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)
  dispatch: {%s: mish_out}
"""


@pytest.mark.parametrize(("settings", "needed"), [("", []), ("use_out_as_primary: true", ["aten::mish.out"])])
def test_an_op_that_a_listed_kernel_serves_is_not_needed(tmp_path, monkeypatch, capsys, settings, needed):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.yaml").write_text(FORMS % "CompositeExplicitAutograd")
    (tmp_path / "new.yaml").write_text(FORMS % "CPU")
    (tmp_path / "my.yaml").write_text(f"backend: XLA\nsupported: [mish]\n{settings}")
    assert main(["changes", "--json", "old.yaml", "new.yaml", "my.yaml"]) == 0
    assert json.loads(capsys.readouterr().out)["needed"] == needed
