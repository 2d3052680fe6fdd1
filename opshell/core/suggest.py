"""Did-you-mean, for commands, keys and op names."""

from __future__ import annotations

from collections.abc import Iterable

from opshell.core.wording import bare_name


def nearest(word: str, choices: Iterable[str], limit: int = 3) -> list[str]:
    """The choices closest to a word, best first, whatever their letter case."""
    import difflib

    by_lowercase = {choice.lower(): choice for choice in choices}
    return [by_lowercase[match] for match in difflib.get_close_matches(word.lower(), by_lowercase, limit)]


def nearest_ops(name: str, names: Iterable[str], limit: int = 3) -> list[str]:
    """The op names closest to `name.overload`. Base names are matched first, so a wrong overload finds its siblings."""
    import difflib

    overloads: dict[str, list[str]] = {}
    for candidate in names:
        overloads.setdefault(bare_name(candidate), []).append(candidate)
    bases = [bare_name(name)] if bare_name(name) in overloads else nearest(bare_name(name), overloads, limit)

    def distance(candidate: str) -> float:
        return -difflib.SequenceMatcher(None, name.rpartition("::")[2], candidate.rpartition("::")[2]).ratio()

    each = limit if len(bases) == 1 else 1
    return [candidate for base in bases for candidate in sorted(overloads[base], key=distance)[:each]]


def did_you_mean(matches: Iterable[str]) -> str:
    """A hint that offers the matches, or no text when there are none."""
    names = list(matches)
    if len(names) < 2:
        return f"did you mean {names[0]}?" if names else ""
    return f"did you mean {', '.join(names[:-1])} or {names[-1]}?"
