"""Three ways to test a planted op. Each gives its complaints, and runs in a process of its own."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

import torch

import opshell
from benchmarks.planted_faults.ops import aten
from benchmarks.planted_faults.planting import DEVICE, Planting, moved, plant
from opshell.core.trees import leaves, map_leaves
from opshell.engines.pytorch import opinfo
from opshell.tools.check.opinfo_table import DTYPES

_PATIENCE = 10  # seconds of CPU time, after which a peer is taken to have found a hang


def check(planting: Planting) -> dict[tuple[str, str], str]:
    """The messages by code and severity. A custom op gets the ATen op as its reference function."""
    op, args, kwargs, _library = plant(planting)
    original = aten(planting.op)
    against = None if planting.on_device else lambda *args, **kwargs: original(*args, **kwargs)
    report = opshell.check(op, args, kwargs, against=against, raise_exception=False)
    return {(problem.code, problem.severity): problem.message for problem in report.problems}


def opcheck(planting: Planting) -> set[str]:
    """The failing tests of `torch.library.opcheck`, on the sample that `check` gets."""
    op, args, kwargs, _library = plant(planting)
    signal.setitimer(signal.ITIMER_PROF, _PATIENCE)
    if not planting.on_device:
        args = map_leaves(lambda x: x.requires_grad_(x.is_floating_point()), args, torch.Tensor)
    outcomes = torch.library.opcheck(op, args, kwargs, raise_exception=False)
    return {test for test, outcome in outcomes.items() if outcome != "SUCCESS"}


def opinfo_samples(planting: Planting) -> set[tuple[str, int, str]]:
    """What PyTorch's tests do with an OpInfo's `sample_inputs`, in every dtype.

    The op is compared with the CPU's on each sample and on a non-contiguous copy. In float64 and complex128, gradcheck
    and gradgradcheck run too.
    """
    original, name = aten(planting.op), "aten::" + planting.op.removesuffix(".out")
    samples = {dtype: opinfo.sample_calls({name}, dtype, _copied) for dtype in DTYPES}
    op, *_library = plant(planting)
    signal.setitimer(signal.ITIMER_PROF, _PATIENCE)
    device = DEVICE if planting.on_device else "cpu"
    return {
        (dtype, position, test)
        for dtype, calls in samples.items()
        for position, call in enumerate(calls)
        for test in _failures(op, original, _copied(call), device, with_gradients=dtype in ("float64", "complex128"))
    }


def _copied(arguments: dict[str, Any]) -> Any:
    return map_leaves(lambda x: x.detach().clone(), arguments, torch.Tensor)


def _spaced(x: torch.Tensor) -> torch.Tensor:
    return torch.stack([x, x], -1)[..., 1]


def _failures(op: Any, original: Any, call: dict[str, Any], device: str, *, with_gradients: bool) -> Iterator[str]:
    if any(argument.is_out for argument in original._schema.arguments):
        call["out"] = torch.empty(0, dtype=getattr(torch, original.overloadpacket.__name__)(call["self"]).dtype)

    def compare(layout: Any) -> None:
        mine, theirs = map_leaves(layout, moved(_copied(call), device), torch.Tensor), _copied(call)
        outputs = []
        for function, arguments in ((op, mine), (original, theirs)):
            torch.manual_seed(0)
            outputs.append(moved(leaves([function(**arguments), arguments], torch.Tensor), "cpu"))
        torch.testing.assert_close(*outputs, equal_nan=True)

    names = [
        name for name, x in call.items() if isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())
    ]
    inputs = [call[name].clone().requires_grad_() for name in names]

    def function(*tensors: torch.Tensor) -> Any:
        return op(**(call | dict(zip(names, tensors, strict=True))))

    tests = {"contiguous": lambda: compare(torch.clone), "non-contiguous": lambda: compare(_spaced)}
    if with_gradients and device == "cpu":
        tests["gradcheck"] = lambda: torch.autograd.gradcheck(function, inputs, fast_mode=True)
        tests["gradgradcheck"] = lambda: torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    for name, test in tests.items():
        with contextlib.suppress(Exception):
            test()
            continue
        yield name
