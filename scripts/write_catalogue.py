"""Write opshell's catalogue of ATen from the installed PyTorch and its torchgen.

Run it after a change of PyTorch's version. With `--check` it only says whether the catalogue is up to date.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import torch
import torchgen
from torchgen import gen, model
from torchgen.native_function_generation import pre_group_native_functions

from opshell.core.catalogue import Catalogue, Group, OpFacts
from opshell.core.catalogue.installed import checksum
from opshell.core.catalogue.table import BUNDLED_PATH
from opshell.core.files import write_atomically
from opshell.core.schema import parse_schema

CREDIT = "Facts about PyTorch's operators, written by scripts/write_catalogue.py. See PYTORCH_LICENSE beside this file."
NATIVE_FOLDER = Path(torchgen.__file__).parent / "packaged" / "ATen" / "native"

Indices = dict[model.DispatchKey, model.BackendIndex]


def full_name(function: model.NativeFunction | None) -> str | None:
    return function and f"aten::{function.func.name}"


def native_ops() -> Iterator[OpFacts]:
    parsed = gen.parse_native_yaml(str(NATIVE_FOLDER / "native_functions.yaml"), str(NATIVE_FOLDER / "tags.yaml"))
    view_copies = {
        full_name(views.view): full_name(views.view_copy)
        for views in gen.get_grouped_by_view_native_functions(parsed.native_functions)
        if isinstance(views, model.NativeFunctionsViewGroup)
    }
    for forms in pre_group_native_functions(parsed.native_functions).values():
        group = model.NativeFunctionsGroup.from_dict(forms)
        functional = forms.get(model.SchemaKind.functional)
        for kind, function in forms.items():
            yield OpFacts(
                name=full_name(function),
                schema_text=str(parse_schema(f"aten::{function.func}")),
                kind=kind.name,
                keys=tuple(keys_of(function, group, parsed.backend_indices)),
                tags=tuple(function.tags),
                flags=flags_of(function),
                group=group and Group(*map(full_name, (group.functional, group.inplace, group.out, group.mutable))),
                functional=None if function is functional else full_name(functional),
                view_copy=view_copies.get(full_name(function)),
            )


def keys_of(function: model.NativeFunction, group: model.NativeFunctionsGroup | None, indices: Indices) -> set[str]:
    keys = {str(key) for key, index in indices.items() if index.has_kernel(function)}
    if group and group.structured:
        kernels = {str(key): index.get_kernel(group.out) for key, index in indices.items()}
        keys |= {key for key, kernel in kernels.items() if kernel and kernel.structured} | {"Meta"}
        if function is not group.out:
            keys.add("CompositeExplicitAutogradNonFunctional")
    return keys


def flags_of(function: model.NativeFunction) -> tuple[str, ...]:
    flags = {
        "structured": function.part_of_structured_group,
        "method": model.Variant.method in function.variants,
        "view": function.is_view_op,
        "const_ref": function.use_const_ref_for_mutable_tensors,
        "no_guard": not function.device_guard,
        "no_check": function.device_check == model.DeviceCheckType.NoCheck,
        "manual": function.manual_kernel_registration,
    }
    return tuple(flag for flag, is_set in flags.items() if is_set)


def hand_defined_op(name: str) -> OpFacts:
    packet, _, overload = name.partition(".")
    schema = parse_schema(str(torch._C._get_schema(packet, overload)))
    return OpFacts(name, str(schema), "mutable" if schema.is_mutable else "functional", flags=("not_native",))


def with_runtime_keys(op: OpFacts) -> OpFacts:
    is_fallthrough = {}
    for line in torch._C._dispatch_dump(op.name).splitlines()[4:]:
        key, _, kernel = line.partition(": ")
        key = key.removesuffix("[alias]")
        # Python's own Meta kernels are always there; its other ones depend on what else is installed.
        is_optional = key != "Meta" and (".py:" in kernel or "/dev/null" in kernel)
        if key not in op.keys and not key.endswith("(inactive)") and not is_optional:
            is_fallthrough[key] = "fallthrough" in kernel.rpartition("[")[2]
    fallthroughs = tuple(key for key in is_fallthrough if is_fallthrough[key])
    return op._replace(runtime_keys=tuple(is_fallthrough), fallthrough_keys=fallthroughs)


def call_order(op: OpFacts) -> int:
    packet, _, overload = op.name.partition(".")
    return torch._C._jit_get_operation(packet)[1].index(overload)


def catalogue_text() -> str:
    ops = {op.name: op for op in native_ops()}
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::") and name not in ops:
            ops[name] = hand_defined_op(name)
    version = f"{torch.__version__.partition('+')[0]} {checksum(str(NATIVE_FOLDER / 'native_functions.yaml'))}"
    return Catalogue.of(version, sorted(map(with_runtime_keys, ops.values()), key=call_order)).to_text(CREDIT)


def licence_text() -> str:
    return metadata.distribution("torch").read_text("licenses/LICENSE")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if the catalogue is out of date")
    check = parser.parse_args().check
    catalogue = Path(BUNDLED_PATH)
    for path, text in {catalogue: catalogue_text(), catalogue.with_name("PYTORCH_LICENSE"): licence_text()}.items():
        if not check:
            write_atomically(path, text)
        elif path.read_text(encoding="utf-8") != text:
            print(f"{path} is out of date: run scripts/write_catalogue.py", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
