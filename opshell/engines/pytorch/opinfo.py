"""The calls of one ATen op that PyTorch's own test samples make.

An OpInfo describes a Python function such as `torch.nn.functional.layer_norm`, not an overload. So the OpInfos with a
related name are run on the CPU, and the calls that reach the overload are kept.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from opshell.core.op_names import op_name
from opshell.core.precedence import IMPLICIT
from opshell.core.trees import leaves
from opshell.engines.pytorch import private, tables
from opshell.engines.pytorch.private import opinfo, torch
from opshell.engines.transforms import Kept

_MOST_SAMPLES = 48  # of one OpInfo in one dtype
_ENOUGH = 8  # samples, after which OpInfos with other names are left out
_PROBES = 16  # samples after which an OpInfo with another name is taken not to reach the op
_FILLERS = {"native", "backward", "forward", "data", "dense", "with", "indices", "overrideable", "out", "input"}
# The ops whose names share no word with the function that reaches them.
_REACHED_BY = {
    "convolution": "conv",
    "threshold": "relu",
    "upsample": "interpolate",
    "copy": "to",
    "local": "item",
    "index": "getitem",
    "col2im": "fold",
    "r2c": "rfft",
    "c2r": "irfft",
}


def sample_calls(ops: Collection[str], dtype: str, keep: Callable[[dict[str, Any]], Kept]) -> list[Kept]:
    """What `keep` makes of the arguments of each call of these ops, which are forms of one op."""
    kind, kept = getattr(torch, dtype), list[Kept]()
    is_backward = any("backward" in op for op in ops)
    for info, is_namesake in _related(ops):
        if not is_namesake and len(kept) >= _ENOUGH:
            break
        if not info.supports_dtype(kind, "cpu") or (is_backward and kind not in info.supported_backward_dtypes("cpu")):
            continue
        found: list[Kept] = []
        for count, sample in enumerate(_spread(info.sample_inputs("cpu", kind, requires_grad=is_backward))):
            if count == _PROBES and not (found or is_namesake):
                break
            found += _calls_made(info, sample, ops, keep, is_backward)[:1]
        kept += found
    return kept


def invalid_calls(ops: Collection[str], keep: Callable[[dict[str, Any]], Kept]) -> list[Kept]:
    """The same for the inputs that PyTorch's tests expect an error for."""
    infos = [info for info, _ in _related(ops) if info.error_inputs_func is not None]
    samples = [(info, each.sample_input) for info in infos for each in _spread(info.error_inputs("cpu"))]
    return [kept for info, sample in samples for kept in _calls_made(info, sample, ops, keep, False)[-1:]]


def _related(ops: Collection[str]) -> list[tuple[Any, bool]]:
    """The OpInfos that may reach the ops, and whether each has the very name. Those come first."""
    names = {op_name(op).name.strip("_") for op in ops}
    words = {word for name in names for word in _words(name)} - _FILLERS
    words |= {_REACHED_BY[word] for word in words & _REACHED_BY.keys()}
    namesakes, others = [], []
    for info in opinfo.op_infos():
        own = {name.removeprefix("nn.functional.").replace(".", "_").strip("_") for name in _names(info)}
        if own & names:
            namesakes.append((info, True))
        elif any(_words(name) <= words for name in own):
            others.append((info, False))
    return namesakes + others


def _words(name: str) -> set[str]:
    return set(re.sub(r"\dd(?=_|$)", "", name).split("_"))


def _names(info: Any) -> list[str]:
    return [info.name, info.aten_name or info.name, *(alias.name for alias in info.aliases or ())]


def _spread(samples: Iterator[Any]) -> list[Any]:
    """At most `_MOST_SAMPLES`, from all over the list."""
    found: list[Any] = []
    with contextlib.suppress(Exception):  # some generators need a package or a device that is not here
        found.extend(itertools.islice(samples, 20 * _MOST_SAMPLES))
    return random.Random(0).sample(found, min(len(found), _MOST_SAMPLES))


def _calls_made(
    info: Any, sample: Any, ops: Collection[str], keep: Callable[[dict[str, Any]], Kept], with_backward: bool
) -> list[Kept]:
    kept = []

    def watch(op: str, arguments: dict[str, Any]) -> None:
        if op in ops:
            kept.append(keep(arguments))
        else:
            kept.extend(keep(call) for wanted in ops if (call := _with_scalars(wanted, op, arguments)))

    # In inference mode a composite op is seen whole, and otherwise only the ops that it calls are.
    is_whole = not with_backward and any(IMPLICIT in private.registered_keys(op) for op in ops)
    mode = torch.inference_mode() if is_whole else torch.set_grad_enabled(with_backward)
    with contextlib.suppress(Exception), mode, opinfo.Watching(watch):
        result = info.op(sample.input, *sample.args, **sample.kwargs)
        if with_backward:
            results = [each for each in leaves(_as_tree(result), torch.Tensor) if each.requires_grad]
            torch.autograd.backward(results, [torch.randn_like(each) for each in results])
    return kept


def _with_scalars(wanted: str, op: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """OpInfo seldom passes a number, so a call of `ge.Tensor` also serves `ge.Scalar`, with one of its elements."""
    if op_name(wanted).packet != op_name(op).packet:
        return None
    mine, theirs = ({each.name: str(each.type) for each in tables.schema(name).arguments} for name in (wanted, op))
    if list(mine) != list(theirs) or any(
        mine[name] not in (kind, kind.replace("Tensor", "Scalar")) for name, kind in theirs.items()
    ):
        return None
    tensors = {
        name: value
        for name, value in arguments.items()
        if mine[name] != theirs[name] and isinstance(value, torch.Tensor)
    }
    return arguments | {name: tensor.flatten()[0].item() if tensor.numel() else 1 for name, tensor in tensors.items()}


def _as_tree(result: Any) -> Any:
    """`torch.return_types` are tuples of a kind of their own."""
    return tuple(result) if isinstance(result, tuple) else result
