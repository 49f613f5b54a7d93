"""Costs that have no peer: a new size, importing, and sharing cores with ONNX Runtime."""

import re
import statistics
import subprocess
import sys
import time

import numpy as np
import onnx.numpy_helper
import onnx.parser
import onnxruntime
import pytest

import sppool


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


@pytest.mark.parametrize("scheme", ["solver", "adaptive"])
@pytest.mark.parametrize("levels", [(4, 2, 1), (12, 6, 3), (7, 5, 2, 1)], ids=str)
def test_a_new_size(notes, levels, scheme):
    extra = []
    for height in range(13, 113, 2):
        x = np.ones((1, 16, height, height + 1), np.float32)
        first, second = (seconds(sppool.spp, x, levels, scheme=scheme) for _ in range(2))
        extra.append(first - second)
    notes.append(f"a new size, {scheme} {levels}: {statistics.median(extra) * 1e6:.0f} us more")


def test_importing(notes, tmp_path):
    command = [sys.executable, "-X", "importtime", "-c", "import numpy, sppool"]
    environment = {"PYTHONPYCACHEPREFIX": str(tmp_path)}  # compiled once, as pip does it
    runs = [
        subprocess.run(command, env=environment, capture_output=True, text=True) for _ in range(9)
    ]
    times = [int(re.findall(r"(\d+) \| sppool$", run.stderr, re.MULTILINE)[0]) for run in runs]
    notes.append(f"import sppool, after numpy: {statistics.median(times) / 1000:.1f} ms")


@pytest.mark.parametrize(
    "shape", [(1, 256, 13, 13), (1, 2048, 14, 20), (8, 512, 38, 50), (32, 512, 38, 50)], ids=str
)
def test_between_session_runs(notes, shape):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
        conv (float[N, 64, H, W] x) => (float[N, C, H, W] y) { y = Conv(x, weights) }""")
    weights = np.ones((shape[1], 64, 1, 1), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {"x": np.ones((shape[0], 64, *shape[2:]), np.float32)}

    pooling, whole = {None: [], 1: []}, {None: [], 1: []}
    session.run(None, feed)
    for threads in [None, 1] * 4:
        stop = time.perf_counter() + 0.5
        while time.perf_counter() < stop:
            start = time.perf_counter()
            (maps,) = session.run(None, feed)
            pooling[threads].append(seconds(sppool.spp, maps, threads=threads))
            whole[threads].append(time.perf_counter() - start)
    ratios = [
        statistics.mean(times[None]) / statistics.mean(times[1]) for times in (pooling, whole)
    ]
    notes.append(
        f"between session.run calls, {shape}: default threads take {ratios[0]:.2f} of one thread's"
        f" time to pool, and {ratios[1]:.2f} in all"
    )
