"""Times sppool, each peer and the floor on every case. conftest.py prints the table."""

import functools
import time
import timeit
from dataclasses import replace

import numpy as np
import pytest
import torch
from array_peers import on_cpus
from calls import CALLS
from peers import PEERS
from refusals import is_expected, may_disagree
from threadpoolctl import threadpool_limits
from torch_peer import as_array

SLOW = 0.02  # seconds; such a peer is timed just once more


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
    ways = []
    for prepare in PEERS[peer]:
        if tried := try_way(case, peer, prepare, threads):
            run, seconds = tried
            if seconds < SLOW or peer == "JAX":  # whose first call compiles
                seconds = min(
                    timeit.repeat(run, number=1, repeat=min(int(0.005 / seconds) + 2, 20))
                )
            ways.append((seconds, len(ways), run))
    if not ways:
        pytest.skip("no operator gives this result")
    return min(ways)[::2]


def test_speed(benchmark, table, suite, case, threads, contender):
    call, expected = prepared(case)
    torch.set_num_threads(threads)
    seconds = 0
    if contender.startswith("sppool"):
        run = call.ours(threads)
        if contender.endswith("out="):
            run = call.ours(threads, np.zeros_like(run()))
        np.testing.assert_array_equal(flat(run()), expected)
    elif contender == "floor":
        run = min(call.floors(), key=lambda run: min(timeit.repeat(run, number=1, repeat=5)))
    else:
        seconds, run = best_way(case, contender, threads)
    if threads > 1:
        time.sleep(0.03)  # until the last contender's idle threads stop spinning
    with on_cpus(threads if contender == "JAX" else None), threadpool_limits(threads, "blas"):
        if seconds > SLOW and case.call != "cli":
            benchmark.pedantic(run)
        else:
            run()
            benchmark(run)
    seconds = min(benchmark.stats["median"], seconds if seconds > SLOW else np.inf)
    table[suite, threads][case][contender] = seconds
