"""Times sppool, each peer and the floor on every case. conftest.py prints the table."""

import functools
import statistics
import time
import timeit
from dataclasses import replace

import numpy as np
import torch
from array_peers import on_cpus
from calls import CALLS
from peers import PEERS
from refusals import is_expected, may_disagree
from threadpoolctl import threadpool_limits
from torch_peer import as_array

SLOW = 0.02  # seconds for a call
TURNS, TURN = 11, 0.003  # and the seconds for each
MOST_SECONDS = 0.2  # after which a slow contender takes no more turns


@functools.lru_cache(2)
def prepared(case):
    call = CALLS[case.call](case)
    return call, flat(call.ours(1)())


def flat(result):
    parts = result if isinstance(result, list) else [result]
    values = np.concatenate([as_array(part).ravel() for part in parts])  # a copy
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values


def agrees(case, actual, expected):
    if actual.shape != expected.shape:
        return False
    if case.reduce.endswith(("max", "min")) and case.call not in ("gradient", "layer", "box layer"):
        return np.array_equal(actual, expected, equal_nan=True)
    tolerance = 1e-2 if "float16" in case.dtype else 1e-3
    rounding = 0.51 if actual.dtype.kind == "u" else tolerance / 10
    return np.allclose(actual, expected, tolerance, rounding, equal_nan=True)


def try_way(case, peer, prepare, threads):
    """Return the call and its first time, or None if the peer drops out in an expected way."""
    # Most peers drop a NaN, or send its gradient elsewhere. They are checked on data without any.
    clean = replace(case, data="normal") if case.data == "nan" and not case.skips_nan else case
    call, expected = prepared(clean)
    try:
        run = call.peer(prepare, threads)
        start = time.perf_counter()
        result = run()
    except Exception as error:
        if is_expected(peer, error):
            return None
        raise
    seconds = time.perf_counter() - start
    if not agrees(case, flat(result), expected):
        assert may_disagree(peer, case), f"{peer} gives another result"
        return None
    return run if clean is case else prepared(case)[0].peer(prepare, threads), seconds


def best_way(case, peer, threads):
    """None if no operator of this peer gives the result."""
    ways = []
    for prepare in PEERS[peer]:
        if tried := try_way(case, peer, prepare, threads):
            run, seconds = tried
            if seconds < SLOW or peer == "JAX":  # whose first call compiles
                seconds = min(
                    timeit.repeat(run, number=1, repeat=min(int(0.005 / seconds) + 2, 20))
                )
            ways.append((seconds, len(ways), run))
    return min(ways)[2] if ways else None


def contenders(case, threads):
    call, expected = prepared(case)
    runs = {"sppool": call.ours(threads)}
    if call.takes_out and case.call != "each":
        runs["sppool, out="] = call.ours(threads, np.zeros_like(runs["sppool"]()))
    for run in runs.values():
        np.testing.assert_array_equal(flat(run()), expected)
    # The floors come after sppool, or their turns would warm the cache with its input.
    runs |= {f"floor {index}": floor for index, floor in enumerate(call.floors())}
    return runs | {peer: run for peer in call.peers if (run := best_way(case, peer, threads))}


def time_turn(run):
    """The seconds for one call. The first warms the cache, so it counts only if it is slow."""
    seconds = timeit.timeit(run, number=1)
    if seconds > SLOW:
        return seconds
    seconds = timeit.timeit(run, number=1)
    calls = int(TURN / seconds)
    return timeit.timeit(run, number=calls) / calls if calls else seconds


def take_turns(runs, threads):
    """So that all contenders meet the same load from other programs."""
    turns = {name: [] for name in runs}
    for _ in range(TURNS):
        for name, run in runs.items():
            if sum(turns[name]) > MOST_SECONDS:
                continue
            if threads > 1:
                time.sleep(0.03)  # until the last contender's idle threads stop spinning
            with on_cpus(threads if name == "JAX" else None):
                turns[name].append(time_turn(run))
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def test_speed(benchmark, table, suite, case, threads):
    torch.set_num_threads(threads)
    with threadpool_limits(threads, "blas"):
        runs = contenders(case, threads)
        times = take_turns(runs, threads)
    floor = min(times.pop(name) for name in runs if name.startswith("floor"))
    table[suite, threads][case] = times | {"floor": floor}
    benchmark(runs["sppool"])  # for --benchmark-compare, between commits
