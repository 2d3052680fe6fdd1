"""The aspect `schema`: writes and aliases that the schema does not declare."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator

from opshell.core.schema import Alias, Argument, Type
from opshell.tools.check.aspects import Tested, Verdict
from opshell.tools.check.outcomes import Outcome, Seen
from opshell.tools.check.samples import name_in
from opshell.tools.check.subject import Fault, Subject, Target
from opshell.tools.check.trial import Trial


def mutations(trial: Trial, target: Target) -> Iterator[Verdict]:
    subject, outcome = trial.subject, trial.on(target)
    if outcome.error is None:
        yield Tested()
    written = [outcome.arguments[label] for label in outcome.written]
    for label, part in outcome.changes.items():
        if any(map(outcome.arguments[label].shares_memory, written)) or label in _as_in_aten(trial).changes:
            continue
        argument = subject.arguments[name_in(label)]
        what = f"writes into {label}" if part == "values" else f"changes the {part} of {label}"
        hint = f"work on a copy of {label}"
        if not subject.is_aten:
            hint += f", or declare the write: {_annotated(subject, argument, is_write=True)}"
        message = f"{subject.kernel_name(target)} {what}{trial.cause.text}, and its schema does not say so"
        yield Fault("undeclared-mutation", argument.name, message, hint, target.key)


def aliases(trial: Trial, target: Target) -> Iterator[Fault]:
    subject = trial.subject
    if trial.on(target).was_stopped_for_alias:
        message = (
            f"a result of {subject.kernel_name(target)} shares memory with an argument or another result"
            f"{trial.cause.text}, which custom_op does not allow"
        )
        yield Fault("undeclared-alias", "", message, "return a copy: .clone()", target.key)
    for result, other in _undeclared_aliases(subject, trial.on(target)):
        if (result, other) in _undeclared_aliases(subject, _as_in_aten(trial)):
            continue
        name = "the result" if result == "result" else result
        hint = "return a copy: .copy() of an array, .clone() of a tensor"
        if other in trial.on(target).arguments and not subject.is_aten:
            argument = subject.arguments[name_in(other)]
            declared = argument if argument.alias_info else _annotated(subject, argument, is_write=False)
            hint += f"; or declare the alias: {declared} -> Tensor{declared.alias_info}"
        message = (
            f"{name} of {subject.kernel_name(target)} shares memory with {other}{trial.cause.text}, "
            "and the schema does not say so"
        )
        yield Fault("undeclared-alias", name_in(other), message, hint, target.key)


def _as_in_aten(trial: Trial) -> Outcome:
    """Some of ATen's own kernels break their schemas, as batch norm and dropout do, and a backend's may follow them."""
    reference = trial.subject.reference
    return trial.on(reference) if trial.subject.is_aten and reference else Outcome(None)


def _undeclared_aliases(subject: Subject, outcome: Outcome) -> Iterator[tuple[str, str]]:
    results = {label: seen for label, seen in outcome.results.items() if isinstance(seen, Seen)}
    of_arguments = set()
    for label, result in results.items():
        sharing = [other for other, argument in outcome.arguments.items() if result.shares_memory(argument)]
        of_arguments.update([label] if sharing else [])
        if not any(_may_alias(_returned(subject, label), subject.arguments[name_in(other)]) for other in sharing):
            yield from ((label, other) for other in sharing)
    for first, second in itertools.combinations([label for label in results if label not in of_arguments], 2):
        is_declared = _may_alias(_returned(subject, first), _returned(subject, second))
        if results[first].shares_memory(results[second]) and not is_declared:
            yield second, first


def _returned(subject: Subject, label: str) -> Argument:
    return subject.schema.returns[subject.position_of_result(label) or 0]


def _may_alias(result: Argument, other: Argument) -> bool:
    mine, theirs = result.alias_info, other.alias_info
    if mine is None or theirs is None:
        return theirs is not None and "*" in theirs.after_set and result.type.kind == "List"
    sets = (mine.before_set | mine.after_set, theirs.before_set | theirs.after_set)
    return bool(sets[0] & sets[1]) or "*" in sets[0] or not (sets[0] or sets[1])


def _annotated(subject: Subject, argument: Argument, *, is_write: bool) -> Argument:
    """The argument with an alias set: its own, or a letter that the schema does not use yet."""
    taken = {name for each in subject.schema.arguments if each.alias_info for name in each.alias_info.before_set}
    free = frozenset(next((letter for letter in string.ascii_lowercase if letter not in taken), "z"))
    names = argument.alias_info.before_set if argument.alias_info else free

    def annotate(type_: Type) -> Type:
        if type_.kind == "Tensor":
            return type_._replace(alias=Alias(names, names, is_write))
        return type_._replace(elements=tuple(map(annotate, type_.elements)))

    return argument._replace(type=annotate(argument.type))
