"""`opshell.record` and `opshell.load_samples`"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opshell.api.process import ops_meant, process_engine
from opshell.api.results import Result
from opshell.core.tensor_spec import StoredCall
from opshell.tools.record.file import read_samples, write_samples
from opshell.tools.record.recorder import CallRecorder
from opshell.tools.record.samples import Recorded, Samples, summary
from opshell.tools.record.target import samples_target


class Recording(Result):
    """The distinct calls so far. `opshell.check` takes it as `samples`."""

    def __init__(self, samples: Callable[[], Samples]) -> None:
        self._samples = samples

    @property
    def _record(self) -> Recorded:
        return summary(self._samples())

    @property
    def calls(self) -> tuple[StoredCall, ...]:
        """Each has its `op`, its `arguments` by name and its `count`."""
        return self._samples().calls

    def __len__(self) -> int:
        return len(self.calls)

    def __iter__(self) -> Iterator[StoredCall]:
        return iter(self.calls)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """`{rank}` and `{pid}` in the name are filled in. Only with `force` is a file of another kind replaced."""
        write_samples(samples_target(path, force=force), self._samples())


@contextmanager
def record(op: object = None, *, values: bool = False) -> Iterator[Recording]:
    """Keep the distinct calls that the block makes: of all ops, or of a name, a glob, an op or a list of those.

    With `values`, large floating point tensors keep their values too.
    """
    wanted = [] if op is None else op if isinstance(op, list | tuple) else [op]
    with process_engine() as engine:
        # A name stays a glob, since the block may be what defines its op.
        globs = [glob for each in wanted for glob in ([each] if isinstance(each, str) else ops_meant(engine, each))]
        recorder = CallRecorder(engine, globs, values=values)
        with recorder.watching():
            yield Recording(recorder.samples)


def load_samples(path: str | os.PathLike[str]) -> Recording:
    """Read a file that `record` or `verify --save` wrote. It needs no PyTorch, and runs no code."""
    samples = read_samples(path)
    return Recording(lambda: samples)
