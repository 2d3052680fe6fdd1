"""Why a call took its kernel, worked out from the call's keys and the op's table. The same for both engines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from opshell.core import keys as key_bits
from opshell.core.errors import CommandError
from opshell.core.precedence import ALIASES, EXPLICIT, IMPLICIT, fix_line
from opshell.core.records import Call, Explanation, Step, Table, TableEntry
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Engine

_COMPOSITES = frozenset(alias for alias in ALIASES if alias.startswith("Composite"))


def explain_call(engine: Engine, code: Callable[[], object]) -> tuple[Explanation, Exception | None]:
    """Explain the last op that the code itself calls. Its error comes too, unless that is just the missing kernel."""
    calls: list[Call] = []

    def note(call: InterceptedCall) -> object:
        calls[:] = [call.key_set()]
        return call.run()

    failure = None
    with engine.intercept(note):
        try:
            code()
        except Exception as error:
            failure = error
    if not calls:
        raise failure or CommandError("this calls no op", hint="give it a call, such as `why ones(2) + 1`")
    # PyTorch reports an ambiguous entry as a plain RuntimeError.
    explanation = explain(calls[-1], engine.table(calls[-1].op), missing=isinstance(failure, RuntimeError))
    if isinstance(failure, NotImplementedError) and not explanation.fix:
        explanation = _with_dead_end(engine, explanation)
    is_explained = failure is not None and explanation.fix and _lacks_kernel(failure, explanation)
    return explanation, None if is_explained else failure


def explain(call: Call, table: Table, missing: bool | None = None) -> Explanation:
    """`missing` says whether the call failed for want of a kernel; by default the table decides."""
    steps = _steps(call, table)
    winner = next(step for step in steps if step.outcome in ("wins", "missing"))
    gap = next((step for step in steps if step.outcome == "missing"), None)
    if gap is None or missing is False:
        return Explanation(call, steps, winner.key, winner.entry.served_from)
    return Explanation(call, steps, gap.key, gap.entry.served_from, fix_line(call.op, gap.key))


def _steps(call: Call, table: Table) -> tuple[Step, ...]:
    sources = [(argument.name, _bits(argument.keys)) for argument in call.arguments]
    sources.append(("thread", _bits(call.included)))
    keys = 0
    for _, bits in sources:
        keys |= bits
    selected = _bits((call.selected_backend,)) if call.selected_backend else 0
    sources.append(("device", selected))
    excluded = _bits(call.excluded)
    steps: list[Step] = []
    started = ended = False
    for key in (*_keys_met(keys, selected), "Undefined"):
        if key == "Undefined" and ended:
            break
        entry = table.entries.get(key, TableEntry(key, None))
        outcome: Literal["excluded", "fallthrough", "wins", "below", "missing", "unreached"]
        if key_bits.functionality_of(key) & excluded:
            outcome = "excluded"
        elif entry.fallthrough and key != "Undefined":
            outcome = "fallthrough"
        elif ended:
            outcome = "unreached"
        elif entry.served_from in (None, "ambiguous") or _only_refuses(entry):
            outcome, ended = "missing", True
        else:
            outcome, started = ("below" if started else "wins"), True
            ended = entry.served_from in _COMPOSITES or key in ALIASES[EXPLICIT]
        wanted = key_bits.BITS[key]
        origins = tuple(name for name, bits in sources if wanted and bits & wanted == wanted)
        steps.append(Step(key, outcome, origins, entry, _rule(entry, table)))
    return tuple(steps)


def _keys_met(keys: int, selected: int) -> list[str]:
    """The backend of a `device` argument joins the key set only at BackendSelect."""
    lower = key_bits.below("BackendSelect")
    upper = [key for key in key_bits.walk(keys) if not key_bits.functionality_of(key) & lower]
    return upper + key_bits.walk((keys | selected) & lower)


def _only_refuses(entry: TableEntry) -> bool:
    """Meta's own fallback does nothing but say that the op has no kernel there."""
    is_stock = entry.source is not None and entry.source.is_stock
    return entry.key == "Meta" and entry.served_from == "fallback" and is_stock


def _bits(names: tuple[str, ...]) -> int:
    # Another PyTorch version may have keys that this one lacks.
    return key_bits.bits_of(*(name for name in names if name in key_bits.BITS))


def _rule(entry: TableEntry, table: Table) -> str:
    key, served_from = entry.key, entry.served_from
    if served_from is None:
        if key == "Undefined":
            return "no argument brings a key, and only a composite kernel serves such a call"
        return "no kernel, no alias key that covers it, and no fallback"
    if _only_refuses(entry):
        return "no kernel gives the shapes of its results, and Meta's fallback only says so"
    if served_from == "ambiguous":
        return f"both {IMPLICIT} and a backend under AutogradOther have a kernel, so neither can be chosen"
    if served_from == key:
        return "a kernel registered to the key itself comes first"
    is_autograd = key in ALIASES["Autograd"]
    if served_from == IMPLICIT and is_autograd:
        if any(other.served_from == EXPLICIT for other in table.entries.values()):
            return f"{IMPLICIT} came first; PyTorch did not compute this entry again when {EXPLICIT} came"
        return f"{IMPLICIT} serves an autograd key while the backend has no kernel of its own"
    if served_from == "fallback":
        rule = "the op has no kernel for this key, so the key's fallback serves it"
    else:
        rule = f"the key has no kernel of its own, and the alias {served_from} covers it"
    if is_autograd and any(other.served_from == IMPLICIT for other in table.entries.values()):
        rule += f"; {IMPLICIT} steps aside because the backend has a kernel"
    return rule


def _with_dead_end(engine: Engine, explanation: Explanation) -> Explanation:
    """Count the last kernel as missing, if all that it can do is to say so."""
    op = explanation.call.op
    last = [step for step in explanation.steps if step.outcome in ("wins", "below")][-1]
    rule = _dead_end(engine, op, last.entry)
    if not rule:
        return explanation
    steps = tuple(step._replace(outcome="missing", rule=rule) if step is last else step for step in explanation.steps)
    return explanation._replace(steps=steps, key=last.key, served_from=None, fix=fix_line(op, last.key))


def _dead_end(engine: Engine, op: str, entry: TableEntry) -> str:
    if entry.source is None or not entry.source.is_stock:
        return ""
    facts = engine.catalogue.get(op)
    out = facts.group.out if facts and facts.group else None
    is_explicit = (entry.served_from or "").startswith("CompositeExplicit")
    if out and is_explicit and engine.table(out).entries[entry.key].served_from is None:
        return f"its {entry.served_from} kernel only calls {out}, which has no kernel here"
    return ""


def _lacks_kernel(failure: Exception, explanation: Explanation) -> bool:
    """Whether the explanation says all that the error does."""
    return isinstance(failure, NotImplementedError) or explanation.served_from == "ambiguous"
