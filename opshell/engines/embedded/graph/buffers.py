"""Assigns buffers to a plan's own tensors by liveness. See Note [Whose memory]."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from opshell.core.trees import leaves
from opshell.engines.embedded.graph.planning import Slot, Step, first_write, is_elementwise

LARGE = 1 << 14  # from this many bytes on, saving memory is worth a little time


@dataclass(eq=False)
class Buffer:
    number: int
    nbytes: int
    slots: list[Slot] = field(default_factory=list)  # those that use it, one after another

    @property
    def is_kept(self) -> bool:
        """Whether it lasts from call to call. One that ends up holding an escaping tensor is new in each."""
        return not self.slots[-1].escapes


def assign_buffers(steps: Sequence[Step]) -> dict[Slot, Buffer]:
    buffers: dict[Slot, Buffer] = {}
    free: list[Buffer] = []
    ending: dict[int, list[Slot]] = defaultdict(list)
    count = 0
    for index, step in enumerate(steps):
        for out in step.made if step.how == "out=" else ():
            overwritten = [buffers[slot] for slot in ending[index] if _can_overwrite(step, slot, out)]
            buffer = _best_fit(overwritten, out) or _best_fit(free, out)
            if buffer is None:
                count += 1
                buffer = Buffer(count, out.layout.nbytes)
            elif buffer in free:
                free.remove(buffer)
            buffer.slots.append(out)
            buffers[out] = buffer
            if not out.escapes:
                ending[out.last_use].append(out)
        free += [buffers[slot] for slot in ending.pop(index, ()) if buffers[slot].slots[-1] is slot]
    return buffers


def _best_fit(candidates: Sequence[Buffer], slot: Slot) -> Buffer | None:
    """A large result takes over a buffer of its very size, so that its memory serves the earlier nodes too."""
    nbytes = slot.layout.nbytes
    if slot.escapes:
        return next((buffer for buffer in candidates if buffer.nbytes == nbytes >= LARGE), None)
    return min((buffer for buffer in candidates if buffer.nbytes >= nbytes), key=lambda b: b.nbytes, default=None)


def _can_overwrite(step: Step, spent: Slot, out: Slot) -> bool:
    """An elementwise call may write where it reads, if nothing reads there after it."""
    first = first_write(step.calls, out)
    readers = [slot for slot in leaves(step.calls[first], Slot) if slot.root is spent]
    return (
        is_elementwise(step.calls[first][0])
        and all(slot is spent and slot.layout.lies_like(out.layout) for slot in readers)
        and all(slot.root is not spent for slot in leaves(step.calls[first + 1 :], Slot))
    )
