"""Against software that we did not write. reference/ has outputs of Caffe 1.0, Chainer 7.8.1 and
torchvision 0.28."""

import functools
import itertools
import warnings
from pathlib import Path

import awkward
import numpy as np
import pytest
from test_docs import BLOCKS

import sppool

REFERENCE = Path(__file__).parent / "reference"


@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("case", range(4))
def test_caffe(case, reduce):
    with np.load(REFERENCE / "caffe.npz") as saved:
        names = ["x", "levels", reduce, f"{reduce}_grad_out", f"{reduce}_grad_in"]
        x, levels, y, grad_out, grad_in = (saved[f"{case}_{name}"] for name in names)
    options = {"levels": levels, "reduce": reduce, "scheme": "caffe"}
    np.testing.assert_allclose(sppool.spp(x, **options), y, 0, 0 if reduce == "max" else 1e-6)
    np.testing.assert_allclose(sppool.spp_backward(x, grad_out, **options), grad_in, 0, 1e-6)


@pytest.mark.parametrize("case", range(3))
def test_chainer(case):
    with np.load(REFERENCE / "chainer.npz") as saved:
        x, levels, y = (saved[f"{case}_{name}"] for name in ("x", "levels", "max"))
    assert np.array_equal(sppool.spp(x, levels, scheme="same"), y.reshape(len(x), -1))


@pytest.mark.parametrize("scheme", ["solver", "overlap"])
def test_torch_max_pool_with_our_windows(scheme):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for shape in itertools.product(range(6, 30), [6, 7, 13, 31, 55]):
        x = torch.randn(2, 17, *shape).relu().requires_grad_()
        pools = [torch.nn.MaxPool2d(*sppool.solve(shape, bins, scheme)) for bins in (6, 4, 3, 1)]
        y = torch.cat([pool(x).flatten(1) for pool in pools], 1)
        assert np.array_equal(sppool.spp(x, (6, 4, 3, 1), scheme=scheme), y.detach())
        y.backward(grad := torch.randint_like(y, 100))
        assert np.array_equal(sppool.spp_backward(x, grad, (6, 4, 3, 1), scheme=scheme), x.grad)


@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("layout", ["NCL", "NCHW", "NCDHW"])
def test_torch_adaptive_pooling(layout, reduce):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    ndim = len(layout) - 2
    pool = getattr(torch.nn.functional, f"adaptive_{reduce.replace('mean', 'avg')}_pool{ndim}d")
    options = {"levels": (5, 4, 2, 1), "reduce": reduce, "scheme": "adaptive", "layout": layout}
    for shape in itertools.product([1, 3, 7, 18], repeat=ndim):
        x = torch.randn(2, 3, *shape, dtype=torch.float64).relu().requires_grad_()
        y = torch.cat([pool(x, bins).flatten(1) for bins in options["levels"]], 1)
        y.backward(grad := torch.rand_like(y))
        np.testing.assert_allclose(sppool.spp(x, **options), y.detach(), 1e-12)
        np.testing.assert_allclose(sppool.spp_backward(x, grad, **options), x.grad, 1e-12)


def onnx_bins(attributes, shape, grid):
    """For each (size, bins), the edges of an ONNX pooling node; None if bins cannot say it."""
    ndim = len(shape)
    if max(attributes.get("dilations", [1])) > 1 or attributes.get("count_include_pad"):
        return None
    kernels, strides = attributes["kernel_shape"], attributes.get("strides", [1] * ndim)
    pads, laid = attributes.get("pads", [0] * ndim)[:ndim], {}
    for size, bins, kernel, stride, pad in zip(shape, grid, kernels, strides, pads, strict=True):
        if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
            pad = ((bins - 1) * stride + kernel - size + (mode == b"SAME_LOWER")) // 2
        starts = [index * stride - pad for index in range(bins)]
        edges = [(max(start, 0), min(start + kernel, size)) for start in starts]
        if laid.setdefault((size, bins), edges) != edges:
            return None
    return laid


@functools.cache
def onnx_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("onnx.backend.test.case.node").collect_testcases(None)


def test_onnx_s_own_cases():
    onnx, ran = pytest.importorskip("onnx"), []
    for case in onnx_cases():
        node = case.model.graph.node[0]
        reduce = {"MaxPool": "max", "AveragePool": "mean"}.get(node.op_type)
        if not reduce or len(case.model.graph.node) > 1:
            continue
        (x,), (y, *_) = case.data_sets[0]
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if laid := onnx_bins(attributes, x.shape[2:], y.shape[2:]):
            options = {"reduce": reduce, "layout": ["NCL", "NCHW", "NCDHW"][x.ndim - 3]}
            actual = sppool.spp(
                x, [y.shape[2:]], scheme=lambda *axis, laid=laid: laid[axis], **options
            )
            np.testing.assert_allclose(
                actual.reshape(y.shape), y, case.rtol, 1e-6, err_msg=case.name
            )
            ran.append(reduce)
    assert min(ran.count("max"), ran.count("mean")) >= 10


@pytest.mark.parametrize("scale", [1, 1 / 16, 0.1])
def test_onnx_runtime_max_roi_pool(scale):
    onnxruntime = pytest.importorskip("onnxruntime")
    parser = pytest.importorskip("onnx.parser")
    rng = np.random.default_rng(0)
    x = awkward.values(rng, (2, 19, 38, 50), "f4")
    boxes = awkward.random_boxes(rng, 500, x.shape).astype(np.float32)
    boxes[:, 1:] /= scale
    levels = [(6, 6), (3, 3), (2, 5), (1, 1)]
    ours = sppool.split(sppool.spp_regions(x, boxes, levels, scale=scale), levels)
    for grid, level in zip(levels, ours, strict=True):
        model = parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 17]>
            pool (float[N, C, H, W] x, float[K, 5] boxes) => (float[K, C, A, B] y) {{
                y = MaxRoiPool <pooled_shape = {list(grid)}, spatial_scale = {scale:f}> (x, boxes)
            }}""")
        session = onnxruntime.InferenceSession(model.SerializeToString())
        assert np.array_equal(level, session.run(None, {"x": x, "boxes": boxes})[0])


TORCHVISION = dict(np.load(REFERENCE / "torchvision.npz"))


@pytest.mark.parametrize(
    "name", [name for name in TORCHVISION if f"{name} gradient" in TORCHVISION]
)
def test_torchvision_s_boxes_and_gradients(isa, name):
    x, boxes, grad = (TORCHVISION[key] for key in ("x", "boxes", "grad"))
    projection, ratio = name.split()
    options = {
        "levels": [(3, 4)],
        "scale": 1 / 8,
        "projection": projection,
        "sampling_ratio": int(ratio),
    }
    y = sppool.spp_regions(x, boxes, **options)
    np.testing.assert_allclose(y, TORCHVISION[name].reshape(y.shape), atol=2e-6)
    gradient = sppool.spp_regions_backward(x, boxes, grad.reshape(y.shape), **options)
    np.testing.assert_allclose(gradient, TORCHVISION[f"{name} gradient"], 1e-5, 1e-6)


def test_the_recipe_for_a_feature_pyramid_is_multi_scale_roi_align():
    recipe = {}
    exec(next(block for block in BLOCKS.values() if "def pool_pyramid" in block), recipe)
    maps = [TORCHVISION[f"map {i}"] for i in range(4)]
    y = recipe["pool_pyramid"](maps, [TORCHVISION["pyramid boxes"]])
    np.testing.assert_allclose(y, TORCHVISION["pyramid"], atol=2e-6)


def test_onnx_s_own_cases_of_roi_align():
    ran = 0
    for case in onnx_cases():
        node = case.model.graph.node[0]
        own = {each.name: each.i or each.f or each.s for each in node.attribute}
        if node.op_type == "RoiAlign" and own.get("mode") != b"max":
            (x, corners, samples), (y,) = case.data_sets[0]
            aligned = own["coordinate_transformation_mode"] == b"half_pixel"
            actual = sppool.spp_regions(
                *(x, np.column_stack([samples, corners]), [y.shape[2:]]),
                scale=own["spatial_scale"],
                projection="roi_align" if aligned else "roi_align_legacy",
                sampling_ratio=own["sampling_ratio"],
            )
            np.testing.assert_allclose(actual.reshape(y.shape), y, case.rtol, 1e-4)
            ran += 1
    assert ran >= 2
