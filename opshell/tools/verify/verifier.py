"""The handler that repeats each kernel call of a run with its reference, and what it has found so far."""

from __future__ import annotations

import io
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

from opshell.core.errors import OpshellError, Place
from opshell.core.files import short_path
from opshell.core.op_names import op_name
from opshell.core.records import Location, Site
from opshell.core.tensor_spec import StoredCall
from opshell.core.wording import count
from opshell.engines.intercept import InterceptedCall
from opshell.engines.protocol import Engine
from opshell.engines.signals import CRASHES
from opshell.tools.check.outcomes import error_text
from opshell.tools.check.running import keeping_random_state
from opshell.tools.live_arguments import summaries
from opshell.tools.record.describing import argument_summaries
from opshell.tools.record.file import write_samples
from opshell.tools.record.samples import Samples
from opshell.tools.verify.buffers import Buffers
from opshell.tools.verify.comparing import Difference, Incomparable, Repetition
from opshell.tools.verify.pairing import IS_RANDOM, IS_THE_REFERENCE, Pair, pair_for, why_untested
from opshell.tools.verify.references import ReferenceFinder, Skip
from opshell.tools.verify.report import NOTHING_COMPARED, Divergence, VerifyReport
from opshell.tools.verify.side_effects import LastResults

_TRANSFER = "aten::_copy_from"
_MOST_LEAVES = 10_000
_HINTS = {
    "undeclared-mutation": "work on a copy of the argument",
    "undeclared-alias": "return a copy: .copy() of an array, .clone() of a tensor",
    "out-of-bounds": "mind the argument's strides and storage offset",
    "reused-result": "allocate each result anew",
}


@dataclass
class _Failure:
    """One call that differed."""

    difference: Difference
    location: Location
    call: StoredCall | None  # None if an argument cannot be stored

    @property
    def arguments(self) -> str:
        return ", ".join(argument_summaries(self.call)) if self.call else ""

    @property
    def text(self) -> str:
        _, text, elements, size, _ = self.difference
        return f"{text} ({elements:,} of {count(size, 'element')})" if size > 1 else text


@dataclass
class _Fault:
    pair: Pair
    first: _Failure
    worst: _Failure
    calls: int = 0
    elements: int = 0


@dataclass(eq=False, slots=True)
class _Running:
    """A call of a kernel under test that has not returned yet."""

    call: InterceptedCall
    repetition: Repetition | None = None
    is_in_kernel: bool = True  # and not in its reference


class _Thread(threading.local):
    calls = 0  # of kernels under test
    failures = 0  # a kernel during which this grows has called a faulty one
    culprit = ""


class Verifier:
    """`settle` has, by backend key, a function that makes a device which defers its work catch up."""

    def __init__(self, engine: Engine, settle: Mapping[str, Callable[[], None]] | None = None) -> None:
        self._engine, self._settle = engine, settle or {}
        self._access = engine.tensor_access()
        self._references = self._access.references()
        self._buffers = Buffers(self._references)
        self._finder = ReferenceFinder(engine)
        self._pairs: dict[Site, Pair | None] = {}
        self._compared: Counter[str] = Counter()
        self._total = 0
        self._skipped: dict[str, str] = {}
        self._faults: dict[str, _Fault] = {}  # the earliest first
        self._crashed: Repetition | None = None
        self._notes: dict[str, None] = {}
        self._thread = _Thread()
        self._running: list[_Running] = []  # of all threads, the newest last
        # The kinds of call whose kernels called no other kernel under test. Until a fault shows, they run unwatched.
        self._leaves: set[int] = set()
        self._own_threads = threading.main_thread(), threading.current_thread()
        self._last_results = LastResults(self._references)
        self.progress: Callable[[int], None] | None = None

    @contextmanager
    def watching(self) -> Iterator[Verifier]:
        calls = self._engine.intercept(self._handle, every_hop=True, sites=self._is_tested, note=self._notes.setdefault)
        with closing(self._finder), calls:
            yield self

    def _is_tested(self, site: Site) -> bool:
        """The engine asks when a call first gets there."""
        if (skip := why_untested(self._engine, site)) is not None:
            self._skip(site.op, skip.why)
        return skip is None

    def _pair(self, site: Site) -> Pair | None:
        found = pair_for(self._engine, self._finder, site)
        if isinstance(found, Skip):
            self._skip(site.op, found.why)
        pair = self._pairs[site] = found if isinstance(found, Pair) else None
        return pair

    def _skip(self, op: str, why: str) -> None:
        if why and self._skipped.get(op, IS_THE_REFERENCE) == IS_THE_REFERENCE:
            self._skipped[op] = why

    def _handle(self, call: InterceptedCall) -> Any:
        running = _Running(call)
        try:
            self._running.append(running)
            return self._verify(call, running)
        finally:
            self._running.remove(running)

    def _verify(self, call: InterceptedCall, running: _Running) -> Any:
        site = call.site
        pair = self._pairs[site] if site in self._pairs else self._pair(site)
        if pair is None:
            return call.run()
        arguments = call.arguments
        if pair.random_switch and arguments.get(pair.random_switch, 0) not in (0, False):
            self._skip(pair.op, IS_RANDOM)
            return call.run()
        if call.depth and pair.op == _TRANSFER and _is_plain_transfer(arguments["self"], arguments["dst"]):
            return call.run()
        settle = self._settle.get(pair.key)
        try:
            if settle:
                settle()
            repetition = Repetition(pair, self._buffers, self._access, arguments, blank=pair.is_view)
        except Exception as error:  # the program must go on as it would have
            why = error.message if isinstance(error, OpshellError) else ""
            self._skip(pair.op, why or f"its arguments could not be read: {error_text(error)}")
            repetition = None
        if repetition is None:
            return call.run()
        running.repetition = repetition
        thread, kind = self._thread, hash((pair.op, pair.key, repetition.copies.signature()))
        thread.calls += 1
        failures, calls = thread.failures, thread.calls
        try:
            result = call.run(unwatched=kind in self._leaves)
        except Exception as error:
            if thread.failures == failures and not isinstance(error, NotImplementedError):
                self._blame_for_error(call, pair, repetition, error)
            raise
        if thread.calls == calls and not self._faults and len(self._leaves) < _MOST_LEAVES:
            self._leaves.add(kind)
        if thread.failures != failures:
            if thread.culprit != pair.op:
                self._skip(pair.op, f"its kernel calls {thread.culprit}, which is faulty")
            return result
        if settle:
            settle()
        running.is_in_kernel = False
        self._compare(call, pair, repetition, result)
        return result

    def _compare(self, call: InterceptedCall, pair: Pair, repetition: Repetition, result: Any) -> None:
        try:
            if pair.is_view and repetition.has_same_view(result):
                difference = None
            else:
                if pair.is_view:
                    repetition = Repetition(pair, self._buffers, self._access, call.arguments)
                with nullcontext() if pair.is_aten else self._without_side_effects():
                    difference = repetition.difference(result, self._uncovering)
            difference = difference or repetition.misplaced(result)
            difference = difference or repetition.side_effect(result, self._last_results, self._is_alone)
        except Incomparable as why:
            self._skip(pair.op, str(why))
        except Exception as error:
            self._skip(pair.op, f"it could not be compared: {error_text(error)}")
        else:
            self._count(call, pair, repetition, difference)
            if pair.is_aten and difference is None:  # a reference that the user wrote may keep its arguments
                repetition.copies.release()

    def _is_alone(self) -> bool:
        """Whether the program has no other thread at work. Those of autograd and of progress bars are daemons."""
        return all(thread.daemon or thread in self._own_threads for thread in threading.enumerate())

    def _blame_for_error(self, call: InterceptedCall, pair: Pair, repetition: Repetition, error: Exception) -> None:
        with self._without_side_effects():
            is_accepted = repetition.is_accepted()
        if is_accepted:
            self._count(call, pair, repetition, Difference("wrong-result", f"it raises {error_text(error)}"))

    def _count(self, call: InterceptedCall, pair: Pair, repetition: Repetition, difference: Difference | None) -> None:
        self._compared[pair.op] += 1
        self._total += 1
        if self.progress:
            self.progress(self._total)
        if difference is None:
            return
        self._leaves.clear()
        self._thread.failures += 1
        self._thread.culprit = pair.op
        fault = self._faults.get(pair.op)
        if fault is None or difference.error > fault.worst.difference.error:
            failure = _Failure(difference, call.location(), _stored(repetition))
            fault = self._faults.setdefault(pair.op, _Fault(pair, failure, failure))
            fault.worst = failure
        fault.calls += 1
        fault.elements += difference.elements

    @contextmanager
    def _without_side_effects(self) -> Iterator[None]:
        """A reference that the user wrote may draw random numbers, or print."""
        with keeping_random_state(self._access), redirect_stdout(io.StringIO()):
            yield

    @contextmanager
    def _uncovering(self) -> Iterator[bool]:
        """Take the replaced CPU kernels of ATen away for a while. Gives whether there are any."""
        attached = (kernel.op for kernel in self._engine.own_kernels() if kernel.key == "CPU")
        seen = (pair.op for pair in list(self._pairs.values()) if pair and pair.key == "CPU")
        with ExitStack() as stack:
            replaced = {op for op in (*attached, *seen) if op_name(op).namespace == "aten"}
            for op in replaced:
                stack.enter_context(self._access.without_own_kernels(op, "CPU"))
            yield bool(replaced)

    def save(self, path: str, subject: str = "") -> str:
        """Keep each faulty op's first and worst call, and the one that crashed. Returns a line that says so."""
        failures = {id(each): each for fault in self._faults.values() for each in (fault.first, fault.worst)}
        calls = [failure.call for failure in failures.values() if failure.call]
        calls += [call for call in [self._crashed and _stored(self._crashed)] if call]
        if not calls and os.path.exists(path):  # those calls are what `check --samples` needs to confirm the fix
            return f"no call differed, so {short_path(path)} is left as it was"
        write_samples(path, Samples.of(calls, subject))
        if not calls:
            return f"no call differed, so {short_path(path)} holds none"
        return f"kept {count(len(calls), 'call')}, which `check --samples {short_path(path)}` shrinks and tries again"

    def report(self, subject: str = "", *, ending: str = "", save_to: str = "") -> VerifyReport:
        """`ending` says how the run failed, if it did. The failing calls, if any, are written to `save_to`."""
        notes = [*self._notes, *([f"{ending}, so later calls were not compared"] if ending else [])]
        is_partial = bool(notes)
        try:
            notes += [self.save(save_to, subject)] if save_to else []
        except OpshellError as error:  # the findings are worth more than the file
            notes.append(error.message)
        compared = dict(self._compared.most_common())
        # Beside real comparisons, the built-in kernels that ran are of no interest.
        skipped = {op: why for op, why in self._skipped.items() if not compared or why != IS_THE_REFERENCE}
        problems = tuple(_divergence(fault, compared[op]) for op, fault in self._faults.items())
        if not compared:
            problems = (nothing_compared(),)
        return VerifyReport(subject, sum(compared.values()), compared, skipped, problems, tuple(notes), is_partial)

    def report_of_killed(self, subject: str, signal: str) -> VerifyReport:
        """The report so far, while a signal kills the process. A crash is blamed on the kernel that was running."""
        ending, running = f"the program was killed by {signal}", self._running[-1] if self._running else None
        if running is None:
            return self.report(subject, ending=f"{ending} outside the kernels under test")
        call, (op, key, _, _, source, _) = running.call, running.call.site
        if signal not in CRASHES or not running.is_in_kernel:
            during = "ran" if running.is_in_kernel else "was compared with its reference"
            return self.report(subject, ending=f"{ending} while {op} {during}")
        self._crashed, pair = running.repetition, self._pairs.get(call.site)
        crash = Divergence(
            op,
            key,
            "crash",
            "error",
            f"{pair.kernel_name if pair else f'the {key} kernel of {op}'} crashes with {signal}",
            location=call.location(),
            kernel=Place(source.file, source.line) if source and source.file else None,
            calls=1,
            arguments=", ".join(summaries(self._engine, op, call.arguments)),
        )
        report = self.report(subject, ending=ending)
        return report._replace(problems=(*(problem for problem in report.problems if problem.op), crash))


def nothing_compared() -> Divergence:
    hint = "it needs a device's kernel, a replaced CPU kernel, or a custom op with two kernels; `check` tests any op"
    message = "nothing was compared, since no kernel that has a reference ran"
    return Divergence("", "", NOTHING_COMPARED, "error", message, hint)


def _is_plain_transfer(source: Any, target: Any) -> bool:
    """A fallback makes several for each call. It is how `verify` reads the device too, so a comparison tells little."""
    is_alike = source.dtype == target.dtype and source.shape == target.shape
    return bool(is_alike and source.device != target.device and source.is_contiguous() and target.is_contiguous())


def _stored(repetition: Repetition) -> StoredCall | None:
    try:
        return repetition.stored
    except Exception:
        return None


def _divergence(fault: _Fault, compared: int) -> Divergence:
    pair, first, worst = fault.pair, fault.first, fault.worst
    share = f"{fault.calls:,} of {count(compared, 'call')}"
    message = f"{pair.kernel_name} differs from {pair.reference_name} in {share}: {first.text}"
    where = f", in {worst.location.module}" if worst.location.module else ""
    return Divergence(
        pair.op,
        pair.key,
        first.difference.code,
        "error",
        message,
        _HINTS.get(first.difference.code, ""),
        first.location,
        pair.place,
        fault.calls,
        compared,
        first.arguments,
        fault.elements,
        "" if worst is first else f"{worst.text}{where}",
    )
