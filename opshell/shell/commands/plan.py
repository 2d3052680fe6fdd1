"""`plan CALL`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from opshell.core.errors import CommandError
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace.state import Workspace
from opshell.tools.bench.timing import silenced
from opshell.tools.results import PlanReport, PlanRow

if TYPE_CHECKING:
    from opshell.engines.embedded.graph.plan import Plan
    from opshell.engines.embedded.graph.planning import Step


def run(workspace: Workspace, invocation: Invocation) -> PlanReport:
    workspace.require_engine("embedded", "plan")
    from opshell.engines.embedded.graph.capture import graph_calls
    from opshell.engines.embedded.graph.static import static
    from opshell.engines.embedded.graph.timing import node_times

    runtime, code = cast(Any, workspace.engine).runtime, invocation.required_code
    value, calls = graph_calls(runtime, workspace.prepare(code))
    if not calls:
        hint = "give it a call with its arguments: fast = static(capture(f, x)), and then `plan fast(x)`"
        raise CommandError("this calls no graph", hint=hint)
    workspace.keep_result(value)
    call = calls[-1]
    fast = static(runtime, call.graph) if call.callee is call.graph else call.callee
    with silenced():
        plan, inputs = cast(Any, fast).plan_for(call.args, call.named)
        times = node_times(runtime, plan, inputs)
    steps = {step.node: step for step in (*plan.planner.steps, *plan.planner.rest)}
    rows = []
    for node in plan.program.nodes:
        text = f"{', '.join(map(str, node.outputs))} = " * bool(node.outputs) + node.call_text()
        step = steps.get(node)
        how, why = (step.how, _why(plan, step)) if step else ("dropped", "nothing uses its result")
        if step and not step.calls_out and node in times.interpreted:
            how, why = "boxed", "an earlier result is not laid out as planned, so the interpreter took over"
        rows.append(PlanRow(node.op.full_name, text, how, why, times.by_node.get(node)))
    kept = {buffer for buffer in plan.buffers.values() if buffer.is_kept}
    return PlanReport(code.title, tuple(rows), len(kept), sum(buffer.nbytes for buffer in kept))


def _why(plan: Plan, step: Step) -> str:
    if step.reason:
        return step.reason
    [out] = step.made
    buffer = plan.buffers[out]
    if buffer.is_kept:
        return f"into buffer {buffer.number}"
    return "into new memory, since it leaves the plan" if out.escapes else "into the memory of a later result"
