"""`opshell coverage YAML`"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from opshell.cli import main
from opshell.core.catalogue import bundled
from opshell.tools.backend_yaml.reader import read_backend_yaml
from opshell.tools.coverage.report import BackendOps

YAML = """
backend: XLA
cpp_namespace: mine
supported: [add.Tensor, mm.out, no_such_op]
autograd: [max_pool2d]
"""


@pytest.fixture
def yaml(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(YAML)
    return str(path)


def test_every_aten_op_is_in_one_class(yaml, capsys):
    assert main(["coverage", "--json", yaml]) == 0
    report = json.loads(capsys.readouterr().out)
    assert sorted([*report["native"], *report["composite"], *report["missing"]]) == sorted(bundled().native_names())
    native = {"add.Tensor", "add_.Tensor", "add.out", "mm", "mm.out", "max_pool2d"}
    assert set(report["native"]) == {f"aten::{op}" for op in native}
    assert {"aten::linear", "aten::t", "aten::native_layer_norm", "aten::sum"} <= set(report["composite"])
    assert {"aten::addmm", "aten::abs", "aten::view", "aten::convolution_overrideable"} <= set(report["missing"])
    assert "aten::addmm" in report["to_write"] and "aten::addmm.out" not in report["to_write"]
    assert sum(report["core"].values()) == len(bundled().with_tag("core"))
    assert "no_such_op" in report["notes"][0]


@pytest.mark.parametrize(
    ("lists", "native"),
    [
        ("use_out_as_primary: true\nsupported: [add.Tensor, mm.out]", {"add.Tensor", "mm", "mm.out"}),
        ("autograd: [silu]", {"silu", "silu_", "silu.out"}),
    ],
)
def test_the_native_ops_are_those_that_the_stubs_serve(tmp_path, capsys, lists, native):
    (tmp_path / "b.yaml").write_text(f"backend: XLA\ncpp_namespace: mine\n{lists}\n")
    assert main(["coverage", "--json", str(tmp_path / "b.yaml")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert set(report["native"]) == {f"aten::{op}" for op in native}
    assert not set(report["native"]) & set(report["to_write"])


def test_the_kernels_in_the_file_of_custom_ops_count(yaml):
    entries = (f"- func: my::{key}() -> ()\n  dispatch: {{{key}: f}}\n" for key in ("XLA", "CompositeImplicitAutograd"))
    Path(yaml).with_suffix(".custom_ops.yaml").write_text("".join(entries))
    ops = BackendOps.of_yaml(read_backend_yaml(yaml), bundled())
    assert [op for op in ops.supported if op.startswith("my::")] == ["my::XLA"]


def test_it_needs_neither_torch_nor_numpy(yaml):
    code = "import sys, opshell.cli; opshell.cli.main(sys.argv[1:]); print({'torch', 'numpy'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code, "coverage", yaml], capture_output=True, text=True)
    assert "core ATen" in done.stdout and done.stdout.endswith("set()\n")


def test_bad_files_are_refused(yaml, tmp_path, capsys):
    assert main(["coverage", str(tmp_path / "nowhere.yaml")]) == 2
    assert main(["coverage", yaml, str(tmp_path / "nowhere.py")]) == 2
    (tmp_path / "other.yaml").write_text("name: something else\n")
    assert main(["coverage", str(tmp_path / "other.yaml")]) == 1
    assert not capsys.readouterr().out
