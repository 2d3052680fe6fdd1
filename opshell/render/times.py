"""How times are written, and how `opshell test` takes them out of text again.

Times and bars have a fixed width, so that nothing else in a line depends on them.
"""

from __future__ import annotations

import re

from opshell.render.lines import Span

TIME_WIDTH = 7
BAR_CELLS = 10  # wherever there is room, and always off a terminal
SUMMARY_HEADING = "calls"

_EIGHTHS = " ▏▎▍▌▋▊▉"
_UNITS = (("µs", 1e3), ("ms", 1e6), ("s", 1e9))
_TIME = r" *[-+]?(?<![\w.])\d+(?:\.\d+)? (?:ns|µs|us|ms|s)\b"
_BAR_OR_SHARE = rf"<time>(?: *\d+(?:\.\d+)?[%×])?(?: *[▏▎▍▌▋▊▉█#][▏▎▍▌▋▊▉█# ]{{0,{BAR_CELLS - 1}}})?"


def duration(ns: float) -> str:
    """Three significant digits."""
    if abs(ns) < 999.5:
        return f"{ns:.0f} ns"
    unit, scale = next((pair for pair in _UNITS if abs(ns) < 999.5 * pair[1]), _UNITS[-1])
    size = abs(ns) / scale
    return f"{ns / scale:.{2 if size < 9.995 else 1 if size < 99.95 else 0}f} {unit}"


def time_cell(ns: float, role: str = "time") -> Span:
    return duration(ns).rjust(TIME_WIDTH), role


def time_bar(ns: float, longest_ns: float, cells: int, role: str = "bar") -> Span:
    eighths = max(round(min(ns / longest_ns, 1) * cells * 8), 1) if longest_ns > 0 else 1
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip().ljust(cells), role


def mask_times(text: str) -> str:
    """Text without what differs from run to run: times, their bars and shares, and the order that they give rows."""
    text = re.sub(r'(_ns": ?)-?[\d.]+', r"\g<1>0", text)
    text = re.sub(r'("batches": )\d+(, "calls": )\d+', r"\g<1>0\g<2>0", text)
    text = re.sub(r"\([\d,]+ batches of [\d,]+ calls?\)", "(<batches>)", text)
    text = re.sub(_BAR_OR_SHARE, "<time>", re.sub(_TIME, " <time>", text))
    text = re.sub(r"(?m)(^ +calls +time +op\n)((?: +[\d,]+ <time>.*\n)+)", _sorted_rows, text)
    text = re.sub(r'(?m)^\{"backend": .*"to_write": .*\}$', _unranked_coverage, text)
    return re.sub(rf"(?m)(^ +self +total .* {SUMMARY_HEADING} .*\n)((?: <time>.*\n)+)", _sorted_rows, text)


def _unranked_coverage(document: re.Match[str]) -> str:
    import json

    try:
        fields = json.loads(document[0])
    except ValueError:
        return document[0]
    lists = {name: sorted(value, key=str) for name, value in fields.items() if isinstance(value, list)}
    return json.dumps(fields | lists, sort_keys=True)


def _sorted_rows(summary: re.Match[str]) -> str:
    return summary[1] + "".join(sorted(summary[2].splitlines(keepends=True)))
