"""`bench CALL`, `bench --samples FILE OP`"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from opshell.core.errors import CommandError, Place
from opshell.core.suggest import did_you_mean, nearest_ops
from opshell.engines.protocol import CPU, Backend
from opshell.shell.commands.invocation import Invocation, Word
from opshell.shell.workspace import snippets
from opshell.shell.workspace.lookup import find_overloads, op_behind
from opshell.shell.workspace.snippets import Snippet
from opshell.shell.workspace.state import Workspace
from opshell.tools.bench.report import ComparedBench, SampledBench
from opshell.tools.bench.timing import Stopwatch, silenced
from opshell.tools.results import Bench, Timing

if TYPE_CHECKING:
    from opshell.core.tensor_spec import StoredCall
    from opshell.engines.embedded.graph.capture import GraphCall
    from opshell.tools.bench.comparing import Rival

_GRAPH_WARM_UPS = 2  # one call may capture anew, and the next may plan


def run(workspace: Workspace, invocation: Invocation) -> Bench | ComparedBench | SampledBench:
    code = invocation.required_code
    stopwatch = Stopwatch(workspace.engine, workspace.before_arrays.values())
    rival = _rival(workspace, invocation.arguments["--against"][-1]) if invocation.has("--against") else None
    if invocation.has("--samples"):
        return _on_samples(workspace, stopwatch, code, invocation.words("--samples"), rival)
    if callable(workspace.namespace.get(code.title)):
        hint = f"write `bench {code.title}(…)`, or take its arguments from a recording with --samples FILE"
        raise CommandError(f"this names {code.title}, and does not call it", hint=hint)
    return _against(workspace, stopwatch, code, rival) if rival else _alone(workspace, stopwatch, code)


def _alone(workspace: Workspace, stopwatch: Stopwatch, code: Snippet) -> Bench:
    call = workspace.prepare(code)
    runtime = getattr(workspace.engine, "runtime", None)
    if runtime is None or runtime.graphs is None:
        workspace.keep_result(call())  # the first call pays for what is set up once
    else:
        from opshell.engines.embedded.graph.capture import graph_calls

        value, calls = graph_calls(runtime, call)
        workspace.keep_result(value)
        if len(calls) == 1 and calls[0].result is value:
            return _three_ways(stopwatch, code.title, calls[0])
    blank = workspace.prepare(Snippet("None", Place("<bench>", 1)))
    return Bench(code.title, (stopwatch.with_split(call, stopwatch.measure(call, blank=blank)),))


def _three_ways(stopwatch: Stopwatch, title: str, call: GraphCall) -> Bench:
    from opshell.engines.embedded.graph.static import StaticGraph

    is_static = isinstance(call.callee, StaticGraph)
    fast = call.callee if is_static else StaticGraph(call.graph)
    timings: list[Timing] = []
    for label, callee in (("eager", call.graph.function), ("interpreted", call.graph), ("static", fast)):
        bound = partial(callee, *call.args, **call.named)
        with silenced():
            for _ in range(_GRAPH_WARM_UPS):
                bound()
        timing = stopwatch.measure(bound, label)
        # A static graph computes outside any hop, so a trace cannot tell its kernels from the rest.
        timings.append(timing if callee is fast else stopwatch.with_split(bound, timing))
    return Bench(title, tuple(timings), subject=2 if is_static else 1)


def _rival(workspace: Workspace, word: Word) -> Rival:
    from opshell.tools.bench.comparing import Rival

    if word.text == "cpu" and not callable(workspace.namespace.get("cpu")):
        return Rival()
    function = workspace.evaluate(Snippet(word.text, word.place))
    if not callable(function):
        raise CommandError(f"--against takes a function, and {word.text} is none", place=word.place)
    return Rival(word.text, function)


def _against(workspace: Workspace, stopwatch: Stopwatch, code: Snippet, rival: Rival) -> ComparedBench:
    """The function gets the arguments as they were typed, or else those of the one op that CALL calls."""
    from opshell.tools.bench.comparing import against_function, on_samples

    typed = _typed_call(workspace, code) if rival.function else None
    if typed and rival.function and _takes(rival.function, typed):
        workspace.keep_result(typed())
        other = partial(rival.function, *typed.args, **typed.keywords)
        against = against_function(stopwatch, typed, other, rival.name, [typed.args, typed.keywords])
        return ComparedBench(Bench(code.title, (stopwatch.with_split(typed, stopwatch.measure(typed)),)), against)
    calls = _calls_in(workspace, typed or workspace.prepare(code))
    if len(calls) != 1:
        hint = f"write CALL as f(x, y), and {rival.name} gets x and y" if rival.function else "`verify` takes several"
        raise CommandError(f"this calls {len(calls)} ops, and --against compares only one", hint=hint)
    backend = workspace.engine.find_backend(calls[0].device) or CPU
    [row] = on_samples(stopwatch, code.title, calls, backend, rival).rows
    assert row.against is not None
    return ComparedBench(Bench(code.title, (row.timing,)), row.against)


def _typed_call(workspace: Workspace, code: Snippet) -> partial[Any] | None:
    """A call of a function, with its arguments worked out once. A tensor's method gets that tensor first."""
    match snippets.parse(code):
        case [ast.Expr(ast.Call() as node)]:
            bind = ast.Call(ast.Name("bind call", ast.Load()), [node.func, *node.args], node.keywords)
            tree = ast.fix_missing_locations(ast.Expression(ast.copy_location(bind, node)))
            call = eval(compile(tree, code.place.file, "eval"), workspace.namespace, {"bind call": _bound})
            owner = getattr(call.func, "__self__", None)
            if isinstance(owner, workspace.engine.tensor_access().tensor_type):
                return _bound(
                    lambda _, /, *args, **kwargs: call.func(*args, **kwargs), owner, *call.args, **call.keywords
                )
            return call  # type: ignore[no-any-return]
    return None


def _bound(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> partial[Any]:
    # `partial` would merge a function that is one itself, and the reference would get its arguments too.
    return partial(function.__call__ if isinstance(function, partial) else function, *args, **kwargs)


def _takes(function: Callable[..., Any], call: partial[Any]) -> bool:
    try:
        inspect.signature(function).bind(*call.args, **call.keywords)
    except TypeError:
        return False
    except ValueError:  # a built-in function has no signature
        pass
    return True


def _calls_in(workspace: Workspace, call: Callable[[], Any]) -> list[StoredCall]:
    """The outermost calls, with their values. Those that only make tensors are left out."""
    from opshell.tools.record.recorder import CallRecorder

    with CallRecorder(workspace.engine, values=True).watching() as recorder:
        workspace.keep_result(call())
    samples = recorder.samples()
    return [
        call._replace(count=1)
        for call, use in zip(samples.calls, samples.uses, strict=True)
        if use.direct and call.tensors
    ]


def _on_samples(
    workspace: Workspace, stopwatch: Stopwatch, code: Snippet, files: tuple[str, ...], rival: Rival | None
) -> SampledBench:
    from opshell.tools.bench.comparing import on_samples
    from opshell.tools.record.file import read_samples
    from opshell.tools.record.samples import merged

    recorded = merged((read_samples(workspace.input_path(name)) for name in files), "").calls
    if "(" in code.text or " " in code.title:
        ops = [call.op for call in _calls_in(workspace, workspace.prepare(code))[-1:]]
    else:
        held = op_behind(workspace.namespace.get(code.title))
        ops = list(find_overloads(workspace, str(held or code.title)))
    calls = [call for call in recorded if call.op in ops]
    if not calls:
        held_ops = {call.op for call in recorded}
        hint = did_you_mean(nearest_ops(code.title, held_ops)) or f"it has calls of {len(held_ops)} other ops"
        raise CommandError(f"{' and '.join(files)} holds no call of {code.title}", hint=hint)
    # A recording of an out= form that the functional one leads to would count each call twice.
    calls = [call for call in calls if not _is_out_form_of(workspace, call.op, {each.op for each in calls})]
    backend = _backend_for(workspace, calls[0])
    with workspace.output.progress("timing shapes", len(calls)) as advance:
        return on_samples(stopwatch, code.title, calls, backend, rival, advance)


def _is_out_form_of(workspace: Workspace, op: str, ops: set[str]) -> bool:
    facts = workspace.catalogue.get(op)
    return facts is not None and facts.group is not None and op == facts.group.out and facts.group.functional in ops


def _backend_for(workspace: Workspace, call: StoredCall) -> Backend:
    """The current backend if it serves the op, or else the device of the recording if there is one, or the CPU."""
    entries = workspace.engine.table(call.op).entries
    choices = (workspace.backend, workspace.engine.find_backend(call.device))
    return next((each for each in choices if each and entries[each.key].served_from), CPU)
