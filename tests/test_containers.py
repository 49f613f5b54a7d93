"""bfloat16, containers of arrays, and arrays on disk, from their real libraries."""

import tracemalloc

import awkward
import numpy as np
import oracle
import pytest

import sppool
from sppool._large import stores
from sppool._native import hook

X = np.random.default_rng(0).random((5, 6, 13, 10), np.float32)


@pytest.fixture
def bfloat16():
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16)


@pytest.mark.parametrize("walk", hook.WALKS)
@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
def test_bfloat16_keeps_its_dtype(isa, bfloat16, reduce, walk):
    clean = awkward.values(np.random.default_rng(0), (2, 19, 13, 37), "f4", "special")
    boxes, grad = [[1, 2, 3, 30, 9]] * 9, np.ones((2, 19 * 21), bfloat16)
    calls = [
        lambda x: sppool.spp(x, reduce=reduce),
        lambda x: sppool.spp_regions(x, boxes, reduce=reduce),
        lambda x: sppool.spp_regions(list(x), boxes, reduce=reduce),
        lambda x: sppool.spp_backward(x, grad, reduce=reduce),
    ]
    for disguise in "clean", "channels last", "stepped":
        x = awkward.DISGUISES[disguise](clean.astype(bfloat16))
        for call in calls:
            with hook.forced(walks=[walk]):
                y = call(x)
            assert y.dtype == ("f4" if "sum" in reduce and call is not calls[-1] else bfloat16)
            np.testing.assert_allclose(y.astype("f4"), call(x.astype("f4")), 2**-8, 1e-6)


@pytest.mark.parametrize("shape", [(3, 20), (100_000, 20)])
def test_means_of_extreme_bfloat16s(isa, bfloat16, shape):
    for bits in 0x0001, 0x0081, 0x3DCD, 0x7F7F, 0xFF7F:
        x = np.full(shape, bits, np.uint16).view(bfloat16)
        assert (sppool.spp(x, 1, reduce="mean", layout="LC").view(np.uint16) == bits).all()


def test_every_bfloat16_survives_and_means_round_to_nearest(isa, bfloat16):
    values = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)
    y = sppool.spp(values[:, None], 1, layout="CL")
    np.testing.assert_array_equal(y.astype("f4"), values.astype("f4"))
    pairs = np.stack([values[:0x7F7F], values[1:0x7F80]], axis=1)
    y = sppool.spp(pairs, 1, reduce="mean", layout="CL")
    assert np.array_equal(y, pairs.astype(float).mean(1).astype(bfloat16))
    assert sppool.split(y, 1, ndim=1)[0].dtype == bfloat16


def test_object_arrays_and_series_are_lists():
    maps = np.empty(3, object)
    maps[:] = [X[0], X[1, :, :4], X[2, :, :, :1]]
    series = pytest.importorskip("pandas").Series(maps, index=[7, 0, 3])
    for container in maps, series:
        assert np.array_equal(sppool.spp(container), sppool.spp(list(maps)))
        assert sppool.spp_backward(container, np.ones((3, 126)))[1].shape == (6, 4, 10)
    assert sppool.spp(series.map(np.size), 1, layout="L") == X[0].size


@pytest.fixture(params=["h5py", "netCDF4", "zarr", "xarray"])
def store(request, tmp_path):
    """Returns a function that puts an array on disk, and opens it."""
    library = pytest.importorskip(request.param)

    def save(x, chunks):
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        if request.param == "h5py":
            file = library.File(path, "w")
            request.addfinalizer(file.close)
            return file.create_dataset("x", data=x, chunks=chunks)
        if request.param == "netCDF4":
            file = library.Dataset(path, "w")
            request.addfinalizer(file.close)
            axes = [file.createDimension(f"axis{i}", size) for i, size in enumerate(x.shape)]
            variable = file.createVariable("x", x.dtype, axes, chunksizes=chunks)
            variable[...] = x
            return variable
        if request.param == "zarr":
            return library.create_array(path, data=x, chunks=chunks, compressors=None)
        encoding = {"x": {"chunks": chunks, "compressors": None}}
        library.DataArray(x).to_dataset(name="x").to_zarr(
            path, encoding=encoding, consolidated=False
        )
        return library.open_zarr(path, chunks=None, consolidated=False)["x"]

    return save


@pytest.mark.parametrize("piece_bytes", [1, 1500, 7000, 1 << 20])
def test_stored_arrays_in_pieces_of_any_size(store, piece_bytes, monkeypatch):
    monkeypatch.setattr(stores, "PIECE_BYTES", piece_bytes)
    x, sizes = store(X, (2, 4, 7, 10)), [(13, 10), (4, 5), (9, 9), (1, 4), (6, 7)]
    for options in {}, {"sizes": sizes}, {"layout": "NHWC", "order": "bin"}:
        assert np.array_equal(sppool.spp(x, **options), sppool.spp(X, **options))
    oracle.assert_pooled(oracle.spp, sppool.spp(x, reduce="nanmean"), X, reduce="nanmean")
    assert np.array_equal(sppool.spp([X[0], x, X]), sppool.spp([X[0], X, X]))
    boxes = [[3, 0, 0, 5, 5], [0, 1, 1, 9, 4], [3, 2, 2, 2, 2]]
    assert np.array_equal(sppool.spp_regions(x, boxes), sppool.spp_regions(X, boxes))
    out = np.empty(21, np.float32)
    assert sppool.spp(store(X[0, 0], (4, 4)), layout="HW", out=out) is out
    assert np.array_equal(out, sppool.spp(X[0, 0], layout="HW"))


@pytest.mark.parametrize(
    ("shape", "chunks", "layout"),
    [((64, 8, 256, 256), (1, 8, 256, 256), "NCHW"), ((4096, 8192), (512, 512), "HW")],
)
def test_a_stored_array_is_never_loaded_whole(store, shape, chunks, layout):
    x = store(np.ones(shape, np.float32), chunks)
    tracemalloc.start()
    y = sppool.spp(x, layout=layout)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.all()
    assert peak < 4 * x.size / 3


def test_a_dask_backed_xarray_stays_lazy():
    da, xarray = pytest.importorskip("dask.array"), pytest.importorskip("xarray")
    lazy = sppool.spp(xarray.DataArray(da.from_array(X, 4)))
    assert isinstance(lazy, da.Array)
    assert np.array_equal(lazy.compute(), sppool.spp(X))


def record_reads(monkeypatch):
    reads, read = [], stores.Store.__getitem__
    monkeypatch.setattr(stores.Store, "__getitem__", lambda x, at: reads.append(at) or read(x, at))
    return reads


def test_pieces_follow_the_chunks_of_netcdf_in_xarray(tmp_path, monkeypatch):
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    encoding = {"x": {"chunksizes": (5, 6, 4, 5), "zlib": True}}
    xarray.DataArray(X, name="x").to_netcdf(tmp_path / "x.nc", encoding=encoding)
    monkeypatch.setattr(stores, "PIECE_BYTES", 1)
    reads = record_reads(monkeypatch)
    with xarray.open_dataarray(tmp_path / "x.nc") as x:
        assert np.array_equal(sppool.spp(x), sppool.spp(X))
        assert len(reads) == 4 * 2
        turned = x.transpose(*x.dims[::-1])
        assert np.array_equal(sppool.spp(turned, layout="WHCN"), sppool.spp(X))
        assert len(reads) == 2 * 4 * 2


def test_rectilinear_chunks(monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.setattr(stores, "PIECE_BYTES", 1)
    chunks, reads = ((5,), (6,), (3, 10), (2, 7, 1)), record_reads(monkeypatch)
    with zarr.config.set({"array.rectilinear_chunks": True}):
        x = zarr.create_array({}, shape=X.shape, dtype=X.dtype, chunks=chunks)
        x[...] = X
    assert np.array_equal(sppool.spp(x), sppool.spp(X))
    assert len(reads) == 2 * 3


def test_containers_of_pictures():
    image, pandas = pytest.importorskip("PIL.Image"), pytest.importorskip("pandas")
    pictures = [image.new("RGB", size, (1, 2, 3)) for size in [(5, 9), (8, 8)]]
    series = pandas.Series(pictures)
    for container in series, series.to_numpy():
        assert sppool.spp(container, 1, layout="HWC").tolist() == [[1, 2, 3]] * 2


def test_xarray_with_a_nullable_dtype():
    xarray, pandas = pytest.importorskip("xarray"), pytest.importorskip("pandas")
    x = xarray.DataArray(pandas.Series([1, None, 3, 5], dtype="Int64"))
    assert sppool.spp(x, 2, layout="L", reduce="nanmean").tolist() == [1, 4]


@pytest.mark.parametrize("projection", awkward.PROJECTIONS)
def test_boxes_read_each_chunk_that_they_touch_once(store, projection, monkeypatch):
    x, rng = store(X, (2, 4, 5, 4)), np.random.default_rng(0)
    boxes, options = awkward.random_boxes(rng, 30, X.shape), {"scale": 1, "projection": projection}
    boxes = boxes.clip(0) if projection == "slice" else boxes
    expected, reads = sppool.spp_regions(X, boxes, **options), record_reads(monkeypatch)
    np.testing.assert_allclose(sppool.spp_regions(x, boxes, **options), expected, 1e-6)
    assert len(reads) == len(set(map(repr, reads)))
    reads.clear()
    sppool.spp_regions(x, [[4, 0, 0, 1, 1]], **options)
    assert len([at for at in reads if at[0].stop]) == 1
    boxes[:, 0] += 1
    np.testing.assert_allclose(sppool.spp_regions([X[0], x], boxes, **options), expected, 1e-6)


def test_one_box_of_a_huge_dataset(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "x.h5", "w") as file:
        x = file.create_dataset("x", (12_000, 12_000, 3), "u1", fillvalue=7)
        tracemalloc.start()
        y = sppool.spp_regions(x, [[5000, 7000, 5255, 7255]], layout="HWC")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (y == 7).all()
    assert peak < 2 << 20
