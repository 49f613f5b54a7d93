"""Costs that have no peer: a new size, importing, serial work, graphs, and busy cores."""

import functools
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
import torch
import torch_peer
from cases import Case

import sppool
from sppool._native import hook
from sppool._pyramid import get_pyramid
from sppool.torch import SpatialPyramidPooling
from sppool.torch._tensor_form import pool_in_operators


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


@pytest.mark.parametrize(
    ("shape", "bins"),
    [((3, 1080, 1920), 224), ((3, 224, 224), 56), ((2, 480_000), 2000), ((2, 480_000), 60_000)],
    ids=str,
)
def test_a_new_size_with_a_fine_grid(notes, shape, bins):
    x, times = np.ones(shape, np.float32), []
    options = {"scheme": "adaptive", "layout": "CHW"[: len(shape)], "threads": 1}
    for cut in range(1, 40):
        times.append([seconds(sppool.spp, x[..., cut:], bins, **options) for _ in range(2)])
    first, later = np.median(times, 0) * 1e6
    notes.append(f"a new size, {shape} to {bins}: {first:.0f} us, and {later:.0f} later")


def many_core_calls():
    rng = np.random.default_rng(0)
    maps = [np.ones((256, *rng.integers(8, 20, 2)), np.float32) for _ in range(5000)]
    yield "5,000 small maps", functools.partial(sppool.spp, maps)
    padded, sizes = np.ones((2000, 256, 16, 16), np.float32), rng.integers(8, 17, (2000, 2))
    yield "2,000 sizes", functools.partial(sppool.spp, padded, sizes=sizes)
    picture = np.ones((1, 3, 2160, 3840), np.float32)
    yield "one picture", functools.partial(sppool.spp, picture, (8, 4, 2, 1))
    yield "one picture, 224", functools.partial(sppool.spp, picture, 224, scheme="adaptive")
    for samples, count in (1, 2000), (256, 1024):
        case = Case((samples, 256, 38, 50), boxes=count)
        call = functools.partial(sppool.spp_regions, case.array(), case.box_table(), scale=1 / 16)
        yield f"{count:,} boxes on {samples} maps", call


def test_what_sixteen_threads_would_get(notes):
    for name, call in many_core_calls():
        calls = 6
        with hook.forced(team_size=1) as alone:
            whole = [seconds(call) for _ in range(calls)]
        parallel = np.reshape([run.seconds for run in alone.runs], (calls, -1)).sum(1)
        with hook.forced(team_size=16) as team:
            call()
        run = max(team.runs, key=lambda run: run.work)
        notes.append(
            f"{name}: {np.median(1 - parallel / whole):.1%} serial; "
            f"the largest task is 1/{run.work / run.largest_task:.0f} of the work"
        )


def median_us(call):
    return statistics.median(seconds(call) for _ in range(200)) * 1e6


@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("shape", [(1, 256, 13, 13), (1, 256, 38, 50), (16, 256, 14, 14)], ids=str)
def test_the_tensor_form(notes, shape, reduce):
    torch.set_num_threads(1)
    case = Case(shape, (4, 2, 1), reduce=reduce, scheme="adaptive")
    x, pyramid = case.array(), get_pyramid(**case.options)
    ratios = []
    for last in False, True:
        tensor = torch_peer.torch_input(case, x, last)()
        own = median_us(functools.partial(pool_in_operators, tensor, pyramid))
        ratios.append(own / median_us(torch_peer.torch_peer(last, False)(case, x, 1)))

    free = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    layer = SpatialPyramidPooling(reduce=reduce).eval()
    program = torch.onnx.export(layer, (torch.from_numpy(x),), dynamic_shapes=[free], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    notes.append(
        f"{case}: the tensor form takes {ratios[0]:.2f} of adaptive pooling's time, and "
        f"{ratios[1]:.2f} with channels last. Exported, {len(program.model.graph)} nodes take "
        f"{median_us(lambda: session.run(None, {'x': x})):.0f} us in ONNX Runtime; spp takes "
        f"{median_us(lambda: sppool.spp(x, reduce=reduce, threads=1)):.0f}"
    )


def test_importing(notes, tmp_path):
    command = [sys.executable, "-X", "importtime", "-c", "import numpy, sppool"]
    environment = {"PYTHONPYCACHEPREFIX": str(tmp_path)}  # compiled once, as pip does it
    runs = [
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(9)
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


BUSY_WORKER = """
import time, numpy, sppool
from sppool._native import hook
x, calls, stop = numpy.ones((32, 512, 14, 14), "f4"), 0, time.perf_counter() + 2
with hook.forced(resting={}):
    while time.perf_counter() < stop:
        sppool.spp(x)
        calls += 1
print(calls)
"""


def test_a_worker_process_on_every_core(notes):
    """The reason why a team that loses time rests."""
    calls = {}
    for resting in True, False:
        command = [sys.executable, "-c", BUSY_WORKER.format(resting)]
        cores = range(sppool.info()["threads"])
        workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in cores]
        calls[resting] = sum(int(worker.communicate()[0]) for worker in workers)
    notes.append(
        f"a worker on every core: resting gives {calls[True] / calls[False]:.1f}x the calls"
    )
