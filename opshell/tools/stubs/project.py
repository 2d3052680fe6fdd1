"""The files that make a Python package of the stubs: kernels to fill in, a device, a build and tests."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from opshell.core.catalogue import OpFacts
from opshell.core.catalogue.facts import FUSED_ATTENTION
from opshell.core.op_names import PROTOTYPE_SUFFIX, op_name
from opshell.tools.stubs.first_bodies import kernel_file
from opshell.tools.stubs.plan import Kernel, Plan
from opshell.tools.stubs.sources import library_blocks
from opshell.tools.stubs.templating import fill
from opshell.tools.stubs.wrappers import function

KERNEL_FILE = "kernels.cpp"
UNWRITTEN_FILE = "unwritten_kernels.cpp"
RUNTIME_OPS_FILE = "runtime_ops.inc"
SUPPORT_FILE = "RegisterProject.cpp"

# The keys that stand for a device of their own, which PyTorch leaves to others.
OUT_OF_TREE_KEYS = ("PrivateUse1", "XLA", "Lazy", "HPU", "IPU", "VE", "HIP", "MAIA")

# The ops that runtime.cpp defines, because the CPU fallback is built on them.
MEMORY_AND_VIEW_OPS = (
    *("empty.memory_format", "empty_strided", "resize_", "_copy_from", "_copy_from_and_resize", "copy"),
    *("set_", "set_.source_Tensor", "set_.source_Storage", "set_.source_Storage_storage_offset", "is_set_to"),
    *("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
)
_CONVOLUTIONS = ("convolution_overrideable", "convolution_backward_overrideable")
# PyTorch would compute these through the CPU's out= kernels, which warn of a resized output whenever they reduce.
_REDUCING_LOSSES = ("aten::mse_loss", "aten::smooth_l1_loss")
# What a project serves although the yaml does not list it. In the first release, runtime.cpp defined all of them.
RUNTIME_OPS = (*MEMORY_AND_VIEW_OPS, *_CONVOLUTIONS)

# A project of the first release has its whole device in runtime.cpp, so it cannot take the files that hold one now.
_FILES_OF_ANY_RELEASE = (KERNEL_FILE, "fallback.h", "fallback.cpp", "device_only_ops.cpp")


def device_name(plan: Plan) -> str:
    if plan.backend.key != "PrivateUse1":
        return plan.backend.key.lower()
    return _as_device_name(plan.device or plan.namespace)


def _as_device_name(name: str) -> str:
    """PyTorch allows only letters and underscores."""
    return re.sub("[^a-z_]", "", name.replace("::", "_").lower()).removeprefix("torch_").strip("_") or "my"


def package_name(plan: Plan) -> str:
    if plan.backend.key != "PrivateUse1":
        return f"{plan.namespace.replace('::', '_').lower().strip('_')}_backend"  # torch_xla and the like are taken
    return f"torch_{_as_device_name(plan.namespace)}"


def prototype_namespace(plan: Plan) -> str:
    return package_name(plan) + PROTOTYPE_SUFFIX


def starting_files(plan: Plan, *, is_first_release: bool = False) -> dict[str, str]:
    """The files that are the user's to edit, and so are written only once."""
    values, package = _values(plan), package_name(plan)
    names = ["device.h", "device.cpp", "runtime.h", "runtime.cpp", "fallback.h", "fallback.cpp", "device_only_ops.cpp"]
    names += ["Makefile", "loader.py", "pyproject.toml", "setup.py", "MANIFEST.in", ".gitignore"]
    names += ["README.md", "test_backend.py", f"{package}/__init__.py"]
    if plan.backend.key == "PrivateUse1":  # PyTorch lets no other key have a name, hooks and a generator of ours
        names += ["autocast.cpp", f"{package}/device_module.py"]
        parts = {"includes": "device_includes.cpp", "hooks": "device_hooks.cpp", "naming": "naming.py"}
        values |= {mark: fill(template, **values) for mark, template in parts.items()}
    else:
        values |= {"includes": "", "hooks": "", "naming": "    name = NAME\n"}
    files = {KERNEL_FILE: kernel_file(KERNEL_FILE, plan, plan.declarations().values(), _runtime_ops(is_first_release))}
    files |= {name: fill(name.removeprefix(f"{package}/"), **values) for name in names}
    return {name: files[name] for name in _FILES_OF_ANY_RELEASE} if is_first_release else files


def generated_files(plan: Plan, unwritten: Sequence[Kernel], *, is_first_release: bool = False) -> dict[str, str]:
    """The files that are written again at every run, so that the project still builds after the yaml has grown."""
    defined, listed = _runtime_ops(is_first_release), {op.name for op in plan.backend.ops}
    unlisted = [name for name in defined if f"aten::{name}" not in listed]
    lines = "".join(f'm.impl("{name}", TORCH_FN({name.replace(".", "_")}));\n' for name in unlisted)
    weak = kernel_file(UNWRITTEN_FILE, plan, unwritten, defined, prefix="__attribute__((weak))\n")
    files = {
        "project.h": fill("project.h", **_values(plan)),
        RUNTIME_OPS_FILE: fill(RUNTIME_OPS_FILE, registrations=lines),
        UNWRITTEN_FILE: weak if unwritten else fill("nothing_unwritten.cpp"),
    }
    if not is_first_release:
        kernels = "".join(f"{op}\n" for op in sorted({kernel.op.name for kernel in plan.kernels}))
        files |= {SUPPORT_FILE: _support_file(plan, listed), "listed_ops.txt": kernels}
    return files


def _runtime_ops(is_first_release: bool) -> Sequence[str]:
    return RUNTIME_OPS if is_first_release else MEMORY_AND_VIEW_OPS


def _values(plan: Plan) -> dict[str, str]:
    return {
        "key": plan.backend.key,
        "autograd_key": plan.autograd.key,
        "namespace": plan.namespace,
        "library": f"lib{plan.namespace.replace('::', '_')}.so",
        "device": device_name(plan),
        "package": package_name(plan),
        "prototypes": prototype_namespace(plan),
    }


def _support_file(plan: Plan, listed: Collection[str]) -> str:
    # PyTorch's own kernel for these refuses the device, so they reach the fallback only if it is registered for them.
    refused = [f"aten::{name}" for name in (*_CONVOLUTIONS, "mode.values")]
    refused += [f"{FUSED_ATTENTION}_backward"] if FUSED_ATTENTION in listed else []
    refused += [op for op in _REDUCING_LOSSES if f"{op}.out" not in listed]
    with_gradients = {op.name for op in plan.autograd.ops}
    # For a few, such as `linear`, PyTorch has a formula too. It calls a backward op that the CPU does not have.
    composites = [
        op.name
        for op in plan.backend.ops
        if op.is_composite_implicit and op.name not in with_gradients
        if "Autograd" not in op.runtime_keys or f"{op_name(op.name).packet}_backward" not in listed
    ]
    boxed = "torch::CppFunction::makeFromBoxedFunction<&{}>()".format
    blocks = [
        *_definitions(plan.custom_ops),
        *library_blocks(plan.backend.key, {op: boxed("cpu_fallback") for op in refused if op not in listed}),
        *library_blocks(plan.autograd.key, dict.fromkeys(composites, boxed("composite_for_gradients"))),
    ]
    chooses = plan.backend.key == "PrivateUse1" and (FUSED_ATTENTION in listed or "aten::_fused_sdp_choice" in listed)
    headers = ("ATen/native/transformers/attention.h", "ATen/ops/_fused_sdp_choice_ops.h") if chooses else ()
    return fill(
        SUPPORT_FILE,
        namespace=plan.namespace,
        includes="".join(f"#include <{header}>\n" for header in headers),
        blocks="\n".join(blocks),
        attention=fill("attention_choice.cpp") if chooses else "",
    )


def _definitions(ops: Sequence[OpFacts]) -> Iterator[str]:
    lines: dict[str, list[str]] = {}
    for op in ops:
        namespace = op_name(op.name).namespace
        tags = ", {" + ", ".join(f"at::Tag::{tag}" for tag in op.tags) + "}" if op.tags else ""
        schema = _string_literal(op.schema_text.removeprefix(f"{namespace}::"))
        lines.setdefault(namespace, []).append(f"m.def({schema}{tags});")
    return (function(f"TORCH_LIBRARY_FRAGMENT({namespace}, m)", lines[namespace]) for namespace in lines)


def _string_literal(text: str) -> str:
    def escaped(special: re.Match[str]) -> str:
        return f"\\{special[0]}" if special[0] in '"\\' else f"\\{ord(special[0]):03o}"

    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', escaped, text) + '"'
