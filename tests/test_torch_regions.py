import pickle

import awkward
import numpy as np
import oracle
import pytest

import sppool

torch = pytest.importorskip("torch")
from sppool.torch import RegionPooling  # noqa: E402

RNG = np.random.default_rng(0)
X = awkward.values(RNG, (2, 5, 9, 12), "f4")
BOXES = awkward.random_boxes(RNG, 12, X.shape).astype("f4")
OPTIONS = [
    {"projection": "roi_align", "sampling_ratio": 2, "reduce": "mean"},
    {"projection": "roi_align_legacy", "order": "bin", "reduce": "mean"},
    {"projection": "paper", "order": "channel"},
    {"projection": "slice", "reduce": "min"},
    *[{"reduce": reduce} for reduce in awkward.REDUCTIONS],
]


def boxes_for(options):
    return BOXES.clip(0) if options.get("projection") == "slice" else BOXES


@pytest.mark.parametrize("path", ["eager", "compiled", "exported"])
@pytest.mark.parametrize("options", OPTIONS[:6], ids=str)
def test_values_and_gradients(options, path):
    boxes, options = boxes_for(options), {"levels": (3, 2), "scale": 1} | options
    layer, x = RegionPooling(**options), torch.from_numpy(X).requires_grad_()
    if path == "compiled":
        torch.compiler.reset()
        layer = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    if path == "exported":
        free, example = torch.export.Dim.DYNAMIC, (torch.ones(2, 5, 7, 6), torch.ones(3, 5))
        shapes = {2: free, 3: free}, {0: free}
        layer = torch.export.export(layer, example, dynamic_shapes=shapes).module()
    y = layer(x, torch.from_numpy(boxes))
    oracle.assert_pooled(oracle.regions, y.detach().numpy(), X, boxes, **options)
    grad = torch.rand_like(y)
    expected = oracle.regions_backward(X, boxes, grad.numpy(), **options)
    np.testing.assert_allclose(torch.autograd.grad(y, x, grad)[0], expected, 1e-5)


@pytest.mark.parametrize("options", OPTIONS[:7], ids=str)
def test_gradcheck(options):
    layer, x = RegionPooling((2, 1), scale=1, **options), torch.from_numpy(X[:, :2]).double()
    assert torch.autograd.gradcheck(lambda x: layer(x, boxes_for(options)), x.requires_grad_())


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("projection", "reduce"), [("roi_pool", "max"), ("roi_align", "mean")])
def test_opcheck(projection, reduce, dtype, memory):
    x = torch.from_numpy(X).to(dtype, memory_format=memory)
    rest = torch.from_numpy(BOXES), [2, 3], [1.0], projection, 0, reduce, "level"
    grad = torch.rand(len(BOXES), 30, dtype=dtype)
    torch.library.opcheck(torch.ops.sppool.regions_backward.default, (grad, [x], *rest))
    torch.library.opcheck(torch.ops.sppool.regions.default, ([x.requires_grad_()], *rest))


def test_lists_of_maps_and_of_boxes_in_another_layout():
    maps = [torch.randn(9, 8, 3, requires_grad=True), torch.randn(2, 5, 4, 3, requires_grad=True)]
    boxes = [torch.tensor([[0.0, 0, 9, 9]]), torch.empty(0, 4), torch.tensor([[4.0, 0, 9, 7]] * 2)]
    options = {"levels": 2, "scale": (1 / 2, 1 / 4), "projection": "roi_align", "layout": "NHWC"}
    layer = pickle.loads(pickle.dumps(RegionPooling(**options)))
    for model in layer, torch.compile(layer, fullgraph=True, backend="aot_eager"):
        y = model(maps, boxes)
        assert np.array_equal(y.detach(), sppool.spp_regions(maps, boxes, **options))
        expected = sppool.spp_regions_backward(maps, boxes, torch.ones_like(y), **options)
        torch.testing.assert_close(
            torch.autograd.grad(y.sum(), maps), list(map(torch.from_numpy, expected))
        )


def test_what_it_cannot_do_gets_a_clear_error():
    layer, boxes = RegionPooling(scale=1, projection="roi_align"), torch.from_numpy(BOXES)
    x = torch.from_numpy(X).requires_grad_()
    with pytest.raises(TypeError, match=r"torchvision.ops.roi_align\(aligned=True\)"):
        layer(x.to("meta"), boxes)
    with pytest.raises(ValueError, match="detach"):
        layer(x, boxes.clone().requires_grad_())
    with pytest.raises(RuntimeError, match="first derivatives"):
        torch.autograd.grad(layer(x, boxes).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.func.grad(lambda x: layer(x, boxes).sum())(x)


def run_exported(layer, example, shapes, **inputs):
    pytest.importorskip("onnxscript")
    program = torch.onnx.export(layer.eval(), example, dynamic_shapes=shapes, verbose=False)
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    session = pytest.importorskip("onnxruntime").InferenceSession(
        program.model_proto.SerializeToString()
    )
    return session.run(None, inputs)[0]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(own, marks=[pytest.mark.slow] * (i not in (0, 4)))
        for i, own in enumerate(OPTIONS)
    ],
    ids=str,
)
def test_onnx_with_boxes_as_an_input(options):
    x, boxes, options = X.copy(), boxes_for(options), {"levels": [(3, 2)], "scale": 1} | options
    if "align" not in options.get("projection", ""):
        x[0, 0, :4], x[1, 1], x[:, 2, 4, 4] = np.nan, -np.inf, np.inf
    example, shapes = (torch.ones(2, 5, 7, 6), torch.ones(3, 5)), [{2: "h", 3: "w"}, {0: "boxes"}]
    y = run_exported(RegionPooling(**options), example, shapes, x=x, boxes=boxes)
    np.testing.assert_allclose(y, oracle.regions(x, boxes, **options), 1e-5, 1e-5, strict=True)


@pytest.mark.slow
def test_onnx_of_spans_and_of_a_list():
    options = {"levels": 2, "projection": "slice", "layout": "NLC", "scale": (1, 0.5)}
    maps, spans = [X[0], X[1, :3, :4]], np.float32([[4, 2, 9], [7, 0, 5], [5, 3, 3]])
    example = list(map(torch.from_numpy, maps)), torch.from_numpy(spans)
    y = run_exported(RegionPooling(**options), example, None, x_0=maps[0], x_1=maps[1], boxes=spans)
    assert np.array_equal(y, sppool.spp_regions(maps, spans, **options))
