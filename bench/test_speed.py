"""Times sppool, each peer and the floor on every case. conftest.py prints the table."""

import functools
import time
import timeit

import numpy as np
import pytest
import torch
from calls import CALLS
from onnxruntime.capi import onnxruntime_pybind11_state as ort
from peers import PEERS, Unsupported

SLOW = 0.05  # seconds; such a peer is timed just once
REFUSALS = (Unsupported, RuntimeError, TypeError, ort.Fail, ort.InvalidGraph, ort.NotImplemented)


@functools.lru_cache(1)
def prepared(case):
    call = CALLS[case.call](case)
    return call, flat(call.ours(1)())


def flat(result):
    parts = result if isinstance(result, list) else [result]
    return np.concatenate([np.asarray(part).ravel() for part in parts])


def agrees(case, actual, expected):
    """Most peers drop a NaN or send its gradient elsewhere; that is not held against them."""
    if actual.shape != expected.shape:
        return False
    if case.call in ("gradient", "layer") and case.data == "nan":
        return True
    known = expected == expected
    if case.reduce == "max":
        return np.array_equal(actual[known], expected[known])
    tolerance = 1e-2 if case.dtype == "float16" else 1e-3
    return np.allclose(actual[known], expected[known], tolerance, tolerance / 10)


def best_way(case, peer, threads):
    call, expected = prepared(case)
    ways = []
    for prepare in PEERS[peer]:
        try:
            run = call.peer(prepare, threads)
            start = time.perf_counter()
            result = run()
        except REFUSALS:
            continue
        seconds = time.perf_counter() - start
        if agrees(case, flat(result), expected):
            if seconds < SLOW:
                seconds = min(timeit.repeat(run, number=1, repeat=min(int(0.01 / seconds) + 2, 20)))
            ways.append((seconds, len(ways), run))
            if seconds > 10 * SLOW:
                break  # ways of calling differ by far less
    if not ways:
        pytest.skip("no operator gives this result")
    return min(ways)[::2]


def test_speed(benchmark, table, suite, case, threads, contender):
    call, expected = prepared(case)
    torch.set_num_threads(threads)
    seconds = 0
    if contender == "sppool":
        run = call.ours(threads)
        np.testing.assert_array_equal(flat(run()), expected)
    elif contender == "floor":
        run = call.floor()
    else:
        seconds, run = best_way(case, contender, threads)
    time.sleep(0.03)  # until the last contender's idle threads stop spinning
    if seconds > SLOW and case.call != "cli":
        benchmark.pedantic(run)
    else:
        run()
        benchmark(run)
    table[suite, threads][case][contender] = benchmark.stats["median"]
