import collections
import json
import statistics
from pathlib import Path

import numpy as np
import pytest
from peers import PEERS
from suites import SUITES

import sppool

OURS = ["sppool", "sppool, out="]
TABLE = collections.defaultdict(dict)
NOTES = []
ALL_THREADS = sppool.info()["threads"]


def pytest_addoption(parser):
    parser.addoption("--suites", default="core", help=f"some of {','.join(SUITES)}")
    parser.addoption("--seeds", default="0", help="each draws other shapes, as in 1,2,3")
    parser.addoption("--threads", default=f"1,{ALL_THREADS}", help="the thread counts to time")
    parser.addoption("--save", metavar="FILE", help="also write the times as JSON, for chart.py")


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    option = metafunc.config.option
    seeds = [int(seed) for seed in option.seeds.split(",")]
    runs = [
        pytest.param(suite, case, threads, id=f"{case} threads{threads}")
        for suite in option.suites.split(",")
        for case in dict.fromkeys(
            c for seed in seeds for c in SUITES[suite](np.random.default_rng(seed))
        )
        for threads in sorted(set(map(int, option.threads.split(","))))
    ]
    metafunc.parametrize(("suite", "case", "threads"), runs)


@pytest.fixture
def table():
    return TABLE


@pytest.fixture
def notes():
    return NOTES


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    write("\n".join(NOTES))
    if path := terminalreporter.config.option.save:
        rows = [
            {"suite": suite, "threads": threads, "case": str(case), "seconds": times}
            for (suite, threads), cases in TABLE.items()
            for case, times in cases.items()
        ]
        Path(path).write_text(json.dumps(rows))
    for (suite, threads), rows in TABLE.items():
        write(f"\n{suite}, threads={threads}, {sppool.info()['isa']}: median microseconds\n")
        write_table(write, rows)


def write_table(write, rows):
    columns = [
        name for name in [*OURS, *PEERS, "floor"] if any(name in row for row in rows.values())
    ]
    write(f"| case | {' | '.join(columns)} | lead | sppool / floor |")
    write("| --- " + "| ---: " * (len(columns) + 2) + "|")
    leads = collections.defaultdict(list)
    for case, times in rows.items():
        cells = [f"{times[name] * 1e6:.1f}" if name in times else "" for name in columns]
        ours, fastest = times["sppool"], min((times[n] for n in PEERS if n in times), default=0)
        for name in OURS:
            if fastest and name in times:
                leads[name].append(fastest / times[name])
        cells.append(f"{fastest / ours:.2f}" if fastest else "")
        cells.append(f"{ours / times['floor']:.2f}")
        write(f"| {case} | {' | '.join(cells)} |")
    for name, ratios in leads.items():
        mean = statistics.geometric_mean(ratios)
        write(
            f"lead of {name} in {len(ratios)} of {len(rows)} cases: "
            f"least {min(ratios):.2f}, geometric mean {mean:.2f}"
        )
