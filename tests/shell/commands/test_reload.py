"""`import`, `load`, `reload` and `edit` on the user's own files."""

import sys
from pathlib import Path

import pytest
from support.both_engines import on_both_engines, type_in
from support.shell import start

OPS = """\
lib = Library("my", "DEF")
lib.define("f(Tensor x) -> Tensor")
def f_cpu(x):
    return x * 2
lib.impl("f", f_cpu, "CPU")
lib.define("g(Tensor x) -> Tensor")
lib.impl("g", lambda x: x + 1, "CPU")
"""
CUSTOM_OP = """\
@custom_op("my::f", mutates_args=())
def f(x: Tensor) -> Tensor:
    return x * 2
@f.register_fake
def _(x):
    return x.new_empty(x.shape)
"""
CALL = "ops.my.f(ones(1)).item()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("myops.py", OPS)
    return tmp_path


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def replacing(old, new, file="myops.py"):
    """A statement that edits a file."""
    path = f"__import__('pathlib').Path({file!r})"
    return f"_ = {path}.write_text({path}.read_text().replace({old!r}, {new!r}))"


def with_editor(old, new, exit_code=0):
    """A statement that sets an editor which makes this change."""
    change = f"path.write_text(path.read_text().replace({old!r}, {new!r}))"
    write("editor.py", f"import pathlib, sys\npath = pathlib.Path(sys.argv[-1])\n{change}\nsys.exit({exit_code})")
    return f"import os; os.environ['EDITOR'] = {f'{sys.executable} -I editor.py'!r}"


def rows(listing):
    return [line.split() for line in listing.splitlines()[1:]]


@on_both_engines
def test_the_users_import_finds_the_working_directory(engine):
    write("helpers.py", "ANSWER = 42")
    assert type_in(engine, "import helpers; helpers.ANSWER") == ["42"]


def test_an_import_follows_cd():
    write("sub/helpers.py", "ANSWER = 42")
    before, _, after = type_in("embedded", "import helpers", "cd sub", "import helpers; helpers.ANSWER")
    assert "ModuleNotFoundError" in before and after == "42"


def test_a_library_does_not_import_from_the_working_directory():
    write("helpers.py", "print('ran')")
    write("site-packages/installed.py", "import helpers")
    [said] = type_in("embedded", "import sys; sys.path.append('site-packages'); import installed")
    sys.modules.pop("installed", None)
    assert "No module named 'helpers'" in said and "ran" not in said


@on_both_engines
@pytest.mark.parametrize("what", ["myops.py", "pack/"])
def test_load_takes_a_module_or_a_package_of_ops(engine, what):
    write("pack/__init__.py", OPS)
    assert type_in(engine, f"load {what}", CALL) == [f"loaded {what}: 2 ops in my::", "2.0"]


def test_load_takes_the_name_of_a_module_written_for_pytorch():
    write("myops.py", f"from torch.library import Library\n{OPS}")
    assert type_in("pytorch", "load myops", CALL) == ["loaded myops: 2 ops in my::", "2.0"]


@on_both_engines
def test_reload_names_only_the_kernel_that_changed(engine):
    *_, listing, result = type_in(engine, "load myops.py", replacing("* 2", "* 3"), "reload", CALL)
    assert rows(listing) == [["changed", "my::f", "CPU", "myops.py:3"]]
    assert result == "3.0"


@on_both_engines
def test_reload_takes_up_a_custom_op(engine):
    write("myops.py", CUSTOM_OP)
    steps = "load myops.py\nfrom myops import f", replacing("* 2", "* 3"), "reload", f"{CALL}, f(ones(1)).item()"
    *_, listing, result = type_in(engine, *steps)
    assert [row[:2] for row in rows(listing)] == [["changed", "my::f"]] and result == "(3.0, 3.0)"


@on_both_engines
def test_moving_a_kernel_down_changes_nothing(engine):
    assert type_in(engine, "load myops.py", replacing("def f_cpu", "\n\ndef f_cpu"), "reload")[-1].endswith(
        "no kernel's code changed"
    )


@on_both_engines
def test_reload_takes_up_a_new_schema_for_a_kept_handle(engine):
    edit = replacing("f(Tensor x)", "f(Tensor x, int n)"), replacing("(x):\n    return x * 2", "(x, n): return x * n")
    *_, listing, result = type_in(engine, "load myops.py\nf = ops.my.f", *edit, "reload", "f(ones(1), 5).item()")
    assert ["changed", "my::f", "schema", "myops.py:2"] in rows(listing) and result == "5.0"


@on_both_engines
def test_a_kernel_that_was_deleted_from_the_file_stops_serving(engine):
    *_, listing, result = type_in(engine, "load myops.py", replacing('lib.impl("f"', '# ("f"'), "reload", CALL)
    assert rows(listing) == [["removed", "my::f", "CPU"]] and "no kernel" in result


@on_both_engines
def test_an_edited_helper_changes_the_kernel_that_calls_it(engine):
    write("helpers.py", "BY = 2\ndef scale(x, by):\n    return x * by")
    write("myops.py", "from helpers import BY, scale\n" + OPS.replace("x * 2", "scale(x, BY)"))
    *_, listing, result = type_in(engine, "load myops.py", replacing("2", "4", "helpers.py"), "reload", CALL)
    assert listing.startswith("reloaded helpers.py, myops.py") and [row[1] for row in rows(listing)] == ["my::f"]
    assert result == "4.0"


@on_both_engines
def test_a_function_that_was_given_to_impl_follows_its_file(engine):
    write("helpers.py", "def scale(x):\n    return x * 2")
    setup = "from helpers import scale\ndefine my::f(Tensor x) -> Tensor\nimpl f CPU scale"
    *_, listing, result = type_in(engine, setup, replacing("2", "4", "helpers.py"), "reload", CALL)
    assert [row[:3] for row in rows(listing)] == [["changed", "my::f", "CPU"]] and result == "4.0"


def test_a_closure_that_keeps_its_old_code_is_named():
    write("helpers.py", "def scaling(n):\n    return lambda x: x * n")
    setup = "import helpers\ndefine my::f(Tensor x) -> Tensor\nimpl f CPU helpers.scaling(2)"
    said = type_in("embedded", setup, replacing("*", "+", "helpers.py"), "reload")[-1]
    assert "the kernel of my::f at CPU still runs the old code of helpers.py" in said


@on_both_engines
def test_a_typed_kernel_at_another_key_outlasts_a_reload(engine):
    setup = "load myops.py\nimpl my::f Autograd lambda x: redispatch(x) + 100"
    assert type_in(engine, setup, replacing("* 2", "* 3"), "reload", CALL)[-1] == "103.0"


@on_both_engines
@pytest.mark.parametrize("fault", ["1 / 0", "def ("])
def test_a_reload_that_fails_shows_the_new_line_and_keeps_the_old_code(engine, fault):
    *_, said, result = type_in(engine, "load myops.py", replacing("def f_cpu", f"{fault}\ndef f_cpu"), "reload", CALL)
    assert f"3 | {fault}" in said and result == "2.0"


@on_both_engines
def test_a_module_that_failed_half_way_loads_once_mended(engine):
    write("myops.py", OPS + "1 / 0")
    failed, _, _, result = type_in(engine, "load myops.py", replacing("1 / 0", ""), "load myops.py", CALL)
    assert "ZeroDivisionError" in failed and result == "2.0"


@on_both_engines
def test_undo_takes_a_reload_back(engine):
    assert type_in(engine, "load myops.py", replacing("* 2", "* 3"), "reload", "undo", CALL)[-1] == "2.0"


@on_both_engines
def test_reload_takes_up_a_script(engine):
    write("k.ops", "define my::f(Tensor x) -> Tensor\nimpl f CPU lambda x: x * 2")
    *_, listing, result = type_in(engine, "load k.ops", replacing("2", "3", "k.ops"), "reload", CALL)
    assert "changed  my::f  CPU  k.ops:2" in listing and result == "3.0"


def test_reload_with_nothing_edited_says_so():
    assert type_in("embedded", "load myops.py", "reload")[-1] == "no file has changed since the session ran it"


@on_both_engines
def test_edit_opens_a_kernels_file_and_reloads_it(engine):
    *_, said, result = type_in(engine, "load myops.py", with_editor("* 2", "* 3"), "edit my::f", CALL)
    assert said.startswith("reloaded myops.py") and result == "3.0"


@on_both_engines
def test_edit_runs_a_typed_kernel_again(engine):
    setup = "define my::f(Tensor x) -> Tensor\nimpl f CPU:\n    return x * 2"
    assert type_in(engine, setup, with_editor("* 2", "* 3"), "edit", CALL)[-1] == "3.0"


def test_an_editor_that_fails_changes_nothing():
    *_, said, result = type_in("embedded", "load myops.py", with_editor("* 2", "* 3", 1), "edit my::f", CALL)
    assert "exit code 1" in said and result == "2.0"


def test_an_edited_text_that_fails_is_kept():
    setup = "define my::f(Tensor x) -> Tensor\nimpl f CPU lambda x: x * 2"
    said = type_in("embedded", setup, with_editor("* 2", "* * 3"), "edit f")[-1]
    kept = Path(said.partition("is kept in ")[2].split()[0])
    assert "* * 3" in kept.read_text()
    kept.unlink()


def test_edit_refuses_a_built_in_kernel():
    assert "aten::relu has no kernel of yours" in type_in("embedded", "edit relu")[0]


def test_an_editor_with_an_open_quote_is_named():
    said = type_in("embedded", "load myops.py", """import os; os.environ["EDITOR"] = "'vi" """, "edit my::f")[-1]
    assert "cannot start 'vi" in said


def test_a_module_that_opshell_uses_is_not_reloaded():
    assert "numpy cannot be reloaded" in type_in("embedded", "reload np")[0]


FUNCTIONAL_API = """\
import torch
from .kernels import scale
torch.library.define("my::f", "(Tensor x) -> Tensor")
torch.library.impl("my::f", "cpu", scale)
torch.library.register_autograd("my::f", lambda ctx, grad: grad * 20)
torch.library.register_vmap("my::f", lambda info, dims, x: (x + 100, dims[0]))
aten = torch.library.Library("aten", "IMPL")
aten.impl("erfinv", lambda x: x + 7, "CPU")
"""
GRADIENT = "x = ones(1, requires_grad=True); ops.my.f(x).backward(); x.grad.item()"


@pytest.mark.parametrize(
    ("edit", "changed", "call", "result"),
    [
        (("* 2", "* 3", "pack/kernels.py"), ["my::f", "CPU"], CALL, "3.0"),
        (("* 20", "* 30", "pack/ops.py"), ["my::f", "Autograd"], GRADIENT, "30.0"),
        (("100", "200", "pack/ops.py"), ["my::f", "FuncTorchBatched"], "torch.vmap(ops.my.f)(ones(1)).item()", "201.0"),
        (("+ 7", "+ 8", "pack/ops.py"), ["aten::erfinv", "CPU"], "ones(1).erfinv().item()", "9.0"),
    ],
)
def test_reload_takes_up_each_part_of_a_package_written_for_pytorch(edit, changed, call, result):
    write("pack/__init__.py", "from . import ops")
    write("pack/kernels.py", "def scale(x):\n    return x * 2")
    write("pack/ops.py", FUNCTIONAL_API)
    *_, listing, printed = type_in("pytorch", "import pack", replacing(*edit), "reload", call)
    assert [row[1:3] for row in rows(listing)] == [changed] and printed == result


def test_a_package_that_makes_its_library_before_it_imports_its_kernels_is_reloaded():
    write("pack/__init__.py", "import torch\nlib = torch.library.Library('my', 'DEF')\nfrom . import ops")
    write("pack/ops.py", "from . import lib\n" + OPS.partition("\n")[2])
    steps = replacing("* 2", "* 3", "pack/ops.py"), "reload", CALL, "undo", CALL
    assert type_in("pytorch", "import pack", *steps)[3::2] == ["3.0", "2.0"]


def test_a_module_runs_after_an_edited_one_that_it_now_imports():
    write("config.py", "BY = 5")
    edits = (
        replacing("5", "7", "config.py"),
        replacing("* 2", "* BY"),
        replacing("lib =", "from config import BY\nlib ="),
    )
    assert type_in("embedded", "load myops.py\nimport config", *edits, "reload", CALL)[-1] == "7.0"


def test_a_plugin_runs_again_with_a_module_that_it_imports():
    write("config.py", "BY = 2")
    write("chip.py", "from config import BY\ndef setup(session):\n    session.impl('my::f', 'CPU', lambda x: x * BY)")
    steps = "define my::f(Tensor x) -> Tensor\nload chip.py", replacing("2", "3", "config.py"), "reload", CALL
    assert type_in("embedded", *steps)[-1] == "3.0"


@pytest.mark.parametrize(
    ("helpers", "body"),
    [
        ("def scale(x): return x * 2", "from helpers import scale\n    return scale(x)"),
        ("class Config:\n    by = 2\nconfig = Config()", "return x * helpers.config.by"),
        ("class Base:\n    def of(self, x): return x * 2\nclass Scale(Base): pass", "return helpers.Scale().of(x)"),
    ],
    ids=["import inside", "attribute", "inherited method"],
)
def test_a_kernel_is_listed_however_it_reaches_the_edited_code(helpers, body):
    write("helpers.py", helpers)
    setup = f"import helpers\ndefine my::f(Tensor x) -> Tensor\nimpl f CPU:\n    {body}"
    *_, listing, result = type_in("embedded", setup, replacing("2", "4", "helpers.py"), "reload", CALL)
    assert [row[:3] for row in rows(listing)] == [["changed", "my::f", "CPU"]] and result == "4.0"


@pytest.mark.parametrize("what", ["pack/ops.py", "pack.ops"])
@pytest.mark.parametrize("init", ["", "from . import ops"])
def test_load_takes_a_module_inside_a_package(what, init):
    write("pack/__init__.py", init)
    write("pack/config.py", "BY = 5")
    write("pack/ops.py", "from torch.library import Library\nfrom .config import BY\n" + OPS.replace("* 2", "* BY"))
    steps = f"load {what}", replacing("5", "6", "pack/config.py"), "reload", "pack.ops.f_cpu(1), " + CALL
    loaded, *_, result = type_in("pytorch", *steps)
    assert (loaded, result) == (f"loaded {what}: 2 ops in my::", "(6, 6.0)")


@on_both_engines
def test_edit_takes_up_a_typed_function_that_a_library_attached(engine):
    assert type_in(engine, OPS, with_editor("* 2", "* 3"), "edit my::f", CALL)[-1] == "3.0"


def test_edit_opens_the_impl_line_of_a_kernel_that_a_library_wrote(folder):
    write("site-packages/installed.py", "def same(x): return x")
    setup = f"import sys; sys.path.append('{folder}/site-packages')\nimport installed\ndefine my::f(Tensor x) -> Tensor"
    steps = "impl f CPU installed.same", with_editor("installed.same", "np.negative"), "edit f", CALL
    assert type_in("embedded", setup, *steps)[-1] == "-1.0"


KERNEL = "lib = Library('my', 'IMPL'); lib.impl('f', lambda x: x * 2, 'CPU')"
IMPORTING = "import builtins; builtins.Library = Library\nimport myops\ndel builtins.Library\n"


@on_both_engines
@pytest.mark.parametrize("script", [IMPORTING, f"if 'lib' not in globals(): {KERNEL}"], ids=["import", "condition"])
def test_what_only_the_first_load_of_a_script_registered_outlasts_many_more(engine, script):
    write("k.ops", script)
    write("myops.py", KERNEL)
    assert type_in(engine, "define my::f(Tensor x) -> Tensor", "load k.ops\n" * 6, CALL)[-1] == "2.0"


@on_both_engines
def test_a_script_that_failed_imports_its_ops_again_once_mended(engine):
    write("k.ops", IMPORTING + "1 / 0")
    assert type_in(engine, "load k.ops", replacing("1 / 0", "", "k.ops"), "load k.ops", CALL)[-1] == "2.0"


def test_a_command_that_watches_a_call_warns_of_an_edited_file_until_the_reload():
    Path("edited_later.ops").write_text("x = ones(1)")
    session = start(
        "load edited_later.ops\n!echo '# more' >> edited_later.ops\ntrace x + x\nwhy x + x\nreload\nwhy x + x"
    )
    assert session.output.warnings == ["edited_later.ops has changed on disk, and its old code still runs"] * 2


def test_a_save_over_a_loaded_script_is_no_edit():
    start("x = ones(1)\nsave work.ops")
    assert start("load work.ops\ny = x\nsave work.ops\nwhy x + x").output.warnings == []
