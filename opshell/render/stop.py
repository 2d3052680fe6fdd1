"""The call at which a program has stopped."""

from __future__ import annotations

from collections.abc import Iterator

from opshell.core.records import Location
from opshell.render import drawing
from opshell.render.lines import Line, wrap
from opshell.render.sources import short_place, source_line
from opshell.tools.results import Stop

_HEADINGS = {"break": "break at ", "step": "step to ", "finish": "back from ", "nan": "a NaN from "}


@drawing(Stop)
def draw_stop(stop: Stop, width: int | None) -> Iterator[Line]:
    site = stop.site
    call: Line = [(site.op, "op"), (f"({', '.join(stop.arguments)})", "argument")]
    result: Line = [] if stop.result is None else [(" → ", "dim"), (stop.result, "argument")]
    yield from wrap([(_HEADINGS[stop.reason], "error" if stop.reason == "nan" else "mark"), *call, *result], width, 4)
    yield from wrap([("  key ", "dim"), (site.key, "key"), (", kernel ", "dim"), *source_line(site.source)], width, 4)
    if where := _location(stop.location):
        yield from wrap([("  ", ""), *where], width, 4)
    if stop.infinity is not None:
        origin: Line = [("  it got an infinity from ", "dim"), (stop.infinity.op, "op"), (" ", "")]
        yield from wrap(origin + _location(stop.infinity.location), width, 4)
    if stop.remark:
        yield from wrap([("  ", ""), (stop.remark, "warning")], width, 4)


def _location(location: Location) -> Line:
    line: Line = [("in the backward pass ", "mark")] if location.phase == "backward" else []
    if location.module:
        line += [("of " if line else "in ", "dim"), (location.module, "user"), (" ", "")]
    if place := location.place:
        line += [(f"at {short_place(place.file, place.line)}  ", "dim"), (place.text.strip(), "code")]
    return line
