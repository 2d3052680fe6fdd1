"""What all panes are made of: views that style only the lines on the screen, however many there are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from opshell.render.lines import Line, clip, harmless, pad, text_of, width_of
from opshell.tui.themes import role_styles, styled

_WIDTH_BEFORE_LAYOUT = 76


class FollowingWidth(ScrollView):
    """Makes up for the Resize that Textual does not always send to a widget that comes back into sight."""

    _width_drawn_at = 0

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.size.width != self._width_drawn_at:
            self._width_drawn_at = self.size.width
            self.post_message(events.Resize(self.outer_size, self.virtual_size, self.container_size))
        return super().render_lines(crop)


class Lines(FollowingWidth):
    """`line_count` lines, each asked for when it comes into sight."""

    line_count = 0

    def line_at(self, index: int) -> Line:
        raise NotImplementedError

    def line_style(self, index: int) -> Style:
        return self.rich_style

    @property
    def room(self) -> int:
        return self.scrollable_content_region.width or _WIDTH_BEFORE_LAYOUT

    @property
    def text(self) -> str:
        return "\n".join(text_of(harmless(self.line_at(index))) for index in range(self.line_count))

    def set_line_count(self, line_count: int) -> None:
        self.line_count = line_count
        self.virtual_size = Size(0, line_count)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        if index >= self.line_count:
            return Strip.blank(self.size.width, self.rich_style)
        line, style = harmless(clip(self.line_at(index), self.room)), self.line_style(index)
        styles = role_styles(self.app)
        if self.text_selection and (span := self.text_selection.get_span(index)):
            text = styled(line, self.app)
            text.stylize(styles["cursor"], span[0], None if span[1] < 0 else span[1])
            strip = Strip(text.render(self.app.console)).apply_style(style)
        else:  # Rich's `Text` would take most of the time of a key in a filter
            strip = Strip([Segment(text, style + styles.get(role)) for text, role in line if text])
        strip = strip.crop_extend(0, self.size.width, style)
        return strip.apply_offsets(0, index) if self.ALLOW_SELECT else strip

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract(self.text), "\n"


class Page(Lines, can_focus=True):
    """A drawing, made again whenever the width changes."""

    def __init__(self, *, id: str | None = None, can_focus: bool = True) -> None:
        super().__init__(id=id, can_focus=can_focus)
        self._draw: Callable[[int], Iterable[Line]] = lambda width: ()
        self._lines: list[Line] = []
        self._drawn_width = 0

    def show(self, draw: Callable[[int], Iterable[Line]]) -> None:
        self._draw = draw
        self._redraw()
        self.scroll_home(animate=False, immediate=True)

    def show_lines(self, *lines: Line) -> None:
        self.show(lambda width: lines)

    def line_at(self, index: int) -> Line:
        return self._lines[index]

    def on_resize(self) -> None:
        if self.room != self._drawn_width:
            self._redraw()

    def _redraw(self) -> None:
        self._drawn_width = self.room
        self._lines = list(self._draw(self.room))
        self.set_line_count(len(self._lines))


class Picker(Lines, can_focus=True):
    """Lines with a cursor. Only the user's own moves are announced."""

    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "page(-1000000)", show=False),
        Binding("end", "page(1000000)", show=False),
        Binding("enter", "choose", show=False),
    ]

    class Moved(Message):
        pass

    class Chosen(Message):
        """Enter, or a double click."""

    def __init__(self, line_at: Callable[[int], Line], *, id: str | None = None, can_focus: bool = True) -> None:
        super().__init__(id=id, can_focus=can_focus)
        self._line_at = line_at
        self.cursor = 0

    def line_at(self, index: int) -> Line:
        return self._line_at(index)

    def line_style(self, index: int) -> Style:
        if index != self.cursor:
            return self.rich_style
        awake = self.has_focus or not self.can_focus
        return self.rich_style + role_styles(self.app)["cursor" if awake else "resting cursor"]

    def fill(self, line_count: int, cursor: int = 0) -> None:
        self.set_line_count(line_count)
        self.place_cursor(cursor)
        self.call_after_refresh(self._reveal_cursor)

    def place_cursor(self, index: int) -> None:
        self.cursor = max(min(index, self.line_count - 1), 0)
        self._reveal_cursor()
        self.refresh()

    def _reveal_cursor(self) -> None:
        if self.size.height:
            margin = min(self.size.height // 4, 3)
            self.scroll_to_region(
                Region(0, self.cursor - margin, 1, 2 * margin + 1), animate=False, immediate=True, force=True
            )

    def action_move(self, lines: int) -> None:
        if self.line_count:
            self.place_cursor(self.cursor + lines)
            self.post_message(self.Moved())

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 1, 1))

    def action_choose(self) -> None:
        if self.line_count:
            self.post_message(self.Chosen())

    def on_click(self, event: events.Click) -> None:
        index = self.scroll_offset.y + event.y - self.gutter.top
        if event.widget is self and 0 <= index < self.line_count:
            self.action_move(index - self.cursor)
            if event.chain > 1:
                self.action_choose()

    def on_resize(self) -> None:
        self._reveal_cursor()

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()


class Chips(Lines, can_focus=False):
    """One line of choices to click on, and a remark at its right end."""

    ALLOW_SELECT = False

    @dataclass
    class Clicked(Message):
        name: str

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._chips: dict[str, Line] = {}
        self._remark: Line = []

    def show(self, labels: Mapping[str, Line], chosen: str, remark: Line | None = None) -> None:
        self._chips = {
            name: [(f" {text_of(label)} ", "chip")] if name == chosen else [(" ", ""), *label, (" ", "")]
            for name, label in labels.items()
        }
        self._remark = remark or []
        self.set_line_count(1)

    def line_at(self, index: int) -> Line:
        line = [span for chip in self._chips.values() for span in chip]
        room = self.room - width_of(line)
        return line + pad(clip(self._remark, room - 1), room, right=True) if room > 2 else line

    def on_click(self, event: events.Click) -> None:
        end = self.gutter.left
        for name, chip in self._chips.items():
            end += width_of(chip)
            if event.x < end:
                self.post_message(self.Clicked(name))
                return
