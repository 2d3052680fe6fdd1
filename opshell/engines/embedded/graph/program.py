"""The graph that one run of a captured function gives: typed values, and the op calls that connect them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from opshell.core.errors import Place
from opshell.core.schema import Argument, Schema
from opshell.core.trees import branches, leaves
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.graph.modes import Mode, ModeChange, current_mode
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.runtime import Runtime
from opshell.engines.embedded.tensor.tensor import Tensor


@dataclass(eq=False, repr=False)
class Value:
    type: str  # as schemas spell it
    example: str = ""  # a tensor's dtype and shape when it was captured
    name: str = ""

    @property
    def is_tensor(self) -> bool:
        return self.type == "Tensor"

    def __repr__(self) -> str:
        return f"%{self.name}"


class Check(NamedTuple):
    """Something that the function asked of a result whose layout the graph's inputs do not settle."""

    value: Value
    question: str  # an attribute of Tensor
    arguments: tuple[Any, ...] | None  # None for a property
    answer: Any
    place: Place


@dataclass(eq=False, repr=False)
class Node:
    op: Operator
    arguments: tuple[Any, ...]  # all the schema's, in order: constants, Values, and lists of either
    results: tuple[Any, ...]  # for each of the schema's returns a Value, a list of them, or None
    place: Place
    mode: ModeChange | None = None
    has_effects: bool = False  # besides its results
    may_change_form: bool = False  # in the length of a list or in a None, which the function may have looked at
    checks: list[Check] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        return self.op.schema

    @cached_property
    def inputs(self) -> list[Value]:
        return leaves(self.arguments, Value)

    @cached_property
    def outputs(self) -> list[Value]:
        return leaves(self.results, Value)

    @property
    def takes_computed_numbers(self) -> bool:
        return not all(value.is_tensor for value in self.inputs)

    @cached_property
    def varying(self) -> list[int]:
        """The positions of the arguments that each call makes anew: Values, and lists, which a kernel might change."""
        return [at for at, given in enumerate(self.arguments) if type(given) is Value or branches(given) is not None]

    @cached_property
    def is_simple(self) -> bool:
        """Whether it returns one tensor, of which nothing needs checking."""
        return [returned.type.kind for returned in self.schema.returns] == ["Tensor"] and not self.checks

    @cached_property
    def written(self) -> list[Value]:
        pairs = zip(self.schema.arguments, self.arguments, strict=True)
        return leaves([given for argument, given in pairs if argument.is_write], Value)

    def call_text(self) -> str:
        """Arguments at the end that are at their defaults are left out."""
        texts: list[str] = []
        for argument, given in reversed(list(zip(self.schema.arguments, self.arguments, strict=True))):
            is_followed = bool(texts) and not argument.kwarg_only and "=" not in texts[-1]
            if is_followed or not _is_default(argument, given):
                texts.append(f"{argument.name}={tree_text(given)}" if argument.kwarg_only else tree_text(given))
        return f"{self.op.full_name}({', '.join(reversed(texts))})"

    def __repr__(self) -> str:
        declared = ", ".join(f"{value} : {value.type}" for value in self.outputs)
        return f"{declared} = {self.call_text()}" if declared else self.call_text()


def _is_default(argument: Argument, given: Any) -> bool:
    return argument.has_default_value() and bool(given == argument.default_value)


def tree_text(tree: Any) -> str:
    items = branches(tree)
    if items is None:
        return repr(str(tree)) if isinstance(tree, Device) else repr(tree)
    texts = [tree_text(item) for item in items]
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{name!r}: {text}" for name, text in zip(tree, texts, strict=True)) + "}"
    return f"[{', '.join(texts)}]" if isinstance(tree, list) else f"({', '.join(texts)})"


def facts_of(tensor: Tensor) -> tuple[Any, ...]:
    """What a function can find out about a tensor without its values. The offset comes last."""
    return tensor.shape, tensor.stride(), tensor.dtype, tensor._keys, tensor.storage_offset()


class Assumptions(NamedTuple):
    """What a call must have in common with the captured one for the function to make the same calls."""

    form: Hashable  # how the arguments are nested, and those that are no tensors
    facts: tuple[tuple[Any, ...], ...] | None  # of the arguments and outer tensors; None if the function asked nothing
    reads_offset: bool
    modes: tuple[Mode, ...] | None  # None for any

    def hold_for(self, runtime: Runtime, form: Hashable, tensors: Sequence[Tensor]) -> bool:
        if form != self.form or (self.modes is not None and current_mode(runtime) not in self.modes):
            return False
        known = slice(None if self.reads_offset else -1)
        pairs = zip(tensors, self.facts or (), strict=False)
        return all(facts_of(tensor)[known] == facts[known] for tensor, facts in pairs)


@dataclass(eq=False)
class Program:
    parameters: list[Value]  # the tensors among the arguments
    outer: dict[Value, Tensor]  # tensors that the function found elsewhere, such as weights
    nodes: list[Node]
    result: Any  # a tree of Values and constants
    assumptions: Assumptions

    @cached_property
    def inputs(self) -> list[Value]:
        return [*self.parameters, *self.outer]

    @cached_property
    def outputs(self) -> list[Value]:
        return leaves(self.result, Value)

    @property
    def has_removed_op(self) -> bool:
        return any(node.op.removed for node in self.nodes)

    @cached_property
    def live_nodes(self) -> list[Node]:
        """Those that have an effect, whose results must be checked, or that the result depends on."""
        needed, live = set(self.outputs), []
        for node in reversed(self.nodes):
            if node.has_effects or node.checks or node.may_change_form or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                live.append(node)
        return live[::-1]

    def __str__(self) -> str:
        rows = [(f"graph({', '.join(f'{each} : Tensor' for each in self.parameters)}):", _examples(self.parameters))]
        rows += [(f"  {value} : Tensor = constant()", value.example) for value in self.outer]
        for node in self.nodes:
            remarks = (_examples(node.outputs), f"under {node.mode}" if node.mode else "")
            rows.append((f"  {node}", ", ".join(filter(None, remarks))))
        rows.append((f"  return {tree_text(self.result if type(self.result) is tuple else (self.result,))}", ""))
        width = min(max(len(code) for code, _ in rows), 72)
        return "\n".join(f"{code:{width}}  # {remark}" if remark else code for code, remark in rows)


def _examples(values: Sequence[Value]) -> str:
    return ", ".join(value.example for value in values if value.example)
