import copy
import pickle

import awkward
import numpy as np
import pytest

import sppool

torch = pytest.importorskip("torch")
from sppool._torch_operator import portable  # noqa: E402
from sppool.torch import SpatialPyramidPooling  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("order", awkward.ORDERS)
@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("scheme", awkward.SCHEMES)
@pytest.mark.parametrize("shape", [(13,), (13, 10), (7, 8, 10)])
def test_both_paths_give_spp_s_features_and_gradients(shape, scheme, reduce, order):
    options = {"reduce": reduce, "scheme": scheme, "order": order}
    x = torch.randn(2, 3, *shape).relu().requires_grad_()
    ours = SpatialPyramidPooling((3, 1), **options)(x)
    layout = ["NCL", "NCHW", "NCDHW"][len(shape) - 1]
    assert np.array_equal(ours.detach(), sppool.spp(x, (3, 1), layout=layout, **options))
    twin = portable(x, [3] * len(shape) + [1] * len(shape), *options.values())
    torch.testing.assert_close(twin, ours)
    grad = torch.rand_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, grad) for y in (twin, ours)))


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_bfloat16_and_other_devices(reduce):
    layer, x = SpatialPyramidPooling([(1, 4), 2], reduce=reduce), torch.randn(2, 3, 9, 7).bfloat16()
    torch.testing.assert_close(layer(x), layer(x.float()).bfloat16())
    arguments = [1, 4, 2, 2], reduce, "solver", "level"
    torch.library.opcheck(torch.ops.sppool.spp.default, (x.requires_grad_(), *arguments))
    gradients = [torch.autograd.grad(layer(each).sum(), x) for each in (x, x.float())]
    torch.testing.assert_close(*gradients)
    assert layer(x.to("meta")).shape == (2, 24)
    with pytest.raises(TypeError, match="float32"):
        sppool.spp(x)


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_opcheck_and_gradcheck(reduce, memory):
    x = torch.randn(2, 3, 7, 5, dtype=torch.float64).to(memory_format=memory).requires_grad_()
    arguments = [4, 4, 1, 2], reduce, "solver", "level"
    torch.library.opcheck(torch.ops.sppool.spp.default, (x, *arguments))
    torch.library.opcheck(torch.ops.sppool.spp.default, ((x.detach() * 9).short(), *arguments))
    grad = torch.rand(2, 54, dtype=torch.float64)
    torch.library.opcheck(torch.ops.sppool.spp_backward.default, (x.detach(), grad, *arguments))
    layer = SpatialPyramidPooling((4, 2), reduce=reduce)
    assert torch.autograd.gradcheck(layer, x, check_forward_ad=True)
    jacobian = torch.autograd.functional.jacobian(layer, x)
    for transform in torch.func.jacfwd, torch.func.jacrev:
        torch.testing.assert_close(transform(layer)(x), jacobian)
    assert torch.autograd.gradgradcheck(layer, x)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("scheme", "dtype"),
    [("solver", torch.float32), (awkward.scattered, torch.float32), ("adaptive", torch.bfloat16)],
)
def test_one_compilation_serves_every_size(scheme, dtype, backend):
    torch.compiler.reset()
    model = torch.nn.Sequential(
        torch.nn.ReLU(), SpatialPyramidPooling(scheme=scheme), torch.nn.Linear(42, 1)
    )
    compiled = torch.compile(model.to(dtype), dynamic=True, fullgraph=True, backend=backend)
    for number, shape in enumerate([(9, 11), (13, 7), (5, 30)]):
        x = torch.randn(4, 2, *shape, dtype=dtype, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            actual = compiled(x)
        expected = model(x)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))


def test_tensors_are_not_copied():
    huge = torch.ones(1, 1, 1, 64).expand(1, 1, 2**40, 64)
    first_rows = SpatialPyramidPooling(1, scheme=lambda size, bins: [(0, 2)])
    assert first_rows(huge).tolist() == [[1]]
    assert sppool.spp(huge, sizes=[4, 4]).shape == (1, 21)


def test_the_layer_pickles_and_prints_like_its_constructor():
    layer, x = SpatialPyramidPooling([(1, 4), np.int64(2)], reduce="mean"), torch.randn(1, 2, 8, 8)
    text = (
        "SpatialPyramidPooling(levels=((1, 4), 2), reduce='mean', scheme='solver', order='level')"
    )
    assert repr(layer) == text
    for original in layer, SpatialPyramidPooling(scheme=awkward.scattered):
        for twin in pickle.loads(pickle.dumps(original)), copy.deepcopy(original):
            assert torch.equal(twin(x), original(x))


def test_errors():
    with pytest.raises(ValueError, match="levels"):
        SpatialPyramidPooling((0,))
    with pytest.raises(ValueError, match="spatial axes"):
        SpatialPyramidPooling()(torch.ones(8, 8))
    with pytest.raises(ValueError, match="spatial axes"):
        SpatialPyramidPooling([(1, 2)])(torch.ones(1, 1, 8))
    with pytest.raises(ValueError, match="adaptive"):
        SpatialPyramidPooling()(torch.ones(1, 1, 3, 3))
