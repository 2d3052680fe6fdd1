"""Running the checks of many ops in child processes, one on each core.

A fork is cheap, and has every registration. Where a fork cannot use the op's device or run a backward pass, a new
Python imports the op's modules instead. Where that would not give the same kernels, the work that a fork cannot do
runs in this process, without the calls that might crash it.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait

from opshell.engines.protocol import CPU, Engine
from opshell.tools.check.checker import check_op, registrations_of
from opshell.tools.check.isolation import CAN_FORK, Child, Crash, Recipe, Watch, call_in_child, quietly
from opshell.tools.check.job import Job, State
from opshell.tools.check.running import keeping_random_state
from opshell.tools.check.subject import Fault, Subject, Target

_MOST_DEATHS = 8  # in one step
_MOST_IN_SEARCH = 200
_COPIES = 24  # of its samples that a child may hold


class _Task:
    def __init__(self, engine: Engine, job: Job) -> None:
        self.engine, self.job, self.state = engine, job, State()
        self.start: Engine | Recipe | None = engine  # None for this process
        self.room = _COPIES * 8 * max((each.span for call in job.request.samples for each in call.tensors), default=0)
        self._deaths = (0, 0)  # the step, and how many
        if not CAN_FORK:
            self.start = None

    def child(self, *, only_search: bool) -> Child:
        assert self.start is not None
        job = self.job._replace(only_search=only_search and self.start is self.engine)
        return Child(self.start, check_op, job, self.state, room=self.room)

    def handle(self, child: Child) -> bool:
        """Take one message. Whether the child has ended."""
        kind, content = child.receive()
        if kind == "afresh" and self.start is not None:
            child.send(call_in_child(self.start, content[0], *content[1], room=self.room))
        elif kind == "died":
            self._note_death(*content)
        else:
            self.state = content
            if self.state.stage in ("unforkable", "no backward"):
                self._find_another_way()
        return kind in ("died", "done")

    def _note_death(self, key: int, crash: Crash) -> None:
        state = self.state
        self._deaths = state.step, self._deaths[1] + 1 if self._deaths[0] == state.step else 1
        if key and key not in state.crashes and self._deaths[1] < (_MOST_DEATHS if state.step else _MOST_IN_SEARCH):
            state.crashes[key] = str(crash)
        elif self.start is not self.engine and not state.step and not state.deadline:
            self._find_another_way()
        else:
            message = f"a part of the check of {self.job.op} was left out, because its process {crash}"
            fault = Fault("crash", "process", message, "a kernel may have damaged memory", severity="warning")
            state.findings.add(Subject(self.engine, self.job.op), fault, None, Target(CPU), "")
            state.findings.failed.add("memory")
            state.was_damaged = True
            state.step += 1
            if state.step > len(state.bases) * 64 + 1:
                state.stage = "done"

    def _find_another_way(self) -> None:
        job, could_fork, self.state = self.job, self.state.stage == "no backward", State()
        if self.start is self.engine and job.registrations is None and job.checks == "all":
            recipe = self.engine.tensor_access().recipe(job.op, job.request.imports, job.request.against)
            if recipe is not None:
                self.start, self.job = recipe, job._replace(registrations=registrations_of(Watch(self.engine), job.op))
                return
        if job.checks == "all" and (could_fork or self.start is not self.engine):
            self.start, self.job = self.engine, job._replace(checks="forward", registrations=None)
        else:
            self.start, self.job = None, job._replace(checks="all", registrations=None)

    def finish_here(self) -> None:
        """The work that no child can do."""
        job, state, subject = self.job, self.state, Subject(self.engine, self.job.op)
        if job.checks == "forward":
            if any(each.code == "crash" and each.severity == "error" for each in state.findings.problems.values()):
                state.findings.skipped["gradient"] = "a forked process cannot run a backward, and the op may crash"
                return
            job = job._replace(checks="backward", is_careful=state.was_damaged or bool(state.crashes))
            state.findings.remark("gradients got only ordinary calls, because a fork cannot run a backward")
            state.step, state.tried, calls = 1, set(), state.findings.calls
        else:
            is_native = any(subject.is_native(Target(backend)) for backend in (CPU, *subject.own_backends()))
            job, calls = job._replace(is_careful=is_native), None
            note = "it ran in this process, which a crash would end, because a fork cannot use its device"
            state.findings.remark(note + "; variations that might crash it were left out" * is_native)
        access = self.engine.tensor_access()
        with keeping_random_state(access), quietly():
            access.with_python_warnings(lambda: check_op(Watch(self.engine), job, state))
        state.findings.calls = state.findings.calls if calls is None else calls


def run_jobs(
    engine: Engine, jobs: Sequence[Job], advance: Callable[[int], None], late_imports: Callable[[], None] | None
) -> list[State]:
    """`late_imports` loads the compiler. That takes seconds, so it is not called until some op has a sample."""
    tasks = [_Task(engine, job) for job in jobs]
    waiting, done = deque(tasks), 0
    running: dict[Child, _Task] = {}
    try:
        while waiting or running:
            while waiting and len(running) < _cores():
                task = waiting.popleft()
                if task.start is not None and task.state.stage != "done":
                    if late_imports and (task.state.bases or task.job.request.samples):
                        late_imports()
                        late_imports = None
                    running[task.child(only_search=late_imports is not None)] = task
                    continue
                if task.start is None or task.job.checks == "forward":
                    task.finish_here()
                done += 1
                advance(done)
            ready = wait([child.connection for child in running]) if running else []
            for child in [each for each in running if each.connection in ready]:
                if running[child].handle(child):
                    child.close()
                    waiting.appendleft(running.pop(child))
    finally:
        for child in running:
            child.close()
    return [task.state for task in tasks]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
