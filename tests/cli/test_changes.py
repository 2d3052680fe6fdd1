"""`opshell changes`"""

import json

import pytest
from support.native_functions import NEW, OLD

from opshell.cli import main


@pytest.fixture
def changes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.yaml").write_text(OLD)
    (tmp_path / "new.yaml").write_text(NEW)
    (tmp_path / "my.yaml").write_text("backend: XLA\nsupported: [abs, qr, roll, silu, gelu, typo]\n")

    def run(*arguments, status=0):
        assert main(["changes", *arguments]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_all_of_aten(changes):
    found = changes("--json", "old.yaml", "new.yaml")
    assert (found["added"], found["removed"]) == (["aten::brand_new"], ["aten::qr"])
    assert [change["op"] for change in found["changed"]] == ["aten::cumsum", "aten::roll"]
    assert found["changed"][0] == {
        "op": "aten::cumsum",
        "old": "aten::cumsum(Tensor self, int dim) -> Tensor",
        "new": "aten::cumsum(Tensor self, int dim, *, bool reverse=False) -> Tensor",
        "old_cpp": "at::Tensor cumsum(const at::Tensor & self, int64_t dim)",
        "new_cpp": "at::Tensor cumsum(const at::Tensor & self, int64_t dim, bool reverse)",
    }


def test_a_change_of_the_cpp_alone_is_reported(changes):
    [change] = changes("--json", "old.yaml", "new.yaml")["changed_in_cpp"]
    assert change["old"] == change["new"]
    assert change["new_cpp"] == "const at::Tensor & shrink_(const at::Tensor & self)"


def test_a_yaml_narrows_the_report_to_its_ops(changes):
    found = changes("old.yaml", "new.yaml", "--json", "my.yaml")
    [roll] = found.pop("changed")
    assert roll["old_cpp"] == roll["new_cpp"]  # it is not under `symint`
    assert found == {
        "added": ["aten::brand_new"],
        "removed": ["aten::qr"],
        "changed_in_cpp": [],
        "composite": [
            {"op": "aten::gelu", "old": None, "new": "CompositeImplicitAutograd"},
            {"op": "aten::silu", "old": "CompositeImplicitAutograd", "new": None},
        ],
        "needed": ["aten::mish"],
        "unknown": ["aten::typo"],
    }


def test_the_text_shows_both_signatures_and_what_became_composite(changes):
    text = changes("old.yaml", "new.yaml")
    assert "old schema  roll(Tensor self, int[1] shifts) -> Tensor" in text
    assert "new C++     at::Tensor roll_symint(const at::Tensor & self, c10::SymIntArrayRef shifts)" in text
    assert "gelu became composite" in text
    assert "silu stopped being composite" in text


def test_a_version_does_not_differ_from_itself(changes):
    assert not any(changes("--json", "bundled", "bundled").values())


def test_a_missing_file_is_a_usage_error(changes):
    assert "cannot read nowhere.yaml" in changes("bundled", "nowhere.yaml", status=2)
