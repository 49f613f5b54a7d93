"""A private hook for tests and benchmarks: it forces the driver's choices, and reports them."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import sppool._native.arrays.loops as loops
from sppool._native import calls, threads
from sppool._native.engine import Walk

ISAS: tuple[str, ...] = loops.ISAS
WALKS = tuple(walk.name for walk in Walk)


class Run(NamedTuple):
    """One parallel loop. Work is the driver's estimate, in nanoseconds."""

    team: int
    work: float
    largest_task: float
    seconds: float


@dataclass
class Report:
    """It is filled in when the block ends."""

    walks: set[str] = field(default_factory=set)
    efforts: list[dict[str, float]] = field(default_factory=list)  # see calls/costs.pxi
    runs: list[Run] = field(default_factory=list)


def cap_isa(name: str) -> None:
    loops.cap_isa(name)
    calls.forget()


@contextlib.contextmanager
def forced(
    *,
    walks: Collection[str] = WALKS,
    team_size: int = 0,
    resting: bool = True,
) -> Iterator[Report]:
    """Within the block, and on all threads, use only these `walks`, or else BY_AXIS.

    A `team_size` holds whatever the work and the machine.
    """
    report = Report()
    taken: list[tuple[int, dict[str, float]]] = []
    runs: list[tuple[int, float, float, float]] = []
    calls.force_walks(sum(1 << Walk[name] for name in walks), taken)
    threads.force_team(team_size, resting)
    threads.record_runs(runs)
    calls.forget()
    try:
        yield report
    finally:
        calls.force_walks(-1, None)
        threads.force_team(0, True)
        threads.record_runs(None)
        calls.forget()
    report.walks.update(Walk(walk).name for walk, _ in taken)
    report.efforts += [effort for _, effort in taken]
    report.runs += [Run(*run) for run in runs]
