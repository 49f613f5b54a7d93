import ctypes
import functools
import itertools
import mmap
import textwrap

import awkward
import numpy as np
import oracle
import pytest
from processes import linux_only, run

import sppool
from sppool._native import hook

pytestmark = linux_only


def fenced(x, at_end):
    """A copy of dense `x` that touches an unreadable page."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for fence in 0, mmap.PAGESIZE + size:
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = np.ndarray(
        x.shape, x.dtype, memory, mmap.PAGESIZE + at_end * (size - x.nbytes), x.strides
    )
    copy[...] = x
    return copy


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", awkward.DTYPES)
def test_arrays_beside_unreadable_pages(isa, dtype, at_end):
    def results(x, reduce, place):
        options = {"reduce": reduce, "scheme": "adaptive"}
        out = place(np.empty_like(sppool.spp(x, **options)))
        for axis, walks in itertools.product([1, 2, 3, ()], [hook.WALKS[:-1], ["BY_AXIS"]]):
            with hook.forced(walks=walks):
                yield sppool.spp(np.flip(x, axis), out=out, **options).copy()
        for count in 1, 40:
            whole = [0, 0, 0, x.shape[3] - 1, x.shape[2] - 1]
            yield sppool.spp_regions(x, [whole] * count, reduce=reduce)
            yield sppool.spp_regions(x, [whole] * count, projection="roi_align")
        if x.dtype.kind in "fV":
            y = place(sppool.spp_regions(x, [whole], reduce=reduce))
            yield sppool.spp_regions_backward(x, [whole], y, reduce=reduce)
            yield sppool.spp_backward(x, out, **options)

    rng, fence = np.random.default_rng(0), functools.partial(fenced, at_end=at_end)
    shapes = [(1, 3, 5, 7), (2, 16, 7, 7), (1, 33, 13, 17), (1, 2, 145, 71), (1, 16, 1, 701)]
    for shape, reduce in itertools.product([*shapes, (1, 1, 4, 5001)], ["max", "mean"]):
        clean = awkward.values(rng, shape, dtype)
        for x in clean, awkward.channels_last(clean), awkward.swapped(clean):
            pairs = zip(results(fence(x), reduce, fence), results(x, reduce, np.copy), strict=True)
            assert all(np.array_equal(*pair) for pair in pairs)


@pytest.mark.capped
@pytest.mark.parametrize("grown", ["batch", "map", "levels", "boxes"])
def test_ten_times_the_usual_size(grown):
    """Under the same cap on scratch memory, and well within the time-out."""
    sizes = {"batch": 32, "map": 50, "levels": 4, "boxes": 2000}
    sizes[grown] *= 10
    body = """
        x, levels = ones({batch}, 16, {map}, {map}), [1 + i % 7 for i in range({levels})]
        boxes = np.tile([0, 0, 0, {map} - 1, 30], ({boxes}, 1))
        allow(24 + ({batch} + {boxes}) * sppool.output_size(16, levels) * 4 / 2**20)
        print(sppool.spp(x, levels).min(), sppool.spp_regions(x, boxes, levels).min())
    """
    assert capped(body.format(**sizes)) == "1.0 1.0"


def untouched(size, dtype="u1"):
    """Zeros that take no memory until they are written."""
    memory = mmap.mmap(-1, size * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    return np.frombuffer(memory, dtype)


def test_a_batch_stride_past_32_bits(isa):
    stride = 2**31 + 7
    x = np.ndarray((3, 2, 5, 5), "u1", untouched(2 * stride + 50), 0, (stride, 25, 5, 1))
    x[...] = awkward.values(np.random.default_rng(0), x.shape, "u1")
    assert np.array_equal(sppool.spp(x), oracle.spp(x))
    assert np.array_equal(sppool.spp_regions(x, [[2, 0, 0, 4, 4]], 1), oracle.spp(x[2:], [1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((2**32 + 6,), "L"),
        ((65538, 65536), "HW"),
        ((65538, 256, 256), "CHW"),
        ((8194, 8192, 64), "HWC"),
    ],
)
def test_more_than_2_to_the_32_elements(shape, layout):
    x = untouched(np.prod(shape)).reshape(shape)
    x[(-1,) * x.ndim] = 200
    cells = (
        x.size // (shape[layout.index("C")] if "C" in layout else 1) // 2 ** len(layout.strip("C"))
    )
    for reduce, last in ("max", 200), ("mean", np.float32(200 / cells)):
        y = sppool.spp(x, 2, layout=layout, reduce=reduce)
        assert (y[-1], np.count_nonzero(y)) == (last, 1)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_gradient_past_2_to_the_31_elements(dtype):
    x = untouched(2**32 + 6 if dtype == "f4" else 2**31 + 6, dtype)
    x[-2] = 1
    gradient = sppool.spp_backward(x, [5], 1, layout="L")
    assert gradient[[0, 4, -2]].tolist() == [0, 0, 5]


CAPPED = """
import resource
import numpy as np
import sppool

def allow(megabytes):
    '''Cap the address space at what is in use, and this much more.'''
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), resource.RLIM_INFINITY))

def ones(*shape, dtype="f4"):
    return np.broadcast_to(np.ones(shape[-1], dtype), shape)
"""


def capped(body, timeout=60):
    script = CAPPED + textwrap.dedent(body)
    return run("-c", script, timeout=timeout, OMP_NUM_THREADS="1").stdout.strip()


@pytest.mark.capped
@pytest.mark.parametrize(
    ("call", "megabytes"),
    [
        ("spp(ones(20_000, 64, 13, 13), 1)", 5),
        ("spp(ones(1, 3, 20_000, 20_000, dtype='>f4'), reduce='mean')", 0),
        ("spp(ones(1, 16, 200, 200), range(1, 65), scheme='adaptive')", 6),
        ("spp(ones(40, 16, 500, 500, dtype='>i2'), 90, scheme='adaptive')", 10),
        ("spp(ones(1, 1, 1500, 1500), 1024, scheme='adaptive')", 4),
        ("spp(np.ones((128, 128, 4096), 'u1').swapaxes(0, 1), 128, layout='HWC')", 128),
        ("spp(ones(1, 1, 255, 255), 128, scheme='overlap')", 0),
        ("spp(ones(1, 1, 1536, 1536), 1024, scheme='solver')", 4 + 3 * 9),
        ("spp(ones(1, 1, 8191, 8191), 4096, scheme='solver')", 64),
        ("spp(ones(1, 4, 10**6), 65_536, layout='NCL', reduce='mean', scheme='solver')", 5),
        ("spp(ones(50_000, 1, 40, 40), 1, sizes=np.full((50_000, 2), 30))", 4),
        ("spp_regions(ones(1, 16, 38, 50), np.tile([0, 0, 49, 37], (20_000, 1)))", 64),
        (
            "spp_regions(ones(1, 16, 1, 2000), [[0, 0, 3999, 0], *[[0, 0, 8e6, 0]] * 3] * 8,"
            " [(1, 4000)], scale=1)[:, 0]",
            8,
        ),
        ("spp_regions(ones(1, 16, 2000, 2000), [[0, 0, 1999, 1999]] * 9)", 0),
    ],
)
def test_extra_memory_is_bounded(call, megabytes):
    assert capped(f"allow({megabytes} + 24); print(sppool.{call}.min() == 1)") == "True"


@pytest.mark.capped
def test_a_mapped_file_larger_than_the_memory_allowed(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", ">u2", (2, 8192, 8192))[1, -1, -2] = 9
    body = f"""
        x = np.load({str(tmp_path / "x.npy")!r}, mmap_mode="r")
        allow(8)
        print(sppool.spp(x[..., ::2], 1, layout="CHW"))
    """
    assert capped(body) == "[0 9]"


@pytest.mark.capped
@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("spp(ones(1, 1, 8, 8), 60_000, scheme='adaptive')", "ValueError"),
        ("spp(ones(1, 1, 8, 8), range(1, 10**15))", "ValueError"),
        ("edges(8, 10**15, 'adaptive')", "ValueError"),
        ("spp(ones(10**9, 64, 8, 8))", "MemoryError"),
        ("spp(ones(1, 16, 3000, 3000), 90, out=out, reduce='mean', order='bin')", "MemoryError"),
    ],
)
def test_limits_and_failed_allocations(call, error):
    body = f"""
        out = np.empty((1, 16 * 90 * 90), "f4")
        allow(0.1)
        try:
            sppool.{call}
        except {error}:
            print("refused")
    """
    assert capped(body) == "refused"


@pytest.mark.capped
@pytest.mark.parametrize("calls", [30_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_memory_stays_flat_as_sizes_change(calls):
    body = f"""
        x = ones(1, 1, 100, 1 << 14)
        allow(24)
        for call in range({calls}):
            scheme = "solver" if call % 50 else lambda size, bins: sppool.edges(size, bins)
            y = sppool.spp(x[..., : 4 + call % 97, : 4 + call // 97], scheme=scheme)
        print(y.shape)
    """
    assert capped(body, timeout=600) == "(1, 21)"


@pytest.mark.capped
@pytest.mark.parametrize(
    "call",
    [
        "spp(x, (7, 3, 1))",
        "spp(x, 40, scheme='adaptive', reduce='mean')",
        "spp_backward(x, ones(1, 21), reduce='mean')",
        "spp_regions(x, [[0, 0, i, i] for i in range(9)])",
        "spp_regions(x, [[0, 0, i, i] for i in range(9)], reduce='mean')",
    ],
)
def test_no_plan_leaks(call):
    body = f"""
        from sppool._native import calls
        x = ones(1, 1, 50, 50)
        allow(3)
        for _ in range(5000):
            calls.forget()
            y = sppool.{call}
        print(y.all())
    """
    assert capped(body) == "True"
