"""The API acts on the caller's PyTorch, whatever was imported first, and leaves it as it was."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, sys, threading, torch

library = torch.library.Library("mine", "DEF")
library.define("f(Tensor x) -> Tensor")
library.impl("f", lambda x: x.contiguous() * 2, "CPU")
library.impl("f", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("mine::f", lambda x: x.new_empty(x.shape))
import torch._dynamo, torch._inductor.lowering, torch.export  # they patch PyTorch, and are not opshell's to take back
model, x = torch.nn.Linear(2, 2), torch.ones(2, 2)

def state():
    owners = [torch, torch._C, torch.Tensor, torch.autograd, torch._ops.OpOverload, torch._C._DispatchModule,
              torch._tensor_str, torch._guards, torch.nn.Module, threading.Thread]
    found = {
        f"{getattr(owner, '__name__', owner)}.{name}": id(value)
        for owner in owners for name, value in vars(owner).items() if not isinstance(value, type(sys))
    }
    found |= {op: torch._C._dispatch_dump(op) for op in ("mine::f", "aten::add.Tensor", "aten::relu")}
    found |= {f"op {op}": 1 for op in torch._C._dispatch_get_all_op_names() if "opshell" in op}
    found |= {f"handle {op}": id(op._op) for op in (torch.ops.aten.relu.default, torch.ops.aten.div.Tensor)}
    found["keys"] = repr((torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()))
    hooks = [value for name, value in vars(torch.nn.modules.module).items() if name.startswith("_global")]
    found["hooks"] = [len(value) for value in hooks if isinstance(value, dict)]
    found["random"] = hash(torch.get_rng_state().numpy().tobytes())
    found["threads"] = torch.get_num_threads(), torch.autograd.is_multithreading_enabled()
    return found

def step():
    torch.ops.mine.f(model(x) / 2).relu().sum().backward()

def in_block(manager):
    with manager as result:
        step()
    return result

def in_session():
    with opshell.Session(torch=True) as session:
        session.run("define g(Tensor x) -> Tensor")
        session.run("impl div.Tensor Autograd lambda self, other: redispatch(self, other)")
        session.run("_ = ones(1) / 2")
    return opshell.table("mine::f")

import opshell
uses = {
    "table": lambda: opshell.table("mine::f"),
    "why": lambda: opshell.why(torch.add, x, 1),
    "trace": lambda: in_block(opshell.trace()),
    "trace with values": lambda: in_block(opshell.trace(values=True)),
    "verify": lambda: in_block(opshell.verify()),
    "record": lambda: in_block(opshell.record()),
    "check": lambda: opshell.check("mine::f", (x,), raise_exception=False),
    "session": in_session,
}
changed = {}
for name, use in uses.items():
    before = state()
    result = use()
    after = state()
    assert str(result) and isinstance(result.to_json(), dict)
    changed[name] = sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
print(json.dumps(changed))
"""


def test_pytorch_is_as_it_was_after_each_function(torch):
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    changed = json.loads(result.stdout.splitlines()[-1])
    assert len(changed) == 8 and {name: keys for name, keys in changed.items() if keys} == {}


def test_check_works_where_warnings_are_errors(torch):
    code = """
import torch, opshell, warnings
library = torch.library.Library("mine", "DEF")
library.define("f(Tensor x) -> Tensor")
library.impl("f", lambda x: x > 0, "CompositeExplicitAutograd")
warnings.simplefilter("error")
print(opshell.check("mine::f", (torch.ones(2),)).to_json()["ops"][0]["aspects"]["compile"])
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "passed\n", result.stderr


def test_importing_opshell_imports_nothing_heavy():
    code = "import sys, opshell; print(sorted({'numpy', 'torch', 'yaml', 'rich', 'IPython'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("spelling", ["relu", "aten::relu", "aten.relu.default", "torch.ops.aten.relu", "aten::rel[u]"])
def test_an_op_is_named_in_any_of_these_ways(spelling, torch):
    import opshell

    assert opshell.table(spelling).to_json()["op"] == "aten::relu"


def test_an_op_is_given_as_its_handle(torch):
    import opshell

    assert opshell.table(torch.ops.aten.add.Tensor).to_json()["op"] == "aten::add.Tensor"
    assert opshell.table(torch.ops.aten.relu).to_json()["op"] == "aten::relu"


@pytest.mark.parametrize(("op", "said"), [("add", "name one: add"), ("nosuch", "no op nosuch"), (len, "len is no op")])
def test_what_names_no_one_op_is_refused(op, said, torch):
    import opshell

    with pytest.raises(opshell.OpshellError, match=said):
        opshell.table(op)


def test_why_explains_a_missing_kernel_and_passes_other_errors_on(torch):
    import opshell

    explained = opshell.why(torch.ops.aten._cudnn_rnn_flatten_weight, [torch.ones(1)], 1, 1, 1, 1, 0, 1, False, False)
    assert "finds no kernel at CPU" in str(explained) and explained.to_json()["from"] is None
    with pytest.raises(RuntimeError, match="must match"):
        opshell.why(torch.add, torch.ones(2), other=torch.ones(3))


def test_a_notebook_can_show_every_kind_of_result(torch):
    import opshell

    with opshell.record() as samples, opshell.verify() as verification:
        torch.ones(1)
    assert (samples._repr_html_(), verification._repr_html_()) == (None, None)  # so it shows their text
