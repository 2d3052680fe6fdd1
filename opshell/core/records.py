"""What engines report and commands return. Op names are full, and keys are spelled as PyTorch prints them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from opshell.core.errors import Place

Origin = Literal[
    "user",  # typed, scripted, or registered through Library
    "plugin",
    "builtin",  # opshell's own
    "pytorch",  # PyTorch's own
    "extension",  # an installed package's, or any other on PyTorch that opshell did not see being registered
    "derived",  # made from another kernel of the op's functional/in-place/out group
    "stand-in",  # listed in a loaded backend yaml, and run through the CPU
]


class Source(NamedTuple):
    """Where a kernel or a definition came from."""

    origin: Origin
    file: str = ""
    line: int = 0
    label: str = ""  # a few words for it: a function's name, "cpu fallback"

    @property
    def is_authored(self) -> bool:
        """Whether the user or a plugin wrote it."""
        return self.origin in ("user", "plugin")

    @property
    def is_stock(self) -> bool:
        """Whether it came with the engine, and so is not the session's."""
        return self.origin == "builtin" or self.is_installed

    @property
    def is_installed(self) -> bool:
        """Whether it came with PyTorch or an extension, and so can be shadowed but not removed."""
        return self.origin in ("pytorch", "extension")


class Registration(NamedTuple):
    """One kernel, under the key it was registered to."""

    op: str  # empty for a fallback
    key: str  # a runtime key or an alias key
    source: Source
    fallthrough: bool = False


class TableEntry(NamedTuple):
    """The kernel that serves one runtime key of an op."""

    key: str
    served_from: str | None  # the key registered to, "fallback", "ambiguous", or None when nothing serves it
    fallthrough: bool = False
    source: Source | None = None
    shadowed: tuple[Registration, ...] = ()  # the kernels that would take over, the next one first


class Table(NamedTuple):
    op: str
    schema: str
    entries: Mapping[str, TableEntry]  # every runtime key, highest priority first


class OpDescription(NamedTuple):
    op: str
    schema: str
    source: Source
    tags: tuple[str, ...]
    registrations: tuple[Registration, ...]  # the newest first within a key


class ArgumentKeys(NamedTuple):
    name: str  # `x`, or `tensors[1]` for a member of a list
    keys: tuple[str, ...]
    summary: str  # f32[2,3]@xla


class Call(NamedTuple):
    """The parts from which one call's key set is computed. Keys are listed highest priority first."""

    op: str
    arguments: tuple[ArgumentKeys, ...]
    included: tuple[str, ...]
    excluded: tuple[str, ...]
    selected_backend: str | None = None  # the key that BackendSelect takes from a `device` argument


class Step(NamedTuple):
    """One key of a call's key set, and what became of it."""

    key: str
    outcome: Literal["excluded", "fallthrough", "wins", "below", "missing", "unreached"]
    origins: tuple[str, ...]  # the arguments that brought the key, and "thread" if the thread includes it
    entry: TableEntry
    rule: str = ""  # why that entry serves the key, as a phrase


class Explanation(NamedTuple):
    """Why a call took its kernel. When the op finds no kernel, `key` is where it found none."""

    call: Call
    steps: tuple[Step, ...]  # highest priority first
    key: str
    served_from: str | None
    fix: str = ""  # when no kernel is found, the `impl` line that would give it one


class Site(NamedTuple):
    """What all hops through one kernel with one key set have in common."""

    op: str
    key: str
    keys: tuple[str, ...]  # highest priority first
    served_from: str | None
    source: Source | None
    inferred: bool = False  # deduced by the tracer, not seen


class Location(NamedTuple):
    """Where in a program a call was made. A backward call has the module and the line of its forward call."""

    module: str | None = None  # the path that `named_modules()` of the outermost running module gives
    phase: Literal["forward", "backward"] = "forward"
    place: Place | None = None


class Stats(NamedTuple):
    """The values of one result. The first three leave out NaN and infinity, and are None if nothing is left."""

    min: float | None
    max: float | None
    mean: float | None
    nan: int
    inf: int
    hash: str


class Hop(NamedTuple):
    """One kernel's run. Times leave out the tracer's own cost."""

    site: Site
    arguments: tuple[str, ...]  # "f32[2,3]@xla", "alpha=2.0"
    start_ns: int
    total_ns: int
    self_ns: int
    children: Sequence[Hop]
    error: str = ""  # "TypeError: …" on every hop that an exception passed through
    raised: bool = False  # the exception began here
    caller: Place | None = None  # the Python line behind an outermost hop
    thread: str = ""  # empty for the thread that started the trace
    results: tuple[str, ...] = ()  # written as the arguments are
    module: str | None = None  # see Location
    phase: Literal["forward", "backward"] = "forward"
    stats: tuple[Stats | None, ...] = ()  # with `--values`, one for each result; None where it has no values to read


class Total(NamedTuple):
    op: str
    key: str
    served_from: str | None
    calls: int
    total_ns: int
    self_ns: int
    module: str | None = None  # set only where totals are kept apart by module


class Culprit(NamedTuple):
    """The call that made a NaN or an infinity."""

    op: str
    location: Location
    arguments: tuple[str, ...]


class FirstNaN(NamedTuple):
    call: Culprit
    infinity: Culprit | None = None  # the call that made the first infinity which led to it


class Trace(NamedTuple):
    hops: Sequence[Hop]  # the outermost ones; none when only totals were kept
    totals: Sequence[Total]  # by op and key, the largest self time first; they count hops past the cap too
    count: int  # type: ignore[assignment]  # it hides tuple.count
    notes: tuple[str, ...] = ()  # one line each: the cap was reached, something could not be traced
    hook: Literal["native", "python"] = "python"
    first_nan: FirstNaN | None = None
    sought_nan: bool = False  # whether `first_nan` was looked for


class Problem(NamedTuple):
    """A finding of `lint` or `check`."""

    code: str
    severity: Literal["error", "warning"]
    message: str
    hint: str = ""
    op: str | None = None
    place: Place | None = None
    call: str = ""  # the smallest call that shows it
