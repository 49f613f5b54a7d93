"""Images, waveforms and volumes, with up to more bins than cells."""

import itertools

import awkward
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sppool
from sppool._native import hook

pytestmark = pytest.mark.usefixtures("isa")


def along_axes(x, levels, reduce="max", scheme="solver", order="level"):
    """A quicker oracle, since a max or a mean can be taken one axis at a time."""
    pooled = []
    for grid in oracle.grids(levels, x.ndim - 2):
        level = x if reduce == "max" else x.astype(np.longdouble)
        for axis, bins in enumerate(grid, start=2):
            cells = np.moveaxis(level, axis, -1)
            parts = [cells[..., a:b] for a, b in sppool.edges(x.shape[axis], bins, scheme)]
            if reduce == "max":
                level = np.stack([part.max(-1) for part in parts], axis)
            else:
                kernel = -(-x.shape[axis] // bins) * (scheme == "caffe")
                with np.errstate(invalid="ignore"):
                    level = np.stack([p.sum(-1) / (kernel or p.shape[-1]) for p in parts], axis)
        pooled.append(level.reshape(*x.shape[:2], -1))
    return oracle.lay_out(pooled, order).astype(oracle.result_dtype(x.dtype, reduce))


@settings(max_examples=settings.default.max_examples // 2)
@given(st.data())
def test_any_grid_over_few_planes(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    largest = data.draw(st.sampled_from([(600, 500), (20, 9000), (90_000,), (40, 50, 60)]))
    spatial = [int(rng.integers(size // 4, size)) for size in largest]
    shape = int(rng.integers(1, 3)), int(rng.choice([1, 2, 3, 4, 5])), *spatial
    x = awkward.values(rng, shape, rng.choice(["f4", "f4", *awkward.DTYPES]), "special")
    x = awkward.DISGUISES[rng.choice([*awkward.DISGUISES, *["clean", "channels last"] * 6])](x)
    levels = [
        tuple(int(min(1.5 * size, 2000) ** rng.random()) for size in spatial)
        for _ in range(rng.integers(1, 5))
    ]
    options = {
        "levels": levels,
        "reduce": rng.choice(["max", "mean"]),
        "scheme": data.draw(st.sampled_from(["auto", "solver", "adaptive", awkward.scattered])),
        "order": rng.choice(awkward.ORDERS),
    }
    with hook.forced(walks=["BY_AXIS"], team_size=int(rng.choice([1, 7]))):
        y = sppool.spp(x, layout=["NCL", "NCHW", "NCDHW"][len(spatial) - 1], **options)
    oracle.assert_pooled(along_axes, y, x, **options)


@pytest.mark.parametrize("disguise", ["clean", "channels last"])
@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("shape", "bins"), [((61, 99), (31, 50)), ((2, 9999), (1, 200)), ((23, 19, 9), (12, 10, 3))]
)
def test_heavy_overlap_forwards_and_backwards(shape, bins, dtype, reduce, disguise):
    rng = np.random.default_rng(0)
    flavour = "missing" if reduce.startswith("nan") else "ties"
    x = awkward.DISGUISES[disguise](awkward.values(rng, (1, 3, *shape), dtype, flavour))
    options, layout = {"levels": [bins, 3, 2], "reduce": reduce}, "NCDHW"[: x.ndim]
    options["scheme"] = "solver"
    with hook.forced(walks=["BY_AXIS"]):
        y = sppool.spp(x, layout=layout, **options)
        gradient = sppool.spp_backward(x, np.ones_like(y), layout=layout, **options)
    oracle.assert_pooled(oracle.spp, y, x, **options)
    np.testing.assert_allclose(gradient, oracle.backward(x, np.ones_like(y), **options), 1e-5)


@pytest.mark.parametrize("reduce", ["max", "mean", "nanmean"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bins_of_every_width(dtype, reduce):
    cells = np.random.default_rng(0).random(37 * 2000).astype(dtype)
    with hook.forced(walks=["BY_AXIS"]):
        for width in [*range(1, 300), *range(300, 2000, 47)]:
            bins = cells[: 37 * width].reshape(37, width)
            y = sppool.spp(bins.ravel(), 37, reduce=reduce, layout="L")
            np.testing.assert_allclose(y, getattr(np, reduce)(bins.astype("f8"), 1), 1e-6)


@pytest.mark.parametrize("reduce", ["max", "min", "mean", "sum"])
@pytest.mark.parametrize("dtype", awkward.DTYPES)
def test_narrow_bins_that_tile(dtype, reduce):
    rng = np.random.default_rng(0)
    for width, channels in itertools.product([2, 3, 4], [1, 2, 3, 4, 5]):
        rows, columns = int(rng.integers(1, 4)), int(rng.choice([1, 7, 67, 2100]))
        x = awkward.values(rng, (1, channels, 3 * rows, width * columns), dtype, "special")
        # The oracle is quickest if each bin is a channel.
        bins = x.reshape(channels, rows, 3, columns, width).swapaxes(2, 3).reshape(1, -1, 3, width)
        for disguise, order in ("clean", "level"), ("channels last", "bin"):
            options = {"levels": [(rows, columns)], "layout": "NCHW", "order": order}
            with hook.forced(walks=["BY_AXIS"]):
                y = sppool.spp(awkward.DISGUISES[disguise](x), reduce=reduce, **options)
            (level,) = sppool.split(y, **options)
            oracle.assert_pooled(oracle.spp, level.reshape(1, -1), bins, levels=[1], reduce=reduce)


def test_halving_a_photograph():
    photograph = awkward.values(np.random.default_rng(0), (1080, 1920, 3), "u1")
    blocks = photograph.reshape(540, 2, 960, 2, 3)
    for reduce in "max", "mean":
        y = sppool.spp(photograph, [(540, 960)], reduce=reduce, layout="HWC", order="bin")
        assert np.array_equal(y.reshape(540, 960, 3), getattr(blocks, reduce)((1, 3)))


@pytest.mark.parametrize("reduce", ["mean", "nanmean"])
@pytest.mark.parametrize("dtype", awkward.FLOATS)
def test_caffe_counts_padding_in_every_lane(dtype, reduce):
    with hook.forced(walks=["BY_AXIS"]):
        y = sppool.spp(np.ones(22, dtype), 6, layout="L", scheme="caffe", reduce=reduce)
    assert y.tolist() == [0.75, 1, 1, 1, 1, 0.75]


def test_the_default_keeps_the_amplitude_of_a_sine():
    sine = np.sin(np.arange(1000) * 2 * np.pi / 100)
    assert sppool.spp(sine, 128, reduce="mean", layout="L").max() > 0.98


def test_ten_minutes_of_sound_at_256_samples_a_bin():
    sound = np.resize(np.arange(1009, dtype="i2"), 600 * 48_000)
    assert np.array_equal(sppool.spp(sound, 112_500, layout="L"), sound.reshape(-1, 256).max(1))


def test_halving_a_satellite_s_raster():
    row = np.arange(10_980, dtype="u2")
    y = sppool.spp(np.broadcast_to(row, (10_980, 10_980)), 5490, layout="HW")
    assert (y.reshape(5490, 5490) == row[1::2]).all()


@pytest.mark.parametrize("layout", ["L", "HW"])
def test_a_million_bins_that_overlap_by_a_third_of_the_axis(layout):
    """Merging each bin in full would take days."""
    x, levels = np.arange(1_500_000.0), [(1_000_000, 1)[: len(layout)]]
    x = x if layout == "L" else np.stack([x, x], 1)
    y = sppool.spp(x, levels, scheme="solver", layout=layout)
    assert np.array_equal(y, np.arange(500_000, 1_500_000))
    gradient = sppool.spp_backward(
        x, y * 0 + 1, levels, reduce="mean", scheme="solver", layout=layout
    )
    assert np.isclose(gradient.sum(), 1_000_000)


@pytest.mark.parametrize("reduce", ["max", "mean", "nanmean"])
@pytest.mark.parametrize("length", [1500, 2050, 2900])
def test_overlapping_bins_of_a_signal_on_both_sides_of_grouping(length, reduce):
    x = awkward.values(np.random.default_rng(0), (1, 2, length), "f4", "special")
    options = {"levels": [1000], "reduce": reduce, "scheme": "overlap"}
    with hook.forced(walks=["BY_AXIS"]):
        y = sppool.spp(x, layout="NCL", **options)
    oracle.assert_pooled(oracle.spp, y, x, **options)
