"""Running a program node by node, each as a boxed call through the mirror."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opshell.core.errors import OpRuntimeError, OpshellError
from opshell.core.trees import branches, map_leaves
from opshell.engines.embedded.graph.mirror import Mirror
from opshell.engines.embedded.graph.naming import quoted
from opshell.engines.embedded.graph.program import Node, Program, Value, tree_text
from opshell.engines.embedded.graph.reading import VALUE_HINT, ask
from opshell.engines.embedded.tensor.runtime import runtime_of

Call = Callable[[Node, list[Any]], list[Any]]  # from a node's arguments to its outputs


class Interpreter:
    def __init__(self, program: Program, nodes: Sequence[Node]) -> None:
        self.program, self.nodes = program, nodes
        self.last_uses = {value: index for index, node in enumerate(nodes) for value in (*node.outputs, *node.inputs)}
        self.last_uses |= dict.fromkeys(program.outputs, len(nodes))
        self._spent: list[list[Value]] = [[] for _ in range(len(nodes) + 1)]
        for value, index in self.last_uses.items():
            self._spent[index].append(value)

    def run(self, inputs: Sequence[Any], call: Call) -> Any:
        return self.resume(0, dict(zip(self.program.inputs, inputs, strict=True)), call)

    def resume(self, start: int, values: dict[Value, Any], call: Call) -> Any:
        """Run the nodes from `start` on, given the values that they need."""

        def filled(leaf: Any) -> Any:
            return values[leaf] if type(leaf) is Value else leaf

        for index in range(start, len(self.nodes)):
            node = self.nodes[index]
            stack = list(node.arguments)
            for position in node.varying:
                given = stack[position]
                stack[position] = values[given] if type(given) is Value else map_leaves(filled, given)
            try:
                outputs = call(node, stack) if node.mode is None else call_in_mode(call, node, stack)
            except OpshellError as error:
                note = f"in a graph's node {node.call_text()}, from {quoted(node.place)}"
                vars(error).setdefault("__notes__", []).append(note)  # Python 3.10 has no `add_note`
                raise
            for position, value in enumerate(node.outputs):
                values[value] = outputs[position]
            for value in self._spent[index]:
                del values[value]
        return map_leaves(filled, self.program.result)


def call_in_mode(call: Call, node: Node, stack: list[Any]) -> list[Any]:
    if node.mode is None:
        return call(node, stack)
    with node.mode.applied(runtime_of(node.op)):
        return call(node, stack)


def boxed_call(mirror: Mirror, node: Node, stack: list[Any]) -> list[Any]:
    mirror.entry_for(node).call(stack)
    return stack if node.is_simple else outputs_of(node, stack)


def outputs_of_result(node: Node, result: Any) -> list[Any]:
    return outputs_of(node, node.schema.results_in(result))


def outputs_of(node: Node, results: Sequence[Any]) -> list[Any]:
    """An item for each of the node's outputs. Results that the function would have treated otherwise are refused."""
    outputs: list[Any] = []
    if not all(_match(pattern, result, outputs) for pattern, result in zip(node.results, results, strict=True)):
        raise OpRuntimeError(
            f"{node.op.full_name} returned other results than {tree_text(node.results)}, "
            f"which {quoted(node.place)} got when it was captured",
            hint="in a graph, values cannot decide how many results an op has, or which of them are None",
        )
    for check in node.checks:
        answer = ask(outputs[node.outputs.index(check.value)], check.question, check.arguments)
        if answer != check.answer:
            raise OpRuntimeError(
                f"{quoted(check.place)} read the {check.question} of a result of {node.op.full_name}, "
                f"which was {check.answer} when it was captured and is {answer} now",
                hint=VALUE_HINT,
            )
    return outputs


def _match(pattern: Any, result: Any, outputs: list[Any]) -> bool:
    if type(pattern) is Value:
        outputs.append(result)
        return result is not None
    parts, items = branches(pattern), branches(result)
    if parts is None or items is None:
        return type(pattern) is type(result) and bool(pattern == result)
    if len(parts) != len(items) or (isinstance(pattern, dict) and list(pattern) != list(result)):
        return False
    return all(_match(part, item, outputs) for part, item in zip(parts, items, strict=True))
