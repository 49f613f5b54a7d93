"""A private hook for tests and benchmarks: it forces the driver's choices, and reports them."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sppool._native.arrays import loops
from sppool._native.boxes import boxes
from sppool._native.calls import cache, plans
from sppool._native.lanes.plan import Walk
from sppool._native.threads import schedule, team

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
    box_paths: set[str] = field(default_factory=set)
    runs: list[Run] = field(default_factory=list)


def cap_isa(name: str) -> None:
    loops.cap_isa(name)
    cache.forget()


@contextlib.contextmanager
def forced(
    *,
    walks: Collection[str] = WALKS,
    box_path: str | None = None,
    team_size: int = 0,
    resting: bool = True,
) -> Iterator[Report]:
    """Within the block, and on all threads, use only these `walks` where one of them can serve.

    `box_path` is "tables" or "crops". A `team_size` holds whatever the work and the machine.
    """
    report = Report()
    taken: list[int] = []
    paths: list[str] = []
    runs: list[tuple[int, float, float, float]] = []
    plans.force(sum(1 << Walk[name] for name in walks), taken)
    boxes.force(box_path, paths)
    team.force(team_size, resting)
    schedule.record(runs)
    cache.forget()
    try:
        yield report
    finally:
        plans.force(-1, None)
        boxes.force(None, None)
        team.force(0, True)
        schedule.record(None)
        cache.forget()
    report.walks.update(Walk(walk).name for walk in taken)
    report.box_paths.update(paths)
    report.runs += [Run(*run) for run in runs]
