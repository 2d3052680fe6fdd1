"""A library of C++ kernels, loaded before opshell sees it."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.checking import labels, matching, on_engine, report_of

pytestmark = pytest.mark.xdist_group("check_extension")


def reported(session, folder, what):
    session.run(f"import sys; sys.path.append({str(folder)!r}); import myext")
    return report_of(session, what)[0]


@pytest.fixture(scope="module")
def library(torch, tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("there is no g++")
    folder, home = tmp_path_factory.mktemp("extension"), Path(torch.__file__).parent
    shutil.copytree(Path(__file__).parent / "faults/extension", folder, dirs_exist_ok=True)
    linking = [f"-L{home}/lib", "-lc10", "-ltorch_cpu", "-o", "_C.so"]
    subprocess.run(
        ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include", "ops.cpp", *linking], cwd=folder, check=True
    )
    return folder


@pytest.fixture(scope="module")
def faulty(library):
    return on_engine("pytorch", reported, library, "faulty::*")


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("error[wrong-result]", "faulty::mul gives other values when [ab] is transposed"),
        ("error[wrong-gradient]", r"faulty::muladd gives .* for b\["),
        ("error[meta-mismatch]", "faulty::muladd .* strides"),
        ("error[undeclared-mutation]", "faulty::fused_add_rms_norm writes into residual"),
        ("error[wrong-result]", "faulty::fast_silu treats slices alike in small calls, but not when x has the shape"),
    ],
)
def test_a_glob_finds_each_fault_without_a_sample(faulty, label, words):
    assert matching(faulty["problems"], label, words), faulty["problems"]


def test_the_mended_library_gets_no_error(library):
    report = on_engine("pytorch", reported, library, "mended::*")
    assert not labels(report["problems"], "error"), report["problems"]
    assert [op["calls"] > 50 and op["aspects"]["memory"] for op in report["ops"]] == ["passed"] * 4


def test_a_variation_that_kills_its_process_is_a_warning_and_the_check_goes_on(library):
    call = "ops.paged.reshape_and_cache(randn(3, 8), zeros(4, 16, 8), tensor([0, 5, 17]), 16)"
    report = on_engine("pytorch", reported, library, call)
    assert matching(report["problems"], "warning[crash]", "SIGFPE when block_size is 0"), report["problems"]
    assert "error[crash]" not in labels(report["problems"])
    assert report["ops"][0]["aspects"]["schema"] == "passed"
