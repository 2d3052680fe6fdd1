"""A static graph's fast path, which serves each call whose arguments are like those of the last one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from opshell.core.keys import NEEDS_GRAD
from opshell.core.trees import branches, leaves
from opshell.engines.embedded.dispatch.codegen import as_tuple, generate, parameters
from opshell.engines.embedded.dispatch.signature import MISSING
from opshell.engines.embedded.graph.plan import Plan
from opshell.engines.embedded.graph.writing import Names
from opshell.engines.embedded.tensor.runtime import Runtime


class FastPath(NamedTuple):
    generation: int
    call: Callable[..., Any]  # hands a call that does not fit to the static graph
    attempt: Callable[..., Any]  # answers one with MISSING


def can_check(runtime: Runtime, args: Sequence[Any]) -> bool:
    """Whether a type and `==` tell all there is to know of the arguments that are no tensors."""
    return all(type(leaf) in (runtime.Tensor, type(None), bool, int, float, str) for leaf in leaves(args))


def write_entry(
    runtime: Runtime, plan: Plan, args: Sequence[Any], generation: int, otherwise: Callable[..., Any]
) -> FastPath:
    """It runs the plan if a call is like `args` and no kernel has changed, and hands any other to `otherwise`."""

    def turn_away(given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return otherwise(*(argument for argument in given if argument is not MISSING), **named)

    names = Names(T=runtime.Tensor, runtime=runtime, local=runtime.local, turn_away=turn_away)
    names.values |= {"take": plan.idle.pop, "give_back": plan.idle.append, "new_frame": plan.new_frame}
    included, allowed, layouts = plan.situation
    given, inputs = parameters(len(args)), list[str]()
    tests = ["not extra", "not named", f"runtime.generation == {generation}", f"local.included == {included}"]
    tests.append(f"local.allowed in {(allowed, allowed & ~NEEDS_GRAD)}")
    for text, argument in zip(given, args, strict=True):
        tests += _tests_of_form(names, text, argument, inputs)
    inputs += map(names.of, plan.program.outer.values())
    for tensor, layout in zip(inputs, layouts, strict=True):
        tests += [names.has_layout(tensor, layout), f"{tensor}._keys == {layout.keys}"]
    lines = [
        f"def entry({', '.join([*given, *['/'] * bool(given), '*extra', '**named'])}):",
        f"    if not ({' and '.join(tests)}):",
        f"        return turn_away({as_tuple(given)} + extra, named)",
        "    try:",
        "        frame = take()",
        "    except IndexError:",
        "        frame = new_frame()",
        "    try:",
        f"        return frame({', '.join(inputs)})",
        "    finally:",
        "        give_back(frame)",
    ]
    defaults = (MISSING,) * len(given)
    attempt = generate(lines, names.values | {"turn_away": lambda given, named: MISSING}, defaults)
    return FastPath(generation, generate(lines, names.values, defaults), attempt)


def _tests_of_form(names: Names, text: str, model: Any, tensors: list[str]) -> Iterator[str]:
    """Tests that the expression `text` is like the model. The expressions of its tensors are added to `tensors`."""
    yield f"type({text}) is {names.of(type(model))}"
    if isinstance(model, dict):
        yield f"list({text}) == {names.of(list(model))}"
        for key, item in model.items():
            yield from _tests_of_form(names, f"{text}[{names.of(key)}]", item, tensors)
    elif branches(model) is not None:
        yield f"len({text}) == {len(model)}"
        for index, item in enumerate(model):
            yield from _tests_of_form(names, f"{text}[{index}]", item, tensors)
    elif type(model) is names.values["T"]:
        tensors.append(text)
    elif type(model) is float and (not model or math.isnan(model)):
        yield f"repr({text}) == {names.of(repr(model))}"
    else:
        yield f"{text} == {names.of(model)}"
