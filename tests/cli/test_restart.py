"""`restart`, and the compiled libraries that need it."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest
from support.both_engines import type_in
from support.shell import failure, opshell, start

from opshell.shell.session.leaving import keep_unsaved
from opshell.shell.session.replaying import replay
from opshell.shell.workspace.history import Replayable

KERNEL = "define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x * 2\n"
LIBRARY = """
#include <torch/library.h>
extern "C" int version();
TORCH_LIBRARY(rebuilt, m) { m.def("which", []() -> int64_t { return version(); }); }
"""
REBUILD = "!cp new.so next && mv next lib.so"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def builds(torch, tmp_path_factory):
    """Two builds of one library, whose op returns 1 and 2."""
    if not shutil.which("g++"):
        pytest.skip("there is no g++")
    folder, home = tmp_path_factory.mktemp("builds"), Path(torch.__file__).parent
    (folder / "ops.cpp").write_text(LIBRARY)
    subprocess.run(["g++", "-std=c++20", "-fPIC", f"-I{home}/include", "-c", "ops.cpp"], cwd=folder, check=True)
    for version, name in enumerate(["lib.so", "new.so"], 1):
        (folder / "version.cpp").write_text(f'extern "C" int version() {{ return {version}; }}')
        linking = [f"-L{home}/lib", "-lc10", "-ltorch_cpu", "-o", name]
        subprocess.run(["g++", "-shared", "-fPIC", "ops.o", "version.cpp", *linking], cwd=folder, check=True)
    return folder


@pytest.fixture
def library(builds, folder):
    for name in ("lib.so", "new.so"):
        shutil.copy(builds / name, folder)


def run(script, *options):
    Path("script.ops").write_text(script)
    return opshell(*options, "run", "script.ops")


def test_a_script_goes_on_in_a_new_process():
    done = run(KERNEL + "import builtins, os\nprint('once')\nrestart\nf(ones(1))\nshow f")
    assert done.returncode == 0 and "restarted on the embedded engine, and replayed 4 commands" in done.stderr
    assert done.stdout.startswith("once\ntensor([2.])\n") and "script.ops:2" in done.stdout


def test_the_replay_repeats_no_shell_command_and_overwrites_no_file(folder):
    steps = ["!echo a >> log", "import os", "_ = os.system('echo b >> log')", "_ = open('log', 'a').write('c')"]
    done = run("\n".join([*steps, "save kept.ops", "!echo '# mine' > kept.ops", "restart"]))
    assert done.returncode == 0 and done.stderr.count("not repeated") == 2
    assert (folder / "log").read_text() == "a\nb\nc" and (folder / "kept.ops").read_text() == "# mine\n"


def test_a_file_that_is_still_open_is_flushed(folder):
    run("log = open('log', 'w')\nif True:\n    log.write('abc')\nrestart")
    assert (folder / "log").read_text() == "abc"


def test_the_replay_waits_for_no_input():
    Path("script.ops").write_text("answer = input()\nrestart\nprint('went on')")
    done = opshell("run", "script.ops", input="yes\n")
    assert done.stdout == "went on\n" and "waits for input: answer = input()" in done.stderr


def test_history_keeps_its_statements_and_their_places():
    done = run(KERNEL + "!true\nrestart\nhistory")
    assert [line.split(maxsplit=1) for line in done.stdout.splitlines()][2:] == [
        ["script.ops:3", "!true"],
        ["script.ops:4", "restart"],
    ]


def test_a_script_stops_if_its_replay_fails():
    done = run("import os\nassert not os.path.exists('flag')\n!touch flag\nrestart\nprint('went on')")
    assert (done.returncode, done.stdout) == (1, "") and "replayed 1 of 2 commands" in done.stderr


def test_the_replay_may_use_files_of_its_own_and_finds_its_folders_made():
    temporary = "with tempfile.TemporaryDirectory() as t:\n    n = open(f'{t}/f', 'w').write(sys.stdout.encoding[:3])"
    done = run(f"import os, sys, tempfile\nos.mkdir('out')\n{temporary}\nrestart\nn")
    assert (done.returncode, done.stdout) == (0, "3\n") and done.stderr.count("not repeated") == 1


@pytest.mark.parametrize("ending", ["", "exit()"])
def test_a_python_program_is_replayed_with_its_arguments(ending):
    Path("p.py").write_text(f"import sys\narguments = sys.argv[1:]\n{ending}")
    done = opshell("run", "-i", "p.py", "--n", "2", input="restart\narguments")
    assert done.stdout == "['--n', '2']\n", done.stderr


def test_variables_that_the_replay_does_not_bring_back_are_named():
    Path("p.py").write_text("model = 1\n1 / 0")
    assert "did not bring back model\n" in opshell("run", "-i", "p.py", input="kept = 1\nrestart").stderr


def at_the_prompt(*statements):
    """A failed statement is reported, and the session goes on, also in the process after a `restart`."""
    child = pexpect.spawn(sys.executable, ["-m", "opshell"], env=os.environ | {"TERM": "dumb"}, encoding="utf-8")
    for number, statement in enumerate(statements, 1):
        child.expect_exact(f"[{number}] >>> ", timeout=120)
        child.sendline(statement)
    child.logfile_read = said = io.StringIO()
    child.expect(pexpect.EOF, timeout=120)
    return said.getvalue()


def test_a_restart_onto_a_broken_file_loses_nothing():
    Path("mine.py").write_text("N = 2")
    kernel = ["from mine import N", "define f(Tensor x) -> Tensor", "impl f CPU lambda x, n=N: x * n"]
    broken, mended = ["!echo 'N = (' > mine.py", "restart"], ["!echo 'N = 3' > mine.py", "restart"]
    assert "tensor([3.])" in at_the_prompt(*kernel, *broken, *mended, "print(f(ones(1))); exit()")


def test_statements_that_failed_in_a_replay_are_saved(capsys):
    session = start()
    replay(session, [Replayable("import not_yet_there")])
    assert keep_unsaved(session.workspace)
    assert "import not_yet_there\n" in Path(capsys.readouterr().out.split()[-1]).read_text()
    session.run("save all.ops")
    assert "1 statement failed in the last replay" in session.output.warnings[-1]


def test_each_statement_draws_what_it_drew_before():
    done = run("a = randn(2)\nbench randn(2)\nb = randn(2)\nprint(a, b)\nrestart\nprint(a, b)")
    assert done.stdout.splitlines()[-1] == done.stdout.splitlines()[-2] and "other values" not in done.stderr


def test_variables_with_other_values_are_named():
    done = run("import os\nsame, other = ones(2), full([2], os.path.exists('flag'))\n!touch flag\nrestart")
    assert "the replay gave other values to other\n" in done.stderr


def test_a_reloaded_kernel_stays_on_top_of_a_typed_one():
    module = (
        "lib = Library('m', 'DEF')\nlib.define('f() -> int')\nlib.impl('f', lambda: 1, 'CompositeExplicitAutograd')"
    )
    Path("m.py").write_text(module)
    steps = ["load m.py", "impl m::f CompositeExplicitAutograd lambda: 50", "!echo >> m.py", "reload", "restart"]
    assert run("\n".join([*steps, "ops.m.f()"])).stdout.splitlines()[-1] == "1"


def test_a_session_of_the_python_api_cannot_restart():
    assert "save FILE.ops" in failure(start(), "restart").hint


@pytest.mark.usefixtures("torch")
def test_restart_changes_to_pytorch():
    done = run(KERNEL + "restart --torch\nisinstance(f(torch.ones(1)), torch.Tensor)")
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


@pytest.mark.usefixtures("library")
def test_restart_takes_up_a_rebuilt_library_with_the_same_random_tensors_and_saved_results():
    saving = "torch.save(ops.rebuilt.which(), 'old.pt')\nnp.save('old', ops.rebuilt.which())"
    look = "print(ops.rebuilt.which(), x.tolist(), torch.load('old.pt'), np.load('old.npy'))"
    done = run(f"load lib.so\nx = randn(3)\n{saving}\n{look}\n{REBUILD}\nrestart\n{look}", "--torch")
    before, after = (line.split(maxsplit=1) for line in done.stdout.splitlines())
    assert (before[0], after[0]) == ("1", "2") and before[1] == after[1]


@pytest.mark.usefixtures("library")
def test_a_build_that_failed_to_load_can_be_replaced():
    Path("lib.so").write_text("not a library")
    assert type_in("pytorch", "load lib.so", REBUILD, "load lib.so")[-1] == "loaded lib.so: 1 op in rebuilt::"


@pytest.mark.usefixtures("library")
def test_a_librarys_op_needs_no_namespace():
    loaded, shown = type_in("pytorch", "load lib.so", "show which")
    assert loaded == "loaded lib.so: 1 op in rebuilt::" and shown.startswith("rebuilt::which()")


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("statement", ["reload", "load lib.so", "trace ops.rebuilt.which()", "check --quick relu"])
def test_a_rebuilt_library_is_not_passed_over_in_silence(statement):
    _, after_rebuild, said = type_in("pytorch", "torch.ops.load_library('lib.so')", REBUILD, statement)
    assert "lib.so was rebuilt" in after_rebuild and "lib.so was rebuilt" in said and "`restart`" in said


@pytest.mark.usefixtures("library")
def test_a_library_that_pip_installed_again_is_noticed():
    os.mkdir("site-packages")
    os.rename("lib.so", "site-packages/lib.so")
    steps = "torch.ops.load_library('site-packages/lib.so')", "!mv new.so site-packages/lib.so"
    assert "lib.so was rebuilt" in type_in("pytorch", *steps)[1]


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("statement", ["load new.so", "torch.ops.load_library('new.so')"])
def test_a_second_build_under_another_name_does_not_abort_the_process(statement):
    _, said, result = type_in("pytorch", "load lib.so", statement, "ops.rebuilt.which()")
    assert "would abort the process" in said and result == "1"


@pytest.mark.usefixtures("library")
def test_reloading_a_module_that_now_loads_another_build_keeps_the_old_one():
    Path("ext.py").write_text("import torch\ntorch.ops.load_library(open('chosen').read())")
    Path("chosen").write_text("lib.so")
    *_, said, result = type_in("pytorch", "load ext", "!printf new.so > chosen", "reload ext", "ops.rebuilt.which()")
    assert "would abort the process" in said and "some of its kernels may be gone" in said and result == "1"


def test_a_compiled_library_needs_pytorch():
    assert "--torch" in failure(start(), "load lib.so").message
