"""Times every walk on random inputs, and fits the nanoseconds in _native/calls/costs.pxi.

It prints those, and how much longer the choices take than the best walk: with the nanoseconds that
are built in, and with the fitted ones.
"""

import functools
import timeit

import numpy as np
from cases import Case
from scipy.optimize import nnls
from suites import draw_shape, log_uniform, pick_pyramid

import sppool
from sppool._native import hook

CASES = 2000


def draw_case(rng):
    shape = draw_shape(rng, int(rng.choice([1, 2, 2, 2, 3])), 1 << rng.choice([17, 21]))
    if rng.random() < 0.1:  # a signal
        shape = 1, log_uniform(rng, 1, 8), log_uniform(rng, 20_000, 1_000_000)
    fine = (log_uniform(rng, 1, min(*shape[2:], 300)),)
    return Case(
        shape,
        fine if rng.random() < 0.4 else pick_pyramid(rng),
        dtype=str(rng.choice(["float32"] * 4 + ["uint8", "float64", "float16"])),
        memory=str(rng.choice(["planar"] * 5 + ["last"] * 4 + ["swapped"])),
        reduce=str(rng.choice(["max", "mean"])),
        order=str(rng.choice(["level", "level", "bin"])),
    )


def time_walks(case):
    """Return the default walk, and for each walk that can serve, its effort and nanoseconds."""
    x, timings = case.array(), {}
    call = functools.partial(sppool.spp, x, threads=1, **case.options)
    with hook.forced() as default:
        call = functools.partial(call, out=call())
    for walk in hook.WALKS:
        with hook.forced(walks=[walk]) as report:
            number = int(2e-4 / timeit.timeit(call, number=1)) + 1
            seconds = min(timeit.repeat(call, number=number, repeat=6)) / number
        if report.walks == {walk}:
            counts = report.efforts[-1]
            outer = x.nbytes / counts["bytes_read"]
            timings[walk] = {name: outer * count for name, count in counts.items()}, seconds * 1e9
    return default.walks.pop(), timings


def report_losses(title, runs, choices):
    losses = [
        t[walk][1] / min(ns for _, ns in t.values())
        for (_, t), walk in zip(runs, choices, strict=True)
    ]
    print(f"{title}: {np.exp(np.log(losses).mean()):.3f} in geometric mean; the worst are")
    for index in np.argsort(losses)[:-9:-1]:
        case, timings = runs[index]
        best = min(timings, key=lambda walk: timings[walk][1])
        print(f"  {losses[index]:.2f} {case}: {choices[index]}, not {best}")


def main():
    rng, runs, defaults = np.random.default_rng(0), [], []
    for number in range(CASES):
        hook.cap_isa(isa := hook.ISAS[1 + number % 2])
        default, timings = time_walks(case := draw_case(rng))
        runs.append((f"{case} {isa}", timings))
        defaults.append(default)
    efforts, times = zip(*[each for _, timings in runs for each in timings.values()], strict=True)
    # The last column is the call itself. Errors count relative to the time.
    counts = np.array([[*effort.values(), 1] for effort in efforts]) / np.array(times)[:, None]
    prices = dict(zip(efforts[0], nnls(counts, np.ones(len(times)))[0], strict=False))
    print(", ".join(f"{name}={price:.2g}" for name, price in prices.items()))

    def cheapest(timings):
        return min(timings, key=lambda w: sum(timings[w][0][k] * prices[k] for k in prices))

    report_losses("built in", runs, defaults)
    report_losses("fitted", runs, [cheapest(timings) for _, timings in runs])


if __name__ == "__main__":
    main()
