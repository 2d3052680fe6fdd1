"""A write that cannot finish leaves the old file whole, and `save` then `run` rebuilds a session."""

import gzip
import os
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.shell import failure, opshell, snapshot, start

from opshell.cli import main

YAML = "backend: XLA\ncpp_namespace: toy\nsupported:\n  - abs\n  - nonsense\n"
KERNELS = "backend toy\ndefine f(Tensor x) -> Tensor\nimpl f CPU lambda x: x\nimpl neg toy lambda self: -self\n"
# The file that is there already, and the call that replaces it.
WRITERS = {
    "export yaml": ("old.yaml", ["-c", KERNELS + "export --force old.yaml"]),
    "export py": ("old.py", ["-c", KERNELS + "export --force old.py"]),
    "save": ("old.ops", ["-c", KERNELS + "save --force old.ops"]),
    "stubs": ("XLANativeFunctions.h", ["stubs", "-s", "good.yaml", "-o", "."]),
    "fix": ("old.yaml", ["lint", "--fix", "old.yaml"]),
}
NO_ROOM = "resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))"
# Each runs just before opshell does. The signal for a file that grows too large kills in the middle of the write.
MISHAPS = {
    "kill": (f"signal.signal(signal.SIGXFSZ, signal.SIG_DFL); {NO_ROOM}", -signal.SIGXFSZ, ""),
    "full disk": (NO_ROOM, 1, "File too large"),
    "read-only folder": ("os.chmod('.', 0o555); os.chmod(OLD, 0o666); give_up_root()", 1, "Permission denied"),
    "read-only file": ("os.chmod('.', 0o777); os.chmod(OLD, 0o444); give_up_root()", 1, "read-only"),
}
CHILD = """
import contextlib, io, os, resource, shutil, signal, sys
from opshell.cli import main

OLD, FOLDER, *ARGV = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def give_up_root():
    if os.getuid() == 0:
        os.setuid(65534)

# A first run in a copy imports all that is needed, which another user may not be allowed to read.
os.chdir(shutil.copytree(FOLDER, FOLDER + "-copy"))
with contextlib.redirect_stderr(io.StringIO()):
    assert main(ARGV) == 0 and main(["-c", "save absent/a.ops"]) == 1
os.chdir(FOLDER)
{mishap}
sys.exit(main(ARGV))
"""


@pytest.fixture
def open_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        folder = Path(parent, "files")
        folder.mkdir()
        yield folder


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("writer", WRITERS)
def test_the_old_file_stays_whole(writer, mishap, open_folder):
    (old, argv), (code, exit_code, said) = WRITERS[writer], MISHAPS[mishap]
    (open_folder / "good.yaml").write_text(YAML.replace("nonsense", "neg"))
    (open_folder / old).write_text(YAML)
    command = [sys.executable, "-c", CHILD.format(mishap=code), old, open_folder, *argv]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    assert result.returncode == exit_code, result.stderr
    assert (open_folder / old).read_text() == YAML != Path(f"{open_folder}-copy", old).read_text()
    if said:
        assert said in result.stderr and "cannot write" in result.stderr and "Traceback" not in result.stderr
        assert sorted(os.listdir(open_folder)) == sorted([old, "good.yaml"])


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    real, link = tmp_path / "real.yaml", tmp_path / "link.yaml"
    real.write_text(YAML)
    real.chmod(0o640)
    link.symlink_to(real)
    assert main(["lint", "--fix", str(link)]) == 0
    assert link.is_symlink() and "# - nonsense" in real.read_text() and real.stat().st_mode & 0o777 == 0o640


def test_saving_over_a_loaded_script_keeps_what_it_held(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start(KERNELS + "save work.ops")
    for name in "gh":
        session = start(f"load work.ops\ndefine {name}(Tensor x) -> Tensor\nsave work.ops\nsave work.ops")
        assert snapshot(start("load work.ops")) == snapshot(session)
    assert list(snapshot(session)[0]) == ["user::f", "user::g", "user::h"]
    assert Path("work.ops").read_text().count("Written by opshell") == 1


@pytest.mark.parametrize("script", ["load outer.ops", "load work.ops\nundo"])
def test_a_script_that_the_replay_needs_is_not_replaced(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start(KERNELS + "save work.ops")
    before = Path("work.ops").read_text()
    Path("outer.ops").write_text("load work.ops")
    assert "another name" in failure(start(script), "save --force work.ops").hint
    assert Path("work.ops").read_text() == before


@pytest.mark.parametrize("seed", range(5))
def test_a_random_session_replays_to_the_same_tables(seed, tmp_path):
    rng, session = random.Random(seed), start()
    ops = ["f", "lib::g.x", "add.Tensor", "add_.Tensor", "add.out"]
    for _ in range(120):
        op, key = rng.choice(ops), rng.choice(["CPU", "toy", "AutogradToy", "Autograd", "CompositeImplicitAutograd"])
        commands = [
            f"define {op}(Tensor x{rng.choice(['', ', int n=1'])}) -> Tensor" if op in ops[:2] else "backend toy",
            f"impl {op} {key} " + rng.choice(["lambda *args, **named: 0", "lambda x: x", "fallthrough"]),
            f"impl {op} {key}:\n    pass",
            f"fallback {key} " + rng.choice(["cpu", "fallthrough"]),
            f"remove {op} {key}",
            f"remove {op}",
            "undo",
        ]
        session.interact(rng.choices(commands, weights=[4, 4, 2, 1, 3, 1, 3])[0])
    session.run(f"save '{tmp_path}/walk.ops'")
    replay = start()
    replay.run_file(tmp_path / "walk.ops")
    assert snapshot(replay) == snapshot(session) and snapshot(session)[1]
    assert tables(replay) == tables(session)


def tables(session):
    engine = session.workspace.engine
    return {
        (op, key): (entry.served_from, entry.fallthrough, len(entry.shadowed))
        for op in (*engine.own_ops(), "aten::add.Tensor", "aten::add_.Tensor", "aten::add.out")
        for key, entry in engine.table(op).entries.items()
    }


def test_files_that_a_script_leaves_open_are_written(tmp_path):
    script = (
        "import gzip\nplain, packed = open('a', 'w'), gzip.open('b', 'wt')\nplain.write('abc'), packed.write('def')"
    )
    assert opshell("-c", script, cwd=tmp_path).returncode == 0
    assert ((tmp_path / "a").read_text(), gzip.decompress((tmp_path / "b").read_bytes())) == ("abc", b"def")
