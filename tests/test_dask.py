import tracemalloc
from unittest import mock

import awkward
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from processes import run

import sppool
from sppool._large import chunks

da = pytest.importorskip("dask.array")
X = np.random.default_rng(0).standard_normal((5, 6, 13, 10)).astype(np.float32)


@pytest.mark.parametrize("order", awkward.ORDERS)
@pytest.mark.parametrize(
    "chunks", [-1, (2, -1, -1, -1), (2, 4, -1, -1), (3, 1, 5, 4), ((2, 0, 3), 6, 7, 10)]
)
def test_any_chunks_give_the_same_values(chunks, order):
    sizes = [(13, 10), (4, 5), (9, 9), (13, 4), (6, 7)]
    mask = np.zeros((5, 13, 10), bool)
    mask[:, 6:, 1:8], mask[0] = True, True
    for options in {}, {"sizes": sizes}, {"mask": mask}:
        lazy = sppool.spp(da.from_array(X, chunks), order=order, **options)
        expected = sppool.spp(X, order=order, **options)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert np.array_equal(lazy.compute(), expected)
        options |= {"order": order, "reduce": "mean"}
        lazy = sppool.spp(da.from_array(abs(X), chunks), **options)
        np.testing.assert_allclose(lazy.compute(), sppool.spp(abs(X), **options), 1e-6)


@given(st.data())
def test_tiles_of_any_array(data):
    x = data.draw(awkward.arrays(most_cells=3000))
    options = data.draw(awkward.options(x.shape[2:]))
    view, layout = data.draw(awkward.in_any_layout(x))
    chunks = [-(-size // data.draw(st.integers(1, 2))) for size in view.shape]
    lazy = sppool.spp(da.from_array(view, chunks, name=False), layout=layout, **options)
    oracle.assert_pooled(oracle.spp, lazy.compute(scheduler="sync"), x, **options)


@pytest.mark.parametrize("chunks", [(2, 6, 13, 10), 4])
@pytest.mark.parametrize("planning", [False, True])
def test_equal_calls_get_equal_names(chunks, planning):
    script = f"""
        import dask
        dask.config.set({{"tokenize.ensure-deterministic": True}})
        dask.config.set({{"array.query-planning": {planning}}})
        import dask.array as da, numpy as np, sppool
        x = da.from_array(np.ones((5, 6, 13, 10)), {chunks})
        y = sppool.spp(x, sizes=[(9, 9)] * 5)
        assert y.name != sppool.spp(x, sizes=[(9, 8)] * 5).name
        assert y.name != sppool.spp(x, sizes=[(9, 9)] * 5, reduce="mean").name
        print(y.name, y.compute().min())
    """
    assert run("-c", script).stdout == run("-c", script).stdout


def test_a_mask_inside_a_dask_array_is_never_dropped():
    masked = da.ma.masked_greater(da.from_array(X, 4), 1)
    calls = [
        lambda: sppool.spp(masked).compute(),
        lambda: sppool.spp([masked]),
        lambda: sppool.spp_regions(masked, [[0, 0, 0, 5, 5]]),
        lambda: sppool.spp_backward(masked, np.ones((5, 126))),
        lambda: sppool.spp(masked.map_blocks(lambda block: block, meta=X[:0])).compute(),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="masked"):
            call()


@pytest.mark.parametrize("chunks", [(2, 6, 13, 10), 4])
def test_masked_integers_stay_lazy(chunks):
    masked = np.ma.masked_greater((X * 100).astype("i2"), 50)
    lazy = sppool.spp(da.from_array(masked, chunks), reduce="nanmax")
    assert lazy.dtype == np.float32
    oracle.assert_pooled(
        oracle.spp, lazy.compute(), masked.astype("f4").filled(np.nan), reduce="nanmax"
    )


def test_a_delayed_object_is_refused_with_advice():
    delayed = pytest.importorskip("dask").delayed(X)
    with pytest.raises(TypeError, match="from_delayed"):
        sppool.spp(delayed)
    assert np.array_equal(sppool.spp(da.from_delayed(delayed, X.shape, X.dtype)), sppool.spp(X))


@pytest.mark.parametrize("layout", ["NHWC", "HWC", "HW", "L"])
def test_layouts(layout):
    x = X[(0,) * (4 - len(layout))]
    lazy = sppool.spp(da.from_array(x, 4), layout=layout)
    assert np.array_equal(lazy.compute(), sppool.spp(x, layout=layout))


def test_split_stays_lazy_and_keeps_a_mask():
    fine = sppool.split(sppool.spp(da.from_array(X, 2), order="bin"), order="bin")[0]
    assert np.array_equal(fine.compute(), sppool.split(sppool.spp(X))[0])
    assert sppool.split(np.ma.masked_equal([1, 2], 2), 1)[0].mask.ravel().tolist() == [False, True]


@pytest.mark.parametrize(("numbers", "mean"), [([10], 10), ([10, 20], 15)])
def test_a_few_numbers_in_huge_tiles_of_nan(numbers, mean):
    x = np.full((8000, 8000), np.nan, np.float32)
    x[0, [0, -1][: len(numbers)]] = numbers
    lazy = sppool.spp(da.from_array(x, name=False), 1, layout="HW", reduce="nanmean")
    assert lazy.compute().tolist() == [mean]


def test_nothing_is_computed_until_asked():
    def explode(block):
        raise RuntimeError("computed")

    x = da.from_array(X, 2).map_blocks(explode, meta=X[:0])
    lazy = sppool.spp(x)
    with pytest.raises(RuntimeError, match="computed"):
        lazy.compute()
    with pytest.raises(ValueError, match="adaptive"):
        sppool.spp(x, 11, scheme="paper")
    with pytest.raises(TypeError, match="out"):
        sppool.spp(x, out=np.empty((5, 126), "f4"))


@pytest.mark.parametrize("chunks", [(2, 6, 13, 10), (2, 6, 5, 4)])
def test_a_filtered_batch_of_unknown_length(chunks):
    x = da.from_array(X, chunks)
    lazy = sppool.spp(x[x[:, 0, 0, 0] > 0])
    assert np.array_equal(lazy.compute(), sppool.spp(X[X[:, 0, 0, 0] > 0]))


def test_empty_chunks_beside_a_single_sample_and_channel():
    lazy = sppool.spp(da.from_array(X[:1, :1], ((0, 1), (1, 0), 13, 10)))
    assert np.array_equal(lazy.compute(), sppool.spp(X[:1, :1]))


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        processes=True,
        memory_limit="600MiB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_on_worker_processes(client):
    options = {"order": "bin", "scheme": lambda size, bins: sppool.edges(size, bins, "adaptive")}
    actual = client.compute(sppool.spp(da.from_array(X, (2, 4, 7, 10)), **options)).result(60)
    assert np.array_equal(actual, sppool.spp(X, **options))


@pytest.mark.capped
def test_a_raster_larger_than_the_cluster_s_memory(client):
    cells = da.arange(1 << 14, chunks=1 << 10, dtype=float)
    raster = cells[:, None] + cells  # 2 GiB
    actual = client.compute(sppool.spp(raster, 16, layout="HW", reduce="mean")).result(120)
    means = np.arange(16) * 1024 + 511.5
    np.testing.assert_allclose(actual, (means[:, None] + means).ravel())


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def test_many_tiles_that_share_their_bins_are_merged_in_a_tree():
    x = da.ones((200, 16, 128, 128), chunks=(1, 16, 128, 128), dtype="f4") + 1
    y = sppool.spp(x, [(1, 128, 128)], layout="DCHW", reduce="nanmean")
    assert peak_megabytes(lambda: np.testing.assert_equal(y.compute(scheduler="sync"), 2)) < 64


def raster(side, tile):
    cells = da.arange(side, chunks=tile, dtype="f4")
    return cells[:, None] + cells


def test_a_fine_grid_s_result_stays_in_chunks():
    y = sppool.spp(
        da.random.default_rng(0).random((8192, 8192), dtype="f4", chunks=1024), 4096, layout="HW"
    )
    assert y.numblocks == (16,)
    assert peak_megabytes(lambda: y.max().compute(scheduler="sync")) < 32


@pytest.mark.capped
def test_halving_a_raster_larger_than_the_cluster_s_memory_into_zarr(client, tmp_path):
    zarr = pytest.importorskip("zarr")
    y = sppool.spp(raster(20_480, 2048), 10_240, layout="HW", reduce="mean")
    stored = zarr.create_array(
        tmp_path, shape=(10_240, 10_240), chunks=(256, 10_240), dtype="f4", compressors=None
    )
    half = sppool.split(y, 10_240)[0][0].rechunk(stored.chunks)
    client.compute(half.store(stored, lock=False, compute=False)).result(120)
    for row in 0, 5000, 10_239:
        assert np.array_equal(stored[row], 2 * (row + np.arange(10_240)) + 1)


@given(st.data())
def test_results_in_many_chunks(data):
    x = data.draw(awkward.arrays(most_cells=1000))
    options = data.draw(awkward.options(x.shape[2:]))
    tiles = [-(-size // data.draw(st.integers(1, 3))) for size in x.shape]
    least = max(sppool.output_size(x.shape[1], options["levels"], ndim=x.ndim - 2) // 9, 1)
    with mock.patch.object(chunks, "LEAST_CHUNK_VALUES", least):
        layout = ["NCL", "NCHW", "NCDHW"][x.ndim - 3]
        lazy = sppool.spp(da.from_array(x, tiles, name=False), layout=layout, **options)
    oracle.assert_pooled(oracle.spp, lazy.compute(scheduler="sync"), x, **options)


@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
def test_halving_bytes_in_tiles(reduce):
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 600, 800), np.uint8)
    lazy = sppool.spp(da.from_array(x, (1, 1, 301, 400)), [(300, 400)], reduce=reduce)
    expected = getattr(x.reshape(300, 2, 400, 2), reduce)((1, 3))
    np.testing.assert_array_equal(lazy.compute(), expected.reshape(1, -1))
