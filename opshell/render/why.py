"""How a call's key set came about, and why its kernel won."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opshell.core.records import Call, Explanation, Step
from opshell.core.wording import count
from opshell.render import drawing, json_form
from opshell.render.lines import Line, columns, is_narrow, joined, wrap
from opshell.render.sources import alias_name, is_own, registration_json, shadow_line, source_json, source_line

_MOST_NAMED = 4
_MOST_ARGUMENTS = 12

# The mark and its role, the key's role, and what became of the key.
_OUTCOMES = {
    "excluded": ("×", "dim", "dim", "excluded on this thread"),
    "fallthrough": ("↓", "dim", "key", "falls through"),
    "wins": ("●", "good", "key", "wins"),
    "missing": ("✗", "error", "key", "missing"),
    "below": ("·", "dim", "key", "next, if the kernel redispatches"),
    "unreached": ("·", "dim", "dim", "not reached"),
}


@drawing(Explanation)
def draw_explanation(explanation: Explanation, width: int | None) -> Iterator[Line]:
    yield from wrap(_headline(explanation), width, 2)
    yield from columns(_ingredients(explanation.call), (), width, 2)
    yield []
    yield from columns(
        [row for step in explanation.steps for row in _step_rows(step, explanation, is_narrow(width))], (), width, 2
    )
    if explanation.fix:
        yield from wrap([("hint: ", "hint"), (explanation.fix, "code")], width, 6)


def _headline(explanation: Explanation) -> Line:
    op, key = (explanation.call.op, "op"), (explanation.key, "key")
    if explanation.fix or explanation.served_from in (None, "ambiguous"):
        return [op, (" finds no kernel", "error"), (" at ", ""), key]
    if explanation.served_from == "fallback":
        return [op, (" takes the fallback at ", ""), key]
    alias = "" if explanation.served_from == explanation.key else f" {explanation.served_from}"
    return [op, (f" takes its{alias} kernel at ", ""), key]


def _ingredients(call: Call) -> Iterator[list[Line]]:
    first_with: dict[tuple[str, ...], str] = {}
    left_out = 0
    for number, argument in enumerate(call.arguments):
        first = first_with.setdefault(argument.keys, argument.name)
        if first != argument.name and number >= _MOST_ARGUMENTS:
            left_out += 1
            continue
        keys = key_list(argument.keys) if first == argument.name else [(f"the same keys as {first}", "dim")]
        yield [[(argument.name, "title")], [(argument.summary, "argument")], keys]
    if left_out:
        yield [[(f"and {count(left_out, 'more tensor')} with no new keys", "dim")]]
    if not call.arguments:
        yield [[("no argument is a tensor, so none brings a key", "dim")]]
    if call.selected_backend:
        yield [[("device", "title")], [("selects", "dim")], key_list([call.selected_backend])]
    yield [[("thread", "title")], [("includes", "dim")], key_list(call.included)]
    yield [[], [("excludes", "dim")], _excluded(call)]


def _excluded(call: Call) -> Line:
    """A thread excludes whole families of keys. Those that the call would have had are the ones to name."""
    brought = {key for argument in call.arguments for key in argument.keys}.union(call.included)
    if len(call.excluded) <= _MOST_NAMED:
        return key_list(call.excluded)
    named = [key for key in call.excluded if key in brought] or call.excluded[:1]
    others = len(call.excluded) - len(named)
    return key_list(named) + ([(f" and {others} more", "dim")] if others else [])


def key_list(keys: Sequence[str]) -> Line:
    return joined(([(key, "key")] for key in keys), (", ", "dim")) or [("nothing", "dim")]


def _step_rows(step: Step, explanation: Explanation, short: bool) -> Iterator[list[Line]]:
    mark, mark_role, key_role, verdict = _OUTCOMES[step.outcome]
    decides = step.key == explanation.key
    text: Line = [(verdict, mark_role if decides else "")]
    if step.outcome == "wins" and not decides:
        text = [("runs first, and redispatches", "")]
    origins = list(step.origins[:_MOST_NAMED]) + (["…"] if len(step.origins) > _MOST_NAMED else [])
    if origins:
        text.append((f" (from {', '.join(origins)})", "dim"))
    yield [[(f"{mark} ", mark_role), (step.key, key_role)], text]
    if decides and step.rule:
        yield from ([[], [(clause, "")]] for clause in step.rule.split("; "))
    entry = step.entry
    if step.outcome in ("wins", "below") and entry.source and (not explanation.fix or is_own(entry.source)):
        via = "" if decides or entry.served_from == step.key else f"{alias_name(entry.served_from or '', short)}: "
        yield [[], [(via or "kernel: ", "dim"), *source_line(entry.source, entry.fallthrough, short)]]
    if decides:
        yield from ([[], shadow_line(shadowed, short)] for shadowed in entry.shadowed)


@json_form(Explanation)
def explanation_json(explanation: Explanation) -> object:
    call = explanation.call
    # A layer may run before a missing kernel, but the fields are about the key that decided the call.
    winner = next((step for step in explanation.steps if step.key == explanation.key), None)
    return {
        "op": call.op,
        "arguments": [argument._asdict() for argument in call.arguments],
        "included": call.included,
        "excluded": call.excluded,
        "skipped": [step.key for step in explanation.steps if step.outcome == "fallthrough"],
        "key": explanation.key,
        "from": explanation.served_from,
        "source": source_json(winner.entry.source) if winner else None,
        "shadows": [registration_json(shadowed) for shadowed in winner.entry.shadowed] if winner else [],
        "steps": [
            {"key": step.key, "outcome": step.outcome, "origins": step.origins, "rule": step.rule}
            for step in explanation.steps
        ],
        "fix": explanation.fix or None,
    }
