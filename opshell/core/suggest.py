"""Did-you-mean, for commands, keys and op names."""

from __future__ import annotations

from collections.abc import Iterable

from opshell.core.op_names import op_name
from opshell.core.wording import bare_name, listed


def nearest(word: str, choices: Iterable[str], limit: int = 3) -> list[str]:
    """The choices closest to a word, best first, whatever their letter case."""
    import difflib

    by_lowercase = {choice.lower(): choice for choice in choices}
    word = word.lower()
    matches = difflib.get_close_matches(word, by_lowercase, limit)
    return [by_lowercase[match] for match in matches if _is_close(word, match)]


def _is_close(word: str, match: str) -> bool:
    """Whether the word is a typo or a part of the name. difflib's default cutoff lets `history` suggest `str`."""
    import difflib

    has_one_wrong_letter = len(word) == len(match) > 2 and sum(map(str.__ne__, word, match)) == 1
    is_part = len(word) > 2 and word in match
    is_scrambled = sorted(word) == sorted(match)
    return has_one_wrong_letter or is_part or is_scrambled or difflib.SequenceMatcher(None, word, match).ratio() >= 0.75


def nearest_ops(name: str, names: Iterable[str], limit: int = 3) -> list[str]:
    """The op names closest to `name.overload`. Base names are matched first, so a wrong overload finds its siblings."""
    import difflib

    overloads: dict[str, list[str]] = {}
    for candidate in names:
        overloads.setdefault(bare_name(candidate), []).append(candidate)
    bases = [bare_name(name)] if bare_name(name) in overloads else nearest(bare_name(name), overloads, limit)

    def distance(candidate: str) -> float:
        return -difflib.SequenceMatcher(None, op_name(name).unqualified, op_name(candidate).unqualified).ratio()

    each = limit if len(bases) == 1 else 1
    return [candidate for base in bases for candidate in sorted(overloads[base], key=distance)[:each]]


def did_you_mean(matches: Iterable[str]) -> str:
    """A hint that offers the matches, or no text when there are none."""
    names = listed(matches, "or")
    return names and f"did you mean {names}?"
