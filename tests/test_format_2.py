"""What users stored with format version 2 still opens, and keeps the solver's wide bins."""

import pickle

import numpy as np
import pytest
from format_2 import save

import sppool

STORED = dict(np.load(save.FOLDER / "results.npz"))


def test_the_stored_results_have_wide_bins():
    narrow = sppool.spp(save.MAPS, save.LEVELS, layout="NHWC", scheme="adaptive")
    assert (STORED["layer"] != narrow).mean() > 0.5


def test_a_layer_with_a_layout():
    torch = pytest.importorskip("torch")
    from sppool.torch import SpatialPyramidPooling

    with torch.serialization.safe_globals([SpatialPyramidPooling]):
        layer = torch.load(save.FOLDER / "layer.pt")
    assert np.array_equal(layer(torch.from_numpy(save.MAPS)), STORED["layer"])


@pytest.mark.parametrize(("name", "padding"), [("sizes", save.SIZES), ("mask", save.MASK)])
def test_programs_for_padded_batches(name, padding):
    torch = pytest.importorskip("torch")
    pytest.importorskip("sppool.torch")
    model = torch.export.load(save.FOLDER / f"{name}.pt2").module()
    y = model(torch.from_numpy(save.MAPS), **{name: torch.from_numpy(padding)})
    assert np.array_equal(y, STORED[name])


def test_a_transformer():
    pytest.importorskip("sklearn")
    transformer = pickle.loads((save.FOLDER / "transformer.pickle").read_bytes())
    assert np.array_equal(transformer.transform(save.MAPS), STORED["transformer"])
    assert len(transformer.get_feature_names_out()) == STORED["transformer"].shape[1]
