"""What a project's files say. test_built_project.py runs one."""

from pathlib import Path

import pytest
import yaml
from support.shell import failure, start
from support.stubs import declarations, run_stubs

from opshell.cli import main

FOLLOWING = {"project.h", "runtime_ops.inc", "unwritten_kernels.cpp", "listed_ops.txt", "PrivateUse1NativeFunctions.h"}
FOLLOWING |= {"RegisterPrivateUse1.cpp", "RegisterProject.cpp"}


def text_of(tmp_path, name):
    return (tmp_path / "out" / name).read_text()


def test_the_users_files_are_never_overwritten(tmp_path):
    assert run_stubs(tmp_path, "--project", supported=["relu"]) == 0
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    for file in files:
        file.write_text("mine")
    assert run_stubs(tmp_path, "--project", supported=["relu", "mm"]) == 0
    assert {file.name for file in files if file.read_text() != "mine"} == FOLLOWING


def test_a_header_of_the_users_does_not_make_a_folder_a_project(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "project.h").write_text("mine")
    assert run_stubs(tmp_path, supported=["mm"]) == 0
    assert "project.h" not in text_of(tmp_path, "RegisterPrivateUse1.cpp")


def test_a_new_project_does_not_replace_a_header_of_the_users(tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "project.h").write_text("mine")
    assert run_stubs(tmp_path, "--project", supported=["mm"]) == 1
    assert "which opshell did not write" in " ".join(capsys.readouterr().err.split())
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["mine"]


def test_a_grown_or_shrunk_yaml_is_reported(tmp_path, capsys):
    run_stubs(tmp_path, "--project", supported=["relu", "abs"])
    capsys.readouterr()
    run_stubs(tmp_path, "--project", supported=["relu", "mm"])
    said = capsys.readouterr().err
    assert "kernels.cpp lacks mm" in said
    assert "will not build: abs" in said
    assert "::mm(" in text_of(tmp_path, "unwritten_kernels.cpp")
    assert "::relu(" not in text_of(tmp_path, "unwritten_kernels.cpp")


@pytest.mark.parametrize("flags", [["--project"], []])
def test_a_second_run_changes_nothing(tmp_path, capsys, flags):
    fields = {"supported": ["add.Tensor", "add.Scalar", "resize_", "sort", "split.Tensor"], "autograd": ["silu"]}
    run_stubs(tmp_path, "--project", **fields)
    capsys.readouterr()
    run_stubs(tmp_path, *flags, **fields)
    said = capsys.readouterr().err
    assert "wrote" not in said
    assert "warning" not in said


@pytest.mark.parametrize(
    ("section", "op", "callee"),
    [
        ("supported", "mm", "&cpu_fallback, at::_ops::mm>"),
        ("supported", "empty_strided", "runtime::empty_strided("),
        ("supported", "permute", "pytorch_kernel<c10::DispatchKey::CompositeExplicitAutograd>"),
        ("supported", "abs", "&cpu_fallback"),  # PyTorch's composite calls abs.out, which is derived from this
        ("supported", "_pack_padded_sequence", "pytorch_kernel"),  # its batch sizes stay on the CPU
        ("autograd", "mm", "autograd_kernel<c10::DispatchKey::Autograd>"),
    ],
)
def test_first_bodies(tmp_path, section, op, callee):
    assert run_stubs(tmp_path, "--project", **{section: [op]}) == 0
    assert callee in text_of(tmp_path, "kernels.cpp")


def test_the_runtime_leaves_listed_ops_to_the_backend(tmp_path):
    run_stubs(tmp_path, "--project", supported=["view"])
    assert '"as_strided"' in text_of(tmp_path, "runtime_ops.inc")
    assert '"view"' not in text_of(tmp_path, "runtime_ops.inc")


def test_attention_is_fused_only_if_the_yaml_lists_it(tmp_path):
    run_stubs(tmp_path, "--project", supported=["mm"])
    assert "_fused_sdp_choice_stub" not in text_of(tmp_path, "RegisterProject.cpp")


def test_a_key_without_a_device_is_refused(tmp_path, capsys):
    assert run_stubs(tmp_path, "--project", backend="SparseXLA", supported=["abs"]) == 1
    assert "PrivateUse1" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


# Projects of the first release


@pytest.fixture
def old_project(tmp_path):
    """Of its files, the lines by which they are known."""
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "runtime_ops.inc").touch()
    (folder / "runtime.cpp").write_text("C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);\n")
    (folder / "fallback.cpp").write_text("  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);\n")
    return folder


@pytest.mark.parametrize("flags", [["--project"], [], ["--dry-run"]])
def test_an_old_project_is_told_of_its_faulty_fallback(old_project, capsys, flags):
    assert run_stubs(old_project.parent, *flags, supported=["mm"]) == 0
    said = " ".join(capsys.readouterr().err.split())
    assert "running statistics are never updated" in said
    assert "rename it to fallback.cpp.old" in said
    assert not (old_project / "device.cpp").exists()  # it would be a second device


def test_an_old_project_gets_a_new_fallback_and_keeps_its_runtime(old_project, capsys):
    (old_project / "fallback.cpp").rename(old_project / "fallback.cpp.old")
    assert run_stubs(old_project.parent, "--project", supported=["mm"]) == 0
    assert "running statistics" not in capsys.readouterr().err
    assert "HostCopies" in (old_project / "fallback.cpp").read_text()
    assert "convolution_overrideable" in (old_project / "runtime_ops.inc").read_text()


# Vendors' files

VENDORS = """
official:
  - func: abs(Tensor self) -> Tensor
    op_api: true
  - func: long_gone(Tensor self) -> Tensor
  - func: view(Tensor(a) self, SymInt[] size) -> Tensor(a)
  - func: neg(Tensor self) -> Tensor
custom:
  - func: acme_pad(Tensor self, SymInt new) -> Tensor
  - func: acme_odd(Dict(str, Tensor) self) -> Tensor
symint:
  - func: acme_pad(Tensor self, SymInt new) -> Tensor
"""


def run_on_vendors(tmp_path, *flags):
    (tmp_path / "acme.yaml").write_text(VENDORS)
    return main(["stubs", "-s", str(tmp_path / "acme.yaml"), "-o", str(tmp_path / "out"), *flags])


def test_flags_give_what_a_vendors_file_lacks(tmp_path, capsys):
    assert run_on_vendors(tmp_path, "--backend", "PrivateUse1", "--cpp-namespace", "acme", "--project") == 0
    assert declarations(tmp_path / "out" / "PrivateUse1NativeFunctions.h")[:2] == [
        "static at::Tensor abs(const at::Tensor & self);",
        "static at::Tensor acme_pad(const at::Tensor & self, c10::SymInt new_);",
    ]
    assert 'm.def("acme_odd(Dict(str, Tensor) self) -> Tensor");' in text_of(tmp_path, "RegisterProject.cpp")
    said = capsys.readouterr().err
    assert "long_gone" in said
    assert "custom::acme_odd" in said


def test_the_flag_takes_a_projects_key_that_has_no_autograd_key_in_torchgen(tmp_path):
    assert run_on_vendors(tmp_path, "--backend", "MAIA", "--cpp-namespace", "acme") == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--backend KEY"),
        (["--backend", "PrivateUse1"], "--cpp-namespace NAME"),
        (["--cpp-namespace", "acme"], "--backend KEY"),
        (["--backend", "acme", "--cpp-namespace", "acme"], "--backend PrivateUse1"),
        (["--backend", "PrivateUse1", "--cpp-namespace", "a b"], "no C++ name"),
    ],
)
def test_a_vendors_file_needs_both_flags(tmp_path, capsys, flags, words):
    assert run_on_vendors(tmp_path, *flags) == 1
    assert words in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "out").exists()


# From a session


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return start("backend toy\nimpl relu toy lambda self: np.maximum(self, 0)")


def test_ops_of_two_namespaces_get_two_kernel_names(session):
    for namespace in "ab":
        session.run(f"define {namespace}::f(Tensor x) -> Tensor\nimpl {namespace}::f toy lambda x: x + 1")
    session.run("export toy.yaml")
    entries = yaml.safe_load(Path("toy.custom_ops.yaml").read_text())
    assert [entry["dispatch"]["PrivateUse1"] for entry in entries] == ["a_f", "b_f"]


@pytest.mark.parametrize(("first", "later"), [("b::f", "a::f"), ("b::tanh", "aten::tanh")])
def test_a_new_op_never_takes_the_name_of_a_kernel_that_is_written(session, first, later):
    session.run(f"define {first}(Tensor x) -> Tensor\nimpl {first} toy np.negative\nexport --project out")
    if not later.startswith("aten::"):
        session.run(f"define {later}(Tensor x) -> Tensor")
    session.run(f"impl {later} toy np.tanh\nexport --project out")
    assert f"// {later}(" in Path("out/unwritten_kernels.cpp").read_text()


def test_a_second_export_keeps_the_cpp_and_renews_the_prototypes(session):
    session.run("export --project out")
    Path("out/kernels.cpp").write_text(mine := Path("out/kernels.cpp").read_text() + "// mine\n")
    session.run("impl neg toy np.negative\nexport --project out")
    assert Path("out/kernels.cpp").read_text() == mine
    assert "::neg(" in Path("out/unwritten_kernels.cpp").read_text()
    assert "aten__neg" in Path("out/torch_toy/prototype.py").read_text()


def test_a_kernel_that_cannot_be_carried_leaves_no_project(session):
    session.run("rng = np.random.default_rng()\nimpl neg toy lambda self: rng")
    assert "`rng`" in failure(session, "export --project out").message
    assert not Path("out").exists()


def test_a_folder_of_other_files_is_not_made_a_project_unasked(session):
    Path("Makefile").write_text("mine")
    assert "not empty" in failure(session, "export --project .").message


def test_the_device_keeps_its_name_whatever_the_namespace_is(tmp_path):
    (tmp_path / "acme.yaml").write_text("backend: NPU\ncpp_namespace: at_npu::native\nsupported: [abs]\n")
    start(f"load {tmp_path / 'acme.yaml'}\nexport --project {tmp_path / 'exported'}")
    main(
        ["stubs", "-s", str(tmp_path / "acme.yaml"), "-o", str(tmp_path / "out"), "--backend=PrivateUse1", "--project"]
    )
    for folder in ("exported", "out"):
        assert 'NAME = "npu"' in (tmp_path / folder / "torch_at_npu_native" / "__init__.py").read_text()


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("backend toy\nimpl neg CPU np.negative", "also change neg for other devices"),
        ("backend toy2", "the project's device is called toy,"),
    ],
)
def test_what_the_package_does_otherwise_than_expected_is_said(tmp_path, capsys, script, warning):
    assert main(["-c", f"{script}\nexport --project {tmp_path / 'out'}"]) == 0
    assert warning in " ".join(capsys.readouterr().err.split())


def test_a_namespace_that_only_ends_like_the_prototypes_is_exported(session):
    session.run("define my_prototype::f(Tensor x) -> Tensor\nimpl my_prototype::f toy lambda x: x + 1\nexport toy.yaml")
    assert "my_prototype::f" in Path("toy.custom_ops.yaml").read_text()
