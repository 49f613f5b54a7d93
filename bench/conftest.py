import collections
import statistics

import numpy as np
import pytest
from calls import CALLS
from cases import SUITES
from chart import draw
from peers import PEERS

import sppool

COLUMNS = ["sppool", *PEERS, "floor"]
TABLE = collections.defaultdict(lambda: collections.defaultdict(dict))
NOTES = []
ALL_THREADS = sppool.info()["threads"]


def pytest_addoption(parser):
    parser.addoption("--suites", default="core", help=f"some of {','.join(SUITES)}")
    parser.addoption("--seed", type=int, default=0, help="draws other shapes")
    parser.addoption("--chart", metavar="FILE", help="also draw the first table's first rows")


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    option = metafunc.config.option
    runs = [
        pytest.param(suite, case, threads, contender, id=f"{case} threads{threads} {contender}")
        for suite in option.suites.split(",")
        for case in SUITES[suite](np.random.default_rng(option.seed))
        for threads in sorted({1, ALL_THREADS})
        for contender in ["sppool", *CALLS[case.call].peers, "floor"]
    ]
    metafunc.parametrize(("suite", "case", "threads", "contender"), runs)


@pytest.fixture
def table():
    return TABLE


@pytest.fixture
def notes():
    return NOTES


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    write("\n".join(NOTES))
    if path := terminalreporter.config.option.chart:
        draw(next(iter(TABLE.values())), path)
    for (suite, threads), rows in TABLE.items():
        write(f"\n{suite}, threads={threads}, {sppool.info()['isa']}: median microseconds\n")
        write(f"| case | {' | '.join(COLUMNS)} | peer / sppool | sppool / floor |")
        write("| --- " + "| ---: " * (len(COLUMNS) + 2) + "|")
        leads = []
        for case, times in rows.items():
            cells = [f"{times[name] * 1e6:.1f}" if name in times else "" for name in COLUMNS]
            ours, rivals = times.get("sppool"), [times[name] for name in PEERS if name in times]
            if ours and rivals:
                leads.append(min(rivals) / ours)
            cells.append(f"{leads[-1]:.2f}" if ours and rivals else "")
            cells.append(f"{ours / times['floor']:.2f}" if ours and "floor" in times else "")
            write(f"| {case} | {' | '.join(cells)} |")
        if leads:
            mean = statistics.geometric_mean(leads)
            write(f"\npeer / sppool: least {min(leads):.2f}, geometric mean {mean:.2f}")
