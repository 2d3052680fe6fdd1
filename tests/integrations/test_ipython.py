"""The magics, in a real IPython shell in a process of its own."""

import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

DRIVER = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
shell = InteractiveShell.instance(colors="nocolor")
shell.display_formatter.active_types = ["text/plain", "text/html"]
outcomes = {}
for name, cell in json.load(sys.stdin).items():
    with capture_output() as captured:
        result = shell.run_cell(cell)
    shown = [output.data for output in captured.outputs]
    text = captured.stdout + captured.stderr + "".join(data.get("text/plain", "") for data in shown)
    outcomes[name] = {"ok": result.success, "text": text, "html": "".join(data.get("text/html", "") for data in shown)}
print(json.dumps(outcomes))
"""
CELLS = {
    "setup": "%load_ext opshell\nimport torch\nx = torch.ones(2, requires_grad=True)\n"
    "opener = torch._C._dispatch_library\n"
    "@torch.library.custom_op('nb::first', mutates_args=())\n"
    "def first(x: torch.Tensor, note: str = '') -> torch.Tensor:\n    x.detach().zero_()\n    return x + 1\n",
    "trace": "%trace {'a': x.relu()}",
    "cell": "%%trace --op tanh\ntext = '''a\nb'''\ny = x.sin().tanh()",
    "kept": "print(repr(text), y.shape)",
    "markup": "%trace first(torch.ones(1), '<script>alert(1)</script>')",
    "why": "%why x + x",
    "table": "%table nb::first CPU",
    "check": "%check --quick first(torch.ones(2))",
    "mistake": "%table nosuch",
    "raises": "%trace x.sum() + 1 / 0",
    "untouched": "print(torch._C._dispatch_library is opener, 'ones' in globals())",
    "script": "%%opshell\ndefine twice(Tensor x) -> Tensor\nimpl twice CPU lambda x: 2 * x\nz = twice(x.detach())",
    "shared": "print(z.tolist(), twice(ones(1)).tolist())",
    "unload": "%unload_ext opshell\nprint(hasattr(torch.ops.user, 'twice'))",
}


@pytest.fixture(scope="module")
def cells(torch, tmp_path_factory):
    pytest.importorskip("IPython")
    folder = tmp_path_factory.mktemp("ipython")
    driver = f"import os; os.environ['IPYTHONDIR'] = {str(folder)!r}\n{DRIVER}"
    result = subprocess.run(
        [sys.executable, "-c", driver], input=json.dumps(CELLS), capture_output=True, text=True, cwd=folder
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


pytestmark = pytest.mark.xdist_group("ipython")


def tags_of(html):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(html)
    return tags


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("trace", "aten::relu"),
        ("cell", "aten::tanh"),
        ("kept", "'a\\nb' torch.Size([2])"),
        ("why", "aten::add.Tensor takes its Autograd kernel at AutogradCPU"),
        ("table", "first at "),
        ("untouched", "True False"),
        ("shared", "[2.0, 2.0] [2.0]"),
        ("unload", "False"),
    ],
)
def test_a_cell_works(cell, said, cells):
    assert cells[cell]["ok"] and said in cells[cell]["text"], cells[cell]["text"]


def test_a_trace_is_a_tree_that_folds(cells):
    assert {"details", "summary"} <= set(tags_of(cells["trace"]["html"]))
    assert "aten::sin" not in cells["cell"]["html"]


def test_the_users_text_stays_text(cells):
    assert "&lt;script&gt;" in cells["markup"]["html"] and "script" not in tags_of(cells["markup"]["html"])


@pytest.mark.parametrize(("cell", "said"), [("check", "undeclared-mutation"), ("mistake", "there is no op nosuch")])
def test_a_failure_fails_the_cell_without_a_traceback(cell, said, cells):
    assert not cells[cell]["ok"] and said in cells[cell]["text"] and "Traceback" not in cells[cell]["text"]


def test_the_users_error_comes_after_the_hops(cells):
    assert not cells["raises"]["ok"] and "ZeroDivisionError" in cells["raises"]["text"]
    assert "aten::sum" in cells["raises"]["html"]
