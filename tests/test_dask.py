import awkward
import numpy as np
import pytest

import sppool

da = pytest.importorskip("dask.array")
X = np.random.default_rng(0).standard_normal((5, 6, 13, 10)).astype(np.float32)


@pytest.mark.parametrize("order", awkward.ORDERS)
@pytest.mark.parametrize(
    "chunks", [-1, (2, -1, -1, -1), (2, 4, -1, -1), (3, 1, 5, 4), ((2, 0, 3), 6, 7, 10)]
)
def test_any_chunks_give_the_same_values(chunks, order):
    sizes = [(13, 10), (4, 5), (9, 9), (13, 4), (6, 7)]
    for options in {"order": order}, {"order": order, "reduce": "mean", "sizes": sizes}:
        lazy, expected = sppool.spp(da.from_array(X, chunks), **options), sppool.spp(X, **options)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert np.array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("layout", ["NHWC", "HWC", "HW", "L"])
def test_layouts(layout):
    x = X[(0,) * (4 - len(layout))]
    lazy = sppool.spp(da.from_array(x, 4), layout=layout)
    assert np.array_equal(lazy.compute(), sppool.spp(x, layout=layout))


def test_nothing_is_computed_until_asked():
    def explode(block):
        raise RuntimeError("computed")

    x = da.from_array(X, 2).map_blocks(explode, meta=X[:0])
    lazy = sppool.spp(x)
    with pytest.raises(RuntimeError, match="computed"):
        lazy.compute()
    with pytest.raises(ValueError, match="adaptive"):
        sppool.spp(x, 11)
    with pytest.raises(TypeError, match="out"):
        sppool.spp(x, out=np.empty((5, 126), "f4"))


def test_a_filtered_batch_of_unknown_length():
    x = da.from_array(X, (2, 6, 13, 10))
    lazy = sppool.spp(x[x[:, 0, 0, 0] > 0])
    assert np.array_equal(lazy.compute(), sppool.spp(X[X[:, 0, 0, 0] > 0]))


def test_empty_chunks_beside_a_single_sample_and_channel():
    lazy = sppool.spp(da.from_array(X[:1, :1], ((0, 1), (1, 0), 13, 10)))
    assert np.array_equal(lazy.compute(), sppool.spp(X[:1, :1]))


def test_on_worker_processes():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
    )
    options = {"order": "bin", "scheme": lambda size, bins: sppool.edges(size, bins, "adaptive")}
    with cluster, distributed.Client(cluster) as client:
        actual = client.compute(sppool.spp(da.from_array(X, (2, 4, 7, 10)), **options)).result(60)
    assert np.array_equal(actual, sppool.spp(X, **options))
