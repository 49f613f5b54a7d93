"""No library's mask is ever dropped."""

import numpy as np
import pytest

import sppool

CELLS, MASK = np.array([[1, 999, 3, 5]]), np.array([[False, True, False, False]])
OPTIONS = {"levels": [(1, 2)], "layout": "HW"}


class Subclass(np.ndarray):
    pass


class Holder:
    mask = None

    def __array__(self, dtype=None, copy=None):
        return self.cells


def subclass(cells, mask):
    x = cells.view(Subclass)
    x.mask = mask
    return x


def holder(cells, mask):
    x = Holder()
    x.cells, x.mask = cells, mask
    return x


KINDS = {
    "numpy": np.ma.array,
    "astropy": lambda x, mask: pytest.importorskip("astropy.utils.masked").Masked(x, mask),
    "CCDData": lambda x, mask: pytest.importorskip("astropy.nddata").CCDData(x, mask=mask, unit=""),
    "subclass": subclass,
    "holder": holder,
}


@pytest.fixture(params=KINDS)
def masked(request):
    return lambda cells, mask=MASK: KINDS[request.param](cells.copy(), mask=mask)


@pytest.mark.parametrize(("dtype", "floats"), [("i2", "f4"), ("i8", "f8"), ("f2", "f2")])
@pytest.mark.parametrize(("reduce", "expected"), [("nanmean", [1, 4]), ("nanmax", [1, 5])])
def test_masked_cells_count_as_nan(masked, dtype, floats, reduce, expected):
    x, options = masked(CELLS.astype(dtype)), OPTIONS | {"reduce": reduce}
    results = [
        sppool.spp(x, **options),
        sppool.spp([x, CELLS.astype(dtype)], **options)[0],
        sppool.spp_regions(x, [[0, 0, 3, 0]], **options)[0],
    ]
    for y in results:
        assert (y.tolist(), y.dtype, type(y)) == (expected, floats, np.ndarray)
    assert sppool.spp(masked(CELLS.astype(dtype), MASK & False), **options).dtype == floats
    assert np.asarray(x)[0, 1] == 999


def test_masked_cells_get_no_gradient(masked):
    gradient = sppool.spp_backward(masked(CELLS / 1), [1, 1], reduce="nanmean", **OPTIONS)
    assert gradient.tolist() == [[1, 0, 0.5, 0.5]]


def test_other_reductions_take_only_an_empty_mask(masked):
    y = sppool.spp(masked(CELLS, MASK & False), **OPTIONS)
    assert (y.tolist(), y.dtype) == ([999, 5], CELLS.dtype)
    with pytest.raises(TypeError, match='pass reduce="nanmax"'):
        sppool.spp(masked(CELLS), **OPTIONS)


def test_packed_netcdf_with_a_missing_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(sppool._large.stores, "PIECE_BYTES", 1)
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "x.nc", "w") as file:
        axes = [file.createDimension(name, size) for name, size in [("n", 2), ("l", 4)]]
        x = file.createVariable("x", "i2", axes, fill_value=-1)
        x.scale_factor = 0.5
        x[...] = np.ma.vstack([CELLS, np.ma.array(CELLS, mask=MASK)])
        assert sppool.spp(x, 2, layout="NL", reduce="nanmax").tolist() == [[999, 5], [1, 5]]
        out = np.zeros((2, 2))
        with pytest.raises(TypeError, match="nanmax"):
            sppool.spp(x, 2, layout="NL", out=out)
        assert not out.any()
