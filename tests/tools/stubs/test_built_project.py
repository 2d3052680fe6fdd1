"""One project, taken from a session to a fresh venv with pip. It is built once, which takes most of a minute."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support.shell import start
from support.tutorials import DOCS, assert_listed

from opshell.cli import main

pytestmark = pytest.mark.xdist_group("built_project")

HERE = Path(__file__).parent
SCENARIOS = re.findall(r"@scenario\ndef (\w+)", (HERE / "on_device.py").read_text())
# kernels.cpp stays as the export wrote it, so the first bodies of these come from unwritten_kernels.cpp.
LATER = """
  - add.Tensor
  - abs
  - logical_not
  - prod
  - cat
  - sum.dim_IntList
  - masked_fill.Scalar
  - index.Tensor
  - _foreach_mul.Scalar
  - native_batch_norm
  - _pack_padded_sequence
  - linear
  - type_as
  - empty.memory_format
  - _copy_from
  - _to_copy
  - clone
  - view
  - expand
  - _scaled_dot_product_fused_attention_overrideable
symint: [empty.memory_format, expand]
autograd: [max_pool2d, silu]
"""
CPP_KERNELS = {"log2": "self.log().div(0.6931471805599453)", "log10": "self.log()"}  # the second is wrong
TUTORIAL = (DOCS / "tutorial-backend.md").read_text(encoding="utf-8")
# Ops that are listed, derived from a listed one, and left to the fallback.
OPINFO_OPS = (
    ("add.Tensor", "abs", "log2", "sum.dim_IntList", "masked_fill.Scalar"),
    ("add_.Tensor", "add.out", "abs.out", "log2.out", "masked_fill_.Scalar"),
    ("atan2", "cumsum", "flip", "gather", "index_add"),
)
CHECKING = """
import json, sys, opshell, torch
from loader import device
checked = {op: opshell.check(op, opinfo=True, quick=True, device="toy", raise_exception=False) for op in sys.argv[1:]}
model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.ReLU(), torch.nn.Linear(3, 2))
with opshell.verify() as verified:
    model.to(device)(torch.randn(2, 1, 5, 5, device=device)).abs().add(1).log10().sum().backward()
print(json.dumps({name: result.to_json() for name, result in (checked | {"verify": verified}).items()}))
"""


def tutorial_block(kind):
    return re.findall(rf"```{kind}\n(.*?)```", TUTORIAL, re.DOTALL)[-1]


def run(*command, cwd, **environment):
    return subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )


def printed(*command, cwd, **environment):
    done = run(*command, cwd=cwd, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(torch, tmp_path_factory):
    if not os.environ.get("CI") and not (shutil.which("g++") and shutil.which("make")):
        pytest.skip("needs g++ and make")
    if torch.__version__ < "2.13":
        pytest.skip("a project builds on PyTorch 2.13 and later")
    return tmp_path_factory.mktemp("built")


@pytest.fixture(scope="module")
def python(folder):
    """That of a venv which sees this one's packages, but not opshell. Installing torch again would take minutes."""
    venv.create(folder / "venv", symlinks=True)
    (folder / "packages").mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "opshell" not in package.name:
            (folder / "packages" / package.name).symlink_to(package)
    (site,) = folder.glob("venv/lib/*/site-packages")
    (site / "packages.pth").write_text(str(folder / "packages"))
    return folder / "venv" / "bin" / "python"


@pytest.fixture(scope="module")
def project(folder, python):
    first = folder / "toy"
    start(f"{(HERE / 'session.ops').read_text()}\nexport --project {first}")
    (first / "toy.yaml").write_text((first / "toy.yaml").read_text().rstrip() + LATER)
    assert main(["stubs", "-s", str(first / "toy.yaml"), "-o", str(first), "--project"]) == 0
    kernels = (first / "kernels.cpp").read_text()
    for op, body in CPP_KERNELS.items():
        kernels = re.sub(rf"return .*at::_ops::{op}>.*", f"return {body};", kernels)
    kernels, replaced = re.subn(r"at::Tensor \w+::relu\(.*\n.*\n}\n", tutorial_block("cpp"), kernels)
    assert replaced == 1
    (first / "kernels.cpp").write_text(f"#include <ATen/Dispatch.h>\n{kernels}")
    moved = first.rename(folder / "moved here")
    pip = [python, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--no-deps"]
    printed(*pip, moved, cwd=folder, PYTHONPATH="", MAX_JOBS=os.environ.get("MAX_JOBS", "2"), CXXFLAGS="-O0")
    yield moved
    shutil.rmtree(moved / "build")  # hundreds of megabytes


@pytest.fixture(scope="module")
def outcomes(folder, python, project):
    assert "No module named" in run(python, "-c", "import opshell", cwd=folder, PYTHONPATH="").stderr
    return json.loads(printed(python, HERE / "on_device.py", cwd=folder, PYTHONPATH=""))


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_installed_package(outcomes, name):
    assert outcomes[name] is None, outcomes[name]


ENDING_WITH_A_BACKWARD = """
import os, sys, torch
# On one core, and with a GIL that is never taken away, the autograd thread is left behind in most runs.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
sys.setswitchinterval(100)
x = torch.randn(4, device="toy", requires_grad=True)
(x * x).sum().backward()
"""


def test_a_program_that_ends_with_a_backward_pass_does_not_abort(folder, python, project):
    codes = [run(python, "-c", ENDING_WITH_A_BACKWARD, cwd=folder, PYTHONPATH="").returncode for _ in range(3)]
    assert codes == [0, 0, 0]


def test_the_tutorials_program_trains_with_the_tutorials_kernel(folder, python, project):
    (folder / "train.py").write_text(tutorial_block("python"))
    listing = tutorial_block("console").partition("$ python train.py\n")[2]
    assert listing.startswith("loss")
    assert_listed(run(python, "train.py", cwd=folder, PYTHONPATH=""), listing)


def test_make_and_the_loader_need_no_installing_and_take_an_exported_module_on_top(folder, project):
    printed("make", f"PYTHON={sys.executable}", "CXXFLAGS=-O0", cwd=project)
    program = f"""
import runpy, warnings
from loader import device
import torch
warnings.simplefilter("error")
hundred = torch.full([1], 100.0, device=device)
print(hundred.log10().round().item())
module = runpy.run_path({str(folder / "on_top.py")!r})
print(hundred.log10().round().item(), torch.ops.user.axpy(hundred, hundred).item())
"""
    start(f"""backend toy
fallback toy cpu
impl log10 toy np.log10
define axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor
impl axpy toy lambda x, y, alpha: x - y
export {folder / "on_top.py"}""")
    assert printed(sys.executable, "-c", program, cwd=project).split() == ["5.0", "2.0", "0.0"]


def test_a_library_built_for_another_pytorch_is_not_loaded(project, tmp_path):
    shutil.copytree(project / "torch_toy", tmp_path / "torch_toy")
    (tmp_path / "libtorch_toy.so").touch()
    (tmp_path / "libtorch_toy.so.torch").write_text("2.1.0")
    assert "built with PyTorch 2.1.0" in run(sys.executable, "-c", "import torch_toy", cwd=tmp_path).stderr


def test_the_export_of_the_loaded_backend_lists_its_kernels(folder, project):
    script = f"import loader\nexport --backend toy {folder / 'loaded.yaml'}"
    printed(sys.executable, "-c", f"import opshell; opshell.Session(torch=True).run({script!r})", cwd=project)
    supported, autograd = (folder / "loaded.yaml").read_text().split("autograd:")
    assert {"add.Tensor", "mm", "linear", "empty_strided"} <= set(supported.split())
    assert {"max_pool2d", "silu"} <= set(autograd.split())
    custom = (folder / "loaded.custom_ops.yaml").read_text()
    assert "user::axpy" in custom
    assert "prototype" not in custom


def test_the_projects_own_tests_find_the_kernel_that_differs_from_its_prototype(project):
    chosen = "relu or (prototype and (log10 or triple)) or model"
    done = run(sys.executable, "-m", "pytest", "-rA", "-k", chosen, "test_backend.py", cwd=project)
    assert dict(map(reversed, re.findall(r"^(PASSED|FAILED) test_backend.py::test_(\S+)", done.stdout, re.M))) == {
        "kernel_against_its_prototype[aten::log10]": "FAILED",
        "kernel[aten::relu]": "PASSED",
        "kernel_against_its_prototype[aten::relu]": "PASSED",
        "kernel_against_its_prototype[user::triple_]": "PASSED",
        "a_model_trains_and_evaluates_as_on_the_cpu": "PASSED",
    }, done.stdout
    assert "aten::log10 differs from prototype" in done.stdout


def full_name(op):
    return f"aten::{op}" if "." in op else f"aten::{op}.default"


OPINFO_SLICE = [full_name(op) for ops in OPINFO_OPS for op in random.Random(0).sample(ops, 2)]
COPIES = ["_copy_from", "_copy_from_and_resize"]


@pytest.fixture(scope="module")
def reports(project):
    pytest.importorskip("expecttest")
    others = map(full_name, ["log10", *COPIES])
    return json.loads(printed(sys.executable, "-c", CHECKING, *OPINFO_SLICE, *others, cwd=project))


@pytest.mark.parametrize("op", OPINFO_SLICE)
def test_opinfo_finds_nothing_in_what_was_generated(reports, op):
    [row] = reports[op]["ops"]
    assert reports[op]["problems"] == []
    assert ("toy" in row["devices"], row["aspects"]["values"]) == (True, "passed")
    assert row["opinfo"]["dtypes"]["float32"]["passed"] > 0


@pytest.mark.parametrize("op", [full_name(op) for op in COPIES])
def test_the_runtimes_copies_pass(reports, op):
    assert (reports[op]["problems"], reports[op]["ops"][0]["aspects"]["values"]) == ([], "passed")


def test_opinfo_finds_the_wrong_kernel(reports):
    assert "wrong-result" in [problem["code"] for problem in reports[full_name("log10")]["problems"]]


def test_verify_finds_only_the_wrong_kernel(reports):
    assert [problem["op"] for problem in reports["verify"]["problems"]] == ["aten::log10"]
    assert reports["verify"]["compared"] > 20
