"""Tables agree with the dispatcher's own, and say where each kernel was registered."""

import pytest
from support.torch_sessions import after, play

pytestmark = pytest.mark.usefixtures("torch")

COMPARE = r"""
import random, re
from opshell.engines.pytorch.private.kernel_objects import is_stale
KINDS = {
    "CompositeExplicitAutograd": "default backend kernel",
    "CompositeExplicitAutogradNonFunctional": "default backend kernel",
    "CompositeImplicitAutograd": "math kernel",
    "CompositeImplicitAutogradNestedTensor": "nested kernel",
    "FuncTorchBatchedDecomposition": "batched kernel",
    "Autograd": "autograd kernel",
    "fallback": "backend fallback",
    "ambiguous": "ambiguous autogradother",
}
def differences(op):
    dump = re.findall(r"^(\w+): (fallthrough )?.*?(\d*) \[([a-z ]+)\]$", torch._C._dispatch_dump_table(op), re.M)
    real = {(key, bool(fallthrough), line, kind) for key, fallthrough, line, kind in dump}
    ours = {
        (key, entry.fallthrough, str(entry.source and entry.source.line or ""), KINDS.get(entry.served_from, "kernel"))
        for key, entry in engine.table(op).entries.items()
        if entry.served_from
    }
    return {row for row in real ^ ours if not is_stale(op, row[0])}  # the dump is wrong about those
"""


def test_a_sample_of_pytorchs_own_ops():
    check = "[op for op in random.Random(0).sample(sorted(engine.op_names()), 400) if differences(op)]"
    assert after(COMPARE, check) == ["[]"]


def test_random_changes_and_their_undoing():
    script = """
from opshell.engines.protocol import Kernel
from opshell.core.kernel_source import KernelSource
define f(Tensor x) -> Tensor
keys = ["CPU", "Meta", "SparseCPU", "AutogradCPU", "AutogradMAIA", "NestedTensorCPU", *list(KINDS)[:6]]
choose, undos, wrong = random.Random(1), [], []
for line in range(1, 200):
    present = [registration.key for registration in engine.describe("user::f").registrations]
    action, before = choose.random(), torch._C._dispatch_dump("user::f")
    if action < 0.35 and undos:
        undo_, expected = undos.pop()
        undo_()
        wrong += [line] * (torch._C._dispatch_dump("user::f") != expected)
    elif action < 0.6 and present:
        undos.append((engine.remove_kernel("user::f", choose.choice(present)), before))
    elif action < 0.65:
        engine.remove_op("user::f")()
        wrong += [line] * (torch._C._dispatch_dump("user::f") != before)
    else:
        kernel = Kernel(choose.choice([abs, abs, None]), "tensors", KernelSource("user", "script", line))
        undos.append((engine.impl("user::f", choose.choice(keys), kernel), before))
    wrong += differences("user::f")
wrong
"""
    assert after(COMPARE, script) == ["[]"]


def test_places_of_registration_and_shadows():
    cpp, python, shadowed = after(
        "impl relu CPU lambda self: self\nentries = engine.table('aten::relu').entries",
        "print(entries['AutogradCPU'].source.file)",
        "print(entries['Meta'].source.file)",
        "entries['CPU'].source.origin, [each.source.origin for each in entries['CPU'].shadowed]",
    )
    assert cpp.startswith("torch/csrc/autograd/generated/VariableType")
    assert python.endswith("_meta_registrations.py")
    assert shadowed == "('user', ['pytorch'])"


def test_an_op_registered_behind_the_engines_back_is_described():
    setup = """
from opshell.engines.pytorch.private import open_library
extension = open_library("DEF", "extension", "", "csrc/ops.cpp", 12)
name = extension.define("f(Tensor! x) -> ()", "", (torch.Tag.pointwise,))
description = engine.describe("extension::f")
"""
    assert after(setup, "description.source[:3], description.tags, engine.schema('extension::f').is_mutable") == [
        "(('extension', 'csrc/ops.cpp', 12), ('pointwise',), True)"
    ]


def test_an_extensions_kernel_is_told_from_pytorchs_and_stays():
    setup = """
from opshell.engines.pytorch import private, tables
origins = {each.source.origin for op in engine.op_names() for each in tables.registrations(op)}
extension = private.open_library("IMPL", "aten", "", "/src/torch_npu/csrc/kernels.cpp", 18)
extension.impl("gcd", private.KEYS["XLA"], torch.library.fallthrough_kernel, False)
"""
    origins, table, refusal = after(setup, "origins", "table gcd XLA", "remove gcd XLA")
    assert origins == "{'pytorch'}"
    assert "extension fallthrough at kernels.cpp:18" in table
    assert "can be shadowed but not removed" in refusal


def test_plumbing_shows_nowhere():
    during_trace = "trace print(engine.table('aten::relu').entries['PythonDispatcher'].served_from)"
    traced, names = play(during_trace, "[op for op in engine.op_names() if 'opshell' in op]")
    assert traced.splitlines()[0] == "fallback"
    assert names == "[]"


def test_a_table_names_the_kernel_that_a_call_takes_in_any_order_of_registration():
    script = """
import random, warnings
warnings.simplefilter("ignore")
define f(Tensor x) -> Tensor
keys = ["CPU", "Autograd", "CompositeImplicitAutograd", "CompositeExplicitAutograd"]
choose, libraries, ran, wrong, stale = random.Random(0), {}, [], [], 0
for step in range(300):
    key = choose.choice(keys)
    if key in libraries:
        libraries.pop(key)._destroy()
    else:
        libraries[key] = Library("user", "IMPL")
        libraries[key].impl("f", lambda x, key=key: ran.append(key) or x.clone(), key)
    entries = engine.table("user::f").entries
    first = entries["AutogradCPU"].served_from
    named = entries["CPU"].served_from if first == "fallback" else first
    stale += first == keys[2] and keys[3] in libraries
    if named:
        _ = ops.user.f(ones(1))
        wrong += [step] * (ran[-1] != named)
"""
    assert after(script, "wrong, stale > 0") == ["([], True)"]
