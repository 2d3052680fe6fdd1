import os

import pytest
from support.stubs import declarations, run_stubs, wrappers, write_yaml

from opshell.cli import main
from opshell.tools.stubs.definitions import count_definitions

HEADER = "PrivateUse1NativeFunctions.h"


def contents(folder):
    return {file.relative_to(folder): file.read_text() for file in folder.rglob("*") if file.is_file()}


def body_of(tmp_path, op, key="PrivateUse1"):
    return wrappers(tmp_path / "out" / f"Register{key}.cpp")[op][2]


def test_declarations(tmp_path):
    assert run_stubs(tmp_path, supported=["view", "abs.out", "expand", "view"], symint=["view"]) == 0
    assert declarations(tmp_path / "out" / HEADER) == [
        "static at::Tensor & abs_out(const at::Tensor & self, at::Tensor & out);",
        "static at::Tensor expand(const at::Tensor & self, at::IntArrayRef size, bool implicit);",
        "static at::Tensor view_symint(const at::Tensor & self, c10::SymIntArrayRef size);",
    ]


@pytest.mark.parametrize(("primary", "registered"), [(False, {"abs", "abs_", "abs.out"}), (True, {"abs"})])
def test_a_functional_kernel_serves_its_group(tmp_path, primary, registered):
    run_stubs(tmp_path, supported=["abs"], use_out_as_primary=primary)
    assert wrappers(tmp_path / "out" / "RegisterPrivateUse1.cpp").keys() == registered


def test_the_groups_that_torchgen_cannot_derive(tmp_path):
    assert run_stubs(tmp_path, supported=["_foreach_abs", "rrelu_with_noise_functional"]) == 0
    assert "at::_copy_from(computed[i], self[i]);" in body_of(tmp_path, "_foreach_abs_")
    assert body_of(tmp_path, "rrelu_with_noise").splitlines()[1:] == [
        "  check_target(::std::get<1>(computed), noise, false, {self});",
        "  at::_copy_from(::std::get<1>(computed), noise);",
        "  return ::std::get<0>(computed);",
    ]


def test_an_out_wrapper_also_writes_the_other_written_arguments(tmp_path):
    run_stubs(tmp_path, supported=["_amp_update_scale"])
    body = body_of(tmp_path, "_amp_update_scale.out")
    assert "at::_copy_from_and_resize(::std::get<0>(computed), out);" in body
    assert "at::_copy_from(::std::get<1>(computed), growth_tracker);" in body


def test_an_in_place_wrapper_keeps_the_gradient_at_the_autograd_key(tmp_path):
    run_stubs(tmp_path, supported=["abs"], autograd=["silu"])
    body = body_of(tmp_path, "silu_", "AutogradPrivateUse1")
    assert "wrapper_silu(self.clone())" in body
    assert "self.copy_(computed);" in body


def test_copies_between_devices_pass_the_device_check(tmp_path):
    run_stubs(tmp_path, supported=["_copy_from", "mm"], device_guard=True)
    assert "common_device" in body_of(tmp_path, "mm")
    assert "common_device" not in body_of(tmp_path, "_copy_from")


def test_output_depends_on_neither_place_nor_order(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    for folder, ops in ((here, ["mm", "abs"]), (there, ["abs", "mm"])):
        folder.mkdir()
        run_stubs(folder, "--project", supported=ops)
    assert contents(here / "out") == contents(there / "out")


def test_only_changed_files_are_written(tmp_path):
    run_stubs(tmp_path, supported=["abs"], autograd=["silu"])
    for file in (tmp_path / "out").iterdir():
        os.utime(file, (0, 0))
    run_stubs(tmp_path, supported=["abs", "mm"], autograd=["silu"])
    assert [file.name for file in (tmp_path / "out").iterdir() if not file.stat().st_mtime] == [
        "RegisterAutogradPrivateUse1.cpp"
    ]


def test_an_emptied_autograd_list_leaves_no_registrations_behind(tmp_path):
    run_stubs(tmp_path, supported=["abs"], autograd=["silu"])
    run_stubs(tmp_path, supported=["abs"])
    assert "silu" not in (tmp_path / "out" / "RegisterAutogradPrivateUse1.cpp").read_text()


@pytest.mark.parametrize("flags", [["--dry_run"], ["--dry-run"], ["--dry_run", "True"], ["--dry_run=1", "--project"]])
def test_a_dry_run_writes_nothing(tmp_path, capsys, flags):
    assert run_stubs(tmp_path, *flags, supported=["abs"]) == 0
    assert f"would write {tmp_path / 'out' / HEADER}" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("joint", "-_")
def test_long_flags_in_both_spellings(tmp_path, joint):
    source = write_yaml(tmp_path, supported=["abs"])
    flags = [f"--source{joint}yaml={source}", f"--output{joint}dir={tmp_path}/a/b", f"--dry{joint}run=False"]
    assert main(["stubs", *flags]) == 0
    assert (tmp_path / "a" / "b" / HEADER).exists()


def test_no_ops_write_nothing(tmp_path, capsys):
    assert run_stubs(tmp_path, supported=None) == 0
    assert "lists no ops" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"supported": ["abs", "rleu"]}, "relu"),
        ({"supported": ["abs"], "autograd": ["abs_"]}, "abs_"),
        ({"symint": ["abs"]}, "SymInt"),
        ({"backend": "CPU"}, "CPU"),
        ({"backend": "../Elsewhere"}, "Elsewhere"),
        ({"suported": []}, "suported"),
        ({"cpp_namespace": 'a {}\n#include "b"'}, "no C++ name"),
        ({"cpp_namespace": "a\n"}, "no C++ name"),
        ({"cpp_namespace": "a::"}, "no C++ name"),
        ({"cpp_namespace": "my::new"}, "C++ reserves"),
        ({"class_name": "A::B"}, "no C++ name"),
        ({"class_name": "abs"}, "name of the kernel"),
    ],
)
def test_refusals_name_the_place_and_write_nothing(tmp_path, capsys, fields, cause):
    assert run_stubs(tmp_path, **{"supported": ["abs"], **fields}) == 1
    said = capsys.readouterr().err
    assert cause in said
    assert "backend.yaml:" in said
    assert not (tmp_path / "out").exists()


def test_a_file_in_place_of_the_folder(tmp_path, capsys):
    (tmp_path / "out").write_text("mine")
    assert run_stubs(tmp_path, supported=["abs"]) == 1
    assert "a file is in the way" in capsys.readouterr().err


def test_impl_path_names_every_missing_kernel(tmp_path, capsys):
    source = tmp_path / "kernels.cpp"
    source.write_text("at::Tensor K::add(const at::Tensor& a, const at::Tensor& b) {}\nat::Tensor K::abs() {}")
    assert run_stubs(tmp_path, "--impl_path", source, class_name="K", supported=["add.Tensor", "abs"]) == 0
    assert run_stubs(tmp_path, "--impl-path", source, class_name="K", supported=["add.Tensor", "add.Scalar", "mm"]) == 1
    said = capsys.readouterr().err
    assert "K::add has 1 definition, and the yaml asks for 2" in said
    assert "at::Tensor K::mm(const at::Tensor & self, const at::Tensor & mat2)" in said
    assert run_stubs(tmp_path, "--impl_path", tmp_path / "absent.cpp", supported=["abs"]) == 2


def test_only_definitions_count():
    source = """
    at::Tensor& K::one(at::Tensor& x) { return K::call(x); }
    std::tuple<A, B>
    toy::K::two() { auto y = toy::K::call(); K::call(); f(a && K::call(), "Tensor K::text() {}"); }
    void K::
        three () { if (x) return ::toy::K::call(); else K::call(); }
    // Tensor K::comment() {}
    /* Tensor K::comment() {} */
    Tensor OtherK::other() {}
    """
    assert count_definitions(source, "K") == {"one": 1, "two": 1, "three": 1}
