"""How many planted faults `check` misses, beside `torch.library.opcheck` and OpInfo's samples.

A seeded generator plants one fault of each kind. A tester finds a fault if it has a complaint that it does not have
about the same op without the fault. For `check`, that complaint must also have a code that names the cause.
`python -m benchmarks.planted_faults [SEED]` lists each fault and who found it.
"""

from __future__ import annotations

import multiprocessing
import os
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any, NamedTuple

from benchmarks.timing import Ratio

if TYPE_CHECKING:
    from benchmarks.planted_faults.planting import Planting

TESTERS = ("check", "opcheck", "opinfo_samples")
_BROKE = ("tester", "error")  # the complaint of a tester that raised or died


class Results(NamedTuple):
    found: dict[Planting, list[str]]  # by whom
    complaints: dict[Planting, dict[tuple[str, str], str]]  # of `check`, also about the sound ops

    @property
    def false_alarms(self) -> list[Planting]:
        sound = {each: found for each, found in self.complaints.items() if each.kind is None}
        return [each for each, found in sound.items() if any(severity == "error" for _, severity in found)]


def measure() -> list[Ratio]:
    results = run(seed=0)
    planted, sound = len(results.found), len(results.complaints) - len(results.found)
    work = f"faults planted in {len({each.op for each in results.found})} ops, missed by"
    missed = [sum(tester not in by for by in results.found.values()) for tester in TESTERS]
    return [
        Ratio(f"{work} check", "all planted", missed[0], planted, bar=0.05, unit="count"),
        Ratio(f"{work} opcheck", "all planted", missed[1], planted, unit="count"),
        Ratio(f"{work} OpInfo's samples", "all planted", missed[2], planted, unit="count"),
        Ratio(
            "sound ops that check gives an error", "all sound ops", len(results.false_alarms), sound, 0, unit="count"
        ),
    ]


def run(seed: int, testers: Sequence[str] = TESTERS, only: str = "") -> Results:
    """`only` keeps the kinds of fault with these words in their names."""
    import torch

    from benchmarks.planted_faults import testers as by_name
    from benchmarks.planted_faults.faults import KINDS
    from benchmarks.planted_faults.planting import plantings
    from opshell.engines.pytorch.transforms import PyTorchTransforms

    torch.set_num_threads(1)
    PyTorchTransforms().load()
    if "opinfo_samples" in testers:
        PyTorchTransforms().load_opinfo()
    kinds = {each: KINDS[each.kind or 0] for each in plantings(seed) if only in KINDS[each.kind or 0].name}
    said = {tester: _in_processes(getattr(by_name, tester), list(kinds)) for tester in testers}
    for tester, complaints in said.items():
        # Only `check` is judged on its false alarms, so a peer that has no complaint need not see the sound op.
        sound = dict.fromkeys(each.sound for each in kinds if tester == "check" or complaints[each])
        complaints |= _in_processes(getattr(by_name, tester), list(sound))
        for each in (each for each in sound if _BROKE in complaints[each]):
            raise RuntimeError(f"{tester} does not run on the sound {each.op}: {complaints[each][_BROKE]}")

    def finds(tester: str, planting: Planting) -> bool:
        new = set(said[tester][planting]) - set(said[tester].get(planting.sound, ()))
        return any(code in kinds[planting].codes for code, _ in new) if tester == "check" else bool(new)

    return Results({each: [tester for tester in testers if finds(tester, each)] for each in kinds}, said["check"])


def _in_processes(tester: Callable[[Planting], Any], plantings: Sequence[Planting]) -> dict[Planting, Any]:
    """Each in a new fork, on all cores. A fork that dies has met the fault, or has a bug to show."""
    context, waiting = multiprocessing.get_context("fork"), list(plantings)
    running: dict[Any, tuple[Planting, Any]] = {}
    results = {}
    while waiting or running:
        while waiting and len(running) < (os.cpu_count() or 1):
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=_quietly, args=(tester, waiting[0], sender))
            process.start()
            sender.close()
            running[receiver] = waiting.pop(0), process
        for receiver in wait(list(running)):
            planting, process = running.pop(receiver)
            try:
                results[planting] = receiver.recv()  # type: ignore[union-attr]
            except EOFError:
                results[planting] = {_BROKE: "the tester's process died"}
            process.join()
    return results


def _quietly(tester: Callable[[Planting], Any], planting: Planting, sender: Connection) -> None:
    warnings.simplefilter("ignore")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        sender.send(tester(planting))
    except Exception as error:
        sender.send({_BROKE: repr(error)})
