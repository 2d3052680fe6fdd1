"""Choosing where each kind of fault goes, and registering an op with or without its fault."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from benchmarks.planted_faults.faults import KINDS, Kind
from benchmarks.planted_faults.ops import SAMPLES, Arguments, aten
from opshell import Session
from opshell.core.trees import map_leaves

DEVICE = "toy"
_WITHOUT_GRADIENT = ("nonzero", "bernoulli", "poisson", "rand_like", "randn_like")
_WITHOUT_VMAP = (*_WITHOUT_GRADIENT, "masked_select")


class Planting(NamedTuple):
    op: str
    on_device: bool  # a device's kernel for the ATen op, or else a custom op that does the same
    kind: int | None = None  # its position in KINDS; None for the sound op
    size: int = 0

    @property
    def sound(self) -> Planting:
        return Planting(self.op, self.on_device)


def plantings(seed: int) -> list[Planting]:
    """One of each kind, spread over as many ops as possible."""
    chance, used, found = random.Random(seed), Counter[str](), []
    for position, kind in sorted(enumerate(KINDS), key=lambda pair: len(pair[1].ops)):
        op = min(chance.sample(list(kind.ops), len(kind.ops)), key=used.__getitem__)
        used[op] += 1
        on_device = kind.part == "device" or (kind.part == "values" and chance.random() < 0.7)
        found.append(Planting(op, on_device, position, chance.choice(kind.sizes)))
    return found


class Planted(NamedTuple):
    op: Any
    args: Arguments
    kwargs: dict[str, Any]
    library: Any  # its registrations last as long as it does


def plant(planting: Planting) -> Planted:
    """It changes the process for good."""
    kind = None if planting.kind is None else KINDS[planting.kind]

    def part(name: str, right: Callable[..., Any]) -> Callable[..., Any]:
        return partial(kind.fault, right, planting.size) if kind and kind.part == name else right

    torch.manual_seed(0)
    args, original = SAMPLES[planting.op](), aten(planting.op)
    kwargs = {"out": torch.empty_like(args[0])} if planting.op.endswith(".out") else {}
    if planting.on_device:
        library = _device_kernel(original, kind, part)
        return Planted(original, *moved((args, kwargs), DEVICE), library)
    op, library = _custom_op(planting.op, kind, part)
    return Planted(op, args, kwargs, library)


def moved(tree: Any, device: str) -> Any:
    return map_leaves(lambda tensor: tensor.to(device), tree, torch.Tensor)


def _contiguous(original: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    return original(*args, **kwargs).clone(memory_format=torch.contiguous_format)


def _device_kernel(original: Any, kind: Kind | None, part: Callable[..., Any]) -> Any:
    session = Session(torch=True)
    session.run(f"backend {DEVICE}\nfallback {DEVICE} cpu")
    on_device = part("device", partial(session.cpu_fallback, original))
    on_cpu = part("values", partial(_contiguous, original))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if kind and kind.part == "values":
            return moved(on_cpu(*moved(args, "cpu"), **moved(kwargs, "cpu")), DEVICE)
        return on_device(*args, **kwargs)

    library = torch.library.Library("aten", "IMPL")
    library.impl(original, kernel, "PrivateUse1")
    return library, session


def _custom_op(name: str, kind: Kind | None, part: Callable[..., Any]) -> tuple[Any, Any]:
    original, library = aten(name), torch.library.Library("planted", "DEF")
    schema = str(original._schema)
    library.define(f"op{schema[schema.index('(') :]}")
    op, right = torch.ops.planted.op.default, partial(_contiguous, original)
    if kind and kind.part == "composite":
        library.impl("op", part("composite", right), "CompositeImplicitAutograd")
        return op, library
    library.impl("op", part("kernel", part("values", right)), "CPU")
    fake = _masked_select_of_broadcast if name == "masked_select" else right
    torch.library.register_fake(op, _plain(part("fake", fake)), lib=library)
    library.impl("op", partial(_without_autocast, part("autocast", _in_float32), op), "AutocastCPU")
    if name in _WITHOUT_GRADIENT:
        library.impl("op", torch.library.fallthrough_kernel, "Autograd")
    else:
        backward = partial(_backward, part("backward", partial(_gradients, original)))
        torch.library.register_autograd(op, backward, setup_context=_save, lib=library)
    if name not in _WITHOUT_VMAP:
        rule = part("vmap", partial(_batched, right))
        torch.library.register_vmap(op, lambda info, *args, **kwargs: (rule(*args, **kwargs), 0), lib=library)
    return op, library


def _masked_select_of_broadcast(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """PyTorch's own fake kernel bounds the result by the size of `x`, which is too small if `mask` is larger."""
    return torch.masked_select(*torch.broadcast_tensors(x, mask))


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **kwargs)


def _without_autocast(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return rule(*args, **kwargs)


def _in_float32(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*map_leaves(lambda x: x.float() if x.dtype == torch.bfloat16 else x, args, torch.Tensor), **kwargs)


def _batched(right: Callable[..., Any], in_dims: Any, *args: Any, **kwargs: Any) -> Any:
    """A loop, because a rule cannot call `torch.vmap`."""
    pairs = [(each, dim if isinstance(each, torch.Tensor) else None) for each, dim in zip(args, in_dims, strict=False)]
    size = next(each.shape[dim] for each, dim in pairs if dim is not None)
    calls = ([each if dim is None else each.select(dim, index) for each, dim in pairs] for index in range(size))
    return torch.stack([right(*call, **kwargs) for call in calls])


def _save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
    ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in inputs))
    ctx.others, ctx.kwargs = [None if isinstance(each, torch.Tensor) else each for each in inputs], keyword_only_inputs


def _backward(gradients: Callable[..., Any], ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
    args = [other if tensor is None else tensor for tensor, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
    return tuple(gradients(grad, *args, **(ctx.kwargs or {})))[: len(ctx.needs_input_grad)]


def _gradients(original: Any, grad: torch.Tensor, *args: Any, **kwargs: Any) -> list[Any]:
    """PyTorch's own derivative, for each argument that can have one."""
    inexact = {
        position: each
        for position, each in enumerate(args)
        if isinstance(each, torch.Tensor) and (each.is_floating_point() or each.is_complex())
    }

    def forward(tensors: dict[int, torch.Tensor]) -> Any:
        return original(*(tensors.get(position, each) for position, each in enumerate(args)), **kwargs)

    (found,) = torch.func.vjp(forward, inexact)[1](grad)
    return [found.get(position) for position in range(len(args))]
