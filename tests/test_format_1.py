"""What users stored with format version 1 still opens, and bins and their order have not moved."""

import itertools

import numpy as np
import pytest
from format_1 import save

STORED = dict(np.load(save.FOLDER / "results.npz"))


def test_bin_positions_and_output_order(isa):
    results = dict(save.results())
    assert results.keys() == STORED.keys()
    for name, result in results.items():
        np.testing.assert_array_equal(result, STORED[name], name, strict=True)


def test_the_stored_results_tell_the_schemes_apart():
    for one, other in itertools.combinations(save.SCHEMES, 2):
        assert not np.array_equal(*(STORED[f"{name} level NCDHW max"] for name in (one, other)))


@pytest.mark.parametrize("name", ["layer.pt", "program.pt2"])
def test_saved_layers_and_programs(name):
    torch = pytest.importorskip("torch")
    from sppool.torch import SpatialPyramidPooling

    if name == "layer.pt":
        with torch.serialization.safe_globals([SpatialPyramidPooling]):
            model = torch.load(save.FOLDER / name)
        assert "scheme='caffe'" in repr(model)
    else:
        model = torch.export.load(save.FOLDER / name).module()
    y = model(torch.from_numpy(save.maps("NCHW")))
    assert np.array_equal(y, STORED["caffe bin NCHW mean"])
