"""opshell's stubs beside torchgen's, for every ATen op."""

import re

import pytest
from support.backend_yaml import run_torchgen
from support.stubs import declarations, run_stubs, wrappers

from opshell.core.catalogue import bundled
from opshell.tools.backend_yaml.torchgen_rules import unwrappable

OPS = [bundled()[name] for name in bundled().native_names()]


def names(ops):
    return [op.name.removeprefix("aten::") for op in ops]


def functional_ops(ops):
    """With those of their groups that torchgen fails to derive."""
    functional = [op for op in ops if op.kind == "functional"]
    return names(functional + [bundled()[name] for op in functional for name in unwrappable(op.name, bundled())])


CASES = {
    "XLA": {"supported": names(OPS), "device_guard": True, "class_name": "Kernels", "cpp_namespace": "a::b"},
    "Lazy": {"supported": names(OPS), "symint": names(op for op in OPS if op.has_symint)},
    "PrivateUse1": {"supported": functional_ops(OPS[::2]), "autograd": functional_ops(OPS[1::2])},
    "HPU": {"supported": functional_ops(OPS)},
    "PrivateUse2": {"supported": functional_ops(OPS[:900]), "full_codegen": ["sin"], "use_out_as_primary": True},
}


def meaning(wrapper):
    """What a wrapper does, whatever its wording."""
    result, parameters, body = wrapper
    callee = re.search(r"return (?:::)?(\w+::[\w:]+)\(", body)
    guard = re.search(r"device_guard\((?:\w+::)?(\w+\(\w+\))", body)
    options = re.findall(r"\w+\.(?:scalar_type|layout|device)\(\)", body)
    return {
        "signature": (result, parameters),
        "kernel": callee and callee[1],
        "guard": guard and guard[1],
        "checked": re.findall(r"check_and_update_common_device\(common_device, (\w+)", body),
        "converted": re.findall(r"(\w+)(?:\.|->)guard_int|INTARRAYREF_SLOW\(\*?(\w+)", body),
        "copied": re.findall(r"(_copy_from\w*)\((?:(?:::)?std::get<(\d+)>)?[^,]*, (\w+)", body),
        "options": options,
    }


@pytest.mark.parametrize("key", CASES)
def test_the_same_files_declarations_and_registrations(torch, tmp_path, key):
    assert run_stubs(tmp_path, backend=key, **CASES[key]) == 0
    ours, theirs = tmp_path / "out", tmp_path / "torchgen"
    run_torchgen(tmp_path / "backend.yaml", theirs)

    assert sorted(file.name for file in ours.iterdir()) == sorted(file.name for file in theirs.iterdir())
    header = f"{key}NativeFunctions.h"
    assert declarations(ours / header) == declarations(theirs / header)
    for source in theirs.glob("*.cpp"):
        our_wrappers, their_wrappers = wrappers(ours / source.name), wrappers(source)
        assert len(their_wrappers) > 400
        assert our_wrappers.keys() == their_wrappers.keys()
        for op, wrapper in their_wrappers.items():
            expected, found = meaning(wrapper), meaning(our_wrappers[op])
            for aspect in mended_aspects(bundled()[f"aten::{op}"], source.name):
                del expected[aspect], found[aspect]
            assert found == expected, op


def mended_aspects(op, file_name):
    """Where opshell differs on purpose. test_command.py has what it does instead."""
    if op.name in ("aten::_copy_from", "aten::_copy_from_and_resize"):
        yield "checked"
    if op.kind == "out" and {"self", "dtype"} <= {each.name for each in op.schema.arguments}:
        yield "options"  # a reduction without a dtype computes in that of its out tensor
    inputs_written = sum(each.is_write and not each.is_out for each in op.schema.arguments)
    copied_by_torchgen = 1 if op.kind == "inplace" and "Autograd" not in file_name else 0
    if inputs_written > copied_by_torchgen:
        yield "copied"
