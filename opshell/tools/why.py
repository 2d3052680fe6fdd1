"""Why a call took its kernel, worked out from the call's keys and the op's table. The same for both engines."""

from __future__ import annotations

from typing import Literal

from opshell.core import keys as key_bits
from opshell.core.precedence import ALIASES, EXPLICIT, IMPLICIT, fix_line
from opshell.core.records import Call, Explanation, Step, Table, TableEntry

_COMPOSITES = frozenset(alias for alias in ALIASES if alias.startswith("Composite"))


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
        return f"{IMPLICIT} serves an autograd key while the backend has no kernel of its own"
    if served_from == "fallback":
        rule = "the op has no kernel for this key, so the key's fallback serves it"
    else:
        rule = f"the key has no kernel of its own, and the alias {served_from} covers it"
    if is_autograd and any(other.served_from == IMPLICIT for other in table.entries.values()):
        rule += f"; {IMPLICIT} steps aside because the backend has a kernel"
    return rule
