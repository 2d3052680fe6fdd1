import json
import shutil
import subprocess
import sys

import pytest
from support.backend_yaml import FORMS, HEAD, SAMPLES

from opshell.cli.lint import main
from opshell.cli.options import Options


@pytest.fixture
def lint(capsys):
    def run(*arguments, **options):
        status = main(list(map(str, arguments)), Options(**options))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def outdated(tmp_path):
    return shutil.copy(SAMPLES / "outdated.yaml", tmp_path / "outdated.yaml")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["minimal.yaml", "--strict", "full.yaml"], 0),
        (["by_namespace.yaml"], 0),
        (["--strict", "by_namespace.yaml"], 1),
        (["minimal.yaml", "outdated.yaml"], 1),
        (["absent.yaml", "outdated.yaml"], 2),
        (["."], 2),
    ],
)
def test_exit_codes(lint, monkeypatch, arguments, status):
    monkeypatch.chdir(SAMPLES)
    assert lint(*arguments)[0] == status


def test_a_problem_has_a_place_a_caret_a_code_and_a_hint(lint, outdated):
    _, out, _ = lint(outdated)
    assert f"{outdated}:14:3" in out
    assert "error[unknown-op]: unknown op `mul.tensor`" in out
    assert "^" * len("mul.tensor") in out
    assert "did you mean mul.Tensor" in out


def test_json_is_one_document_for_all_files(lint, outdated):
    _, out, _ = lint("--json", SAMPLES / "bare_list.yaml", outdated)
    problems = json.loads(out)["problems"]
    assert {problem["file"] for problem in problems} == {str(SAMPLES / "bare_list.yaml"), str(outdated)}
    expected = {"code": "unknown-op", "severity": "error", "line": 20, "column": 3, "op": "aten::lstsq"}
    assert expected.items() <= problems[-1].items()


def test_diff_shows_what_fix_does(lint, outdated):
    before = outdated.read_text()
    status, diff, _ = lint("--diff", "--fix", outdated)
    assert (status, outdated.read_text()) == (1, before)
    assert lint("--fix", outdated)[0] == 0
    added = [line[1:] for line in diff.splitlines()[2:] if line.startswith("+")]
    lines = zip(before.splitlines(), outdated.read_text().splitlines(), strict=True)
    assert added == [new for old, new in lines if old != new]
    assert lint("--diff", outdated)[:2] == (0, "")


@pytest.mark.parametrize("form", ["crlf", "bom", "utf-16", "utf-16-be", "no-final-newline"])
def test_fix_keeps_how_the_file_is_saved(lint, tmp_path, form):
    path = tmp_path / "backend.yaml"
    path.write_bytes(FORMS[form](HEAD + "supported:\n  - abs\n  - gone\n"))
    lint("--fix", path)
    assert path.read_bytes() == FORMS[form](HEAD + "supported:\n  - abs\n  # - gone\n")


def test_another_versions_ops(lint, tmp_path):
    native, backend = tmp_path / "native_functions.yaml", tmp_path / "backend.yaml"
    native.write_text("- func: symeig(Tensor self) -> (Tensor, Tensor)\n  dispatch:\n    CPU: symeig\n")
    backend.write_text("backend: XPU\ncpp_namespace: a\nsupported: [symeig, relu]\n")
    problems = json.loads(lint("--json", backend, native_functions=str(native))[1])["problems"]
    assert [problem["op"] for problem in problems if "missing" not in problem["code"]] == ["aten::relu"]


def test_it_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "opshell", "lint", SAMPLES / "outdated.yaml"]
    report = subprocess.run(command, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "yaml" in imported
    assert not imported & {"numpy", "torch", "rich", "prompt_toolkit"}
