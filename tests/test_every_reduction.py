"""Every reduction through every path, against the oracle, so that none is half added."""

import sys
from unittest import mock

import awkward
import numpy as np
import oracle
import pytest

import sppool
from sppool._cli import main
from sppool._large import stores
from sppool._pyramid import get_pyramid

LEVELS = (4, 3, 1)
X = awkward.values(np.random.default_rng(0), (2, 3, 9, 14), "f4")
X[0, 0, :4, :5] = X[1, 2, 5, 5] = np.nan
MAPS = {"floats": X, "integers": awkward.values(np.random.default_rng(0), X.shape, "i2")}


def padded(x, options, folder):
    mask = np.pad(np.ones(x[:, 0].shape), [(0, 0), (2, 1), (0, 3)])
    return sppool.spp(np.pad(x, [(0, 0), (0, 0), (2, 1), (0, 3)], "edge"), mask=mask, **options)


def in_tiles(x, options, folder):
    return sppool.spp(pytest.importorskip("dask.array").from_array(x, 2), **options).compute()


def stored(x, options, folder):
    array = pytest.importorskip("zarr").create_array({}, data=x, chunks=(1, 2, 4, 5))
    with mock.patch.object(stores, "PIECE_BYTES", 1):
        return sppool.spp(array, **options)


def layer_for(options):
    return pytest.importorskip("sppool.torch").SpatialPyramidPooling(**options).eval()


def tensor_form(x, options, folder):
    tensor = pytest.importorskip("torch").from_numpy(x)
    pyramid = get_pyramid(options["levels"], "NCHW", options["reduce"], "auto", "level")
    return (
        pytest.importorskip("sppool.torch._tensor_form").pool_in_operators(tensor, pyramid).numpy()
    )


def exported(x, options, folder):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    torch.onnx.export(layer_for(options), (torch.from_numpy(x),), folder / "x.onnx", verbose=False)
    session = pytest.importorskip("onnxruntime").InferenceSession(folder / "x.onnx")
    return session.run(None, {"x": x})[0]


def transformed(x, options, folder):
    transformer = pytest.importorskip("sppool.sklearn").SpatialPyramidTransformer(**options)
    return transformer.fit_transform(x)


def typed(x, options, folder):
    np.save(folder / "x.npy", x)
    words = ["pool", folder / "x.npy", "-o", folder / "y.npy", "--reduce", options["reduce"]]
    words = ["sppool", *map(str, words), "--levels", "4,3,1"]
    with mock.patch.object(sys, "argv", words), mock.patch("signal.signal"):
        main()
    return np.load(folder / "y.npy")


PATHS = {
    "array": lambda x, options, folder: sppool.spp(x, **options),
    "list": lambda x, options, folder: sppool.spp(list(x), **options),
    "layer": lambda x, options, folder: layer_for(options)(
        pytest.importorskip("torch").from_numpy(x)
    ).numpy(),
}
PATHS |= {
    path.__name__: path
    for path in (padded, in_tiles, stored, tensor_form, exported, transformed, typed)
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("maps", MAPS)
@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
def test_values(reduce, maps, path, tmp_path, capsys):
    x, options = MAPS[maps], {"levels": LEVELS, "reduce": reduce}
    oracle.assert_pooled(oracle.spp, PATHS[path](x, options, tmp_path), x, **options)


@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
def test_boxes(reduce):
    boxes = awkward.random_boxes(np.random.default_rng(0), 9, X.shape)
    options = {"levels": LEVELS, "reduce": reduce, "scale": 1}
    for x in MAPS.values():
        oracle.assert_pooled(
            oracle.regions, sppool.spp_regions(x, boxes, **options), x, boxes, **options
        )


@pytest.mark.parametrize("path", ["numpy", "layer", "tensor form"])
@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
def test_gradients(reduce, path):
    options = {"levels": LEVELS, "reduce": reduce}
    grad = np.random.default_rng(0).random((2, 3 * 26), np.float32)
    if path == "numpy":
        gradient = sppool.spp_backward(X, grad, **options)
    else:
        torch = pytest.importorskip("torch")
        x = torch.from_numpy(X).requires_grad_()
        y = layer_for(options)(x)
        (gradient,) = torch.autograd.grad(
            y, x, torch.from_numpy(grad), create_graph=path != "layer"
        )
        gradient = gradient.detach()
    np.testing.assert_allclose(gradient, oracle.backward(X, grad, **options), 1e-5)
