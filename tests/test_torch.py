import copy
import dataclasses
import pickle
import tracemalloc

import awkward
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sppool

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from sppool.torch import SpatialPyramidPooling  # noqa: E402


def through_the_operator(layer, x, **padding):
    with torch.device("cpu"):  # under any mode, the layer shows itself as an operator
        return layer(x, **padding)


def on_the_gpu(layer, x, **padding):
    x = [each.cuda() for each in x] if isinstance(x, list) else x.cuda()
    return layer(x, **padding).cpu()


PATHS = {
    "eager": lambda layer, x, **padding: layer(x, **padding),
    "operator": through_the_operator,
    "tensor form": lambda layer, x, **padding: torch.func.vjp(lambda x: layer(x, **padding), x)[0],
}
if torch.cuda.is_available():
    PATHS["gpu"] = on_the_gpu


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("path", PATHS)
@given(st.data())
def test_every_path_gives_spp_s_features_and_gradients(path, data):
    x = data.draw(awkward.arrays(dtypes=["f4", "f8"], most_cells=2000))[:3]
    x = x.astype(x.dtype.newbyteorder("="), order="C")
    crops = [[slice(*sorted(data.draw(ends(size)))) for size in x.shape[2:]] for _ in x]
    kind = data.draw(st.sampled_from(["whole", "sizes", "mask"]))
    sizes = [[each.stop - each.start for each in crop] for crop in crops]
    options = data.draw(awkward.options(x.shape[2:], *sizes))
    view, options["layout"] = data.draw(awkward.in_any_layout(x))
    mask = np.zeros(x[:, 0].shape, int)
    for sample, crop in zip(mask, crops, strict=True):
        sample[tuple(crop)] = 1
    stored = [axis for axis in options["layout"] if axis not in "NC"]
    mask = mask.transpose(0, *(1 + sorted(stored).index(axis) for axis in stored))
    padding = {"whole": {}, "sizes": {"sizes": sizes}, "mask": {"mask": mask}}[kind]

    tensor = torch.from_numpy(view).requires_grad_()
    tensors = {name: torch.tensor(value) for name, value in padding.items()}
    y = PATHS[path](SpatialPyramidPooling(**options), tensor, **tensors)
    expected = sppool.spp(view, **options, **padding)
    exact = path in ("eager", "operator") or oracle.selects(options["reduce"])
    tolerance = 0 if exact else 1e-5
    np.testing.assert_allclose(y.detach(), expected, tolerance, tolerance, strict=True)
    if not np.isinf(x).any():
        grad = torch.rand_like(y)
        expected = sppool.spp_backward(view, grad, **options, **padding)
        np.testing.assert_allclose(torch.autograd.grad(y, tensor, grad)[0], expected, 1e-4)


def ends(size):
    return st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
def test_bfloat16(reduce, path):
    layer, x = SpatialPyramidPooling([(1, 4), 2], reduce=reduce), torch.randn(2, 3, 9, 7).bfloat16()
    y, wide = PATHS[path](layer, x.requires_grad_()), layer(x.float())
    torch.testing.assert_close(y, wide if "sum" in reduce else wide.bfloat16())
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (y, wide)))
    one = torch.ones(1, 1, 1, dtype=torch.bfloat16, requires_grad=True)
    y = PATHS[path](SpatialPyramidPooling(600, reduce=reduce, scheme="solver"), one)
    assert torch.autograd.grad(y.sum(), one)[0].item() == 600


def test_numpy_functions_give_float32_for_a_bfloat16_tensor():
    x = torch.randn(2, 3, 9, 7).bfloat16()
    calls = [
        lambda x: sppool.spp(x, reduce="mean"),
        lambda x: sppool.spp([x, x[0]]),
        lambda x: sppool.spp_regions(x, [[1, 0, 0, 5, 5]]),
        lambda x: sppool.spp_backward(x, torch.ones(2, 63, dtype=x.dtype)),
    ]
    for call in calls:
        np.testing.assert_allclose(call(x), call(x.float()), 1e-6, 1e-6, strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_means_of_huge_values(dtype):
    layer, x = SpatialPyramidPooling(reduce="mean"), torch.full((2, 1, 2, 9, 9), 1e38, dtype=dtype)
    for y in layer(x[0]), torch.vmap(layer)(x), PATHS["tensor form"](layer, x[0]):
        torch.testing.assert_close(y, torch.full_like(y, 1e38))


@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
def test_the_meta_device(reduce):
    layer, x = SpatialPyramidPooling(reduce=reduce), torch.empty(2, 3, 9, 7, device="meta")
    sizes, mask = torch.empty(2, 2, dtype=int, device="meta"), x[:, 0] > 0
    for padding in {}, {"sizes": sizes}, {"mask": mask}, {"sizes": [(4, 5), (9, 7)]}:
        y = layer(x.requires_grad_(), **padding)
        assert (y.shape, y.device) == ((2, 63), x.device)
        assert torch.autograd.grad(y.sum(), x)[0].shape == x.shape


def test_the_tensor_form_does_not_grow_with_the_bins():
    def count_operators(levels):
        layer = SpatialPyramidPooling(levels, scheme="adaptive")
        graph = make_fx(lambda x: PATHS["tensor form"](layer, x))(torch.ones(1, 2, 70, 70)).graph
        return len(graph.nodes)

    assert count_operators((8, 6)) == count_operators((64, 17))


@pytest.mark.parametrize("path", PATHS)
def test_lists(path):
    maps = [torch.randn(shape, requires_grad=True) for shape in [(3, 9, 2), (2, 3, 5, 8)]]
    y, grad = PATHS[path](SpatialPyramidPooling(), maps), torch.rand(3, 63)
    assert np.array_equal(y.detach(), sppool.spp(maps))
    expected = list(map(torch.from_numpy, sppool.spp_backward(maps, grad)))
    for create_graph in False, True:
        gradients = torch.autograd.grad(y, maps, grad, True, create_graph)
        torch.testing.assert_close(list(gradients), expected)


@pytest.mark.parametrize("path", PATHS)
def test_sizes_for_a_list(path):
    maps, sizes = [torch.randn(3, 9, 2), torch.randn(2, 3, 5, 8)], [(4, 1), (5, 8), (2, 3)]
    y = PATHS[path](SpatialPyramidPooling(), maps, sizes=list(map(torch.tensor, sizes)))
    assert np.array_equal(y, sppool.spp(maps, sizes=sizes))
    with pytest.raises(TypeError, match="one dtype"):
        PATHS[path](SpatialPyramidPooling(), [maps[0], maps[1].double()])


@pytest.mark.parametrize("order", awkward.ORDERS)
def test_split_keeps_tensors_and_their_gradients(order):
    class Levels(torch.nn.Module):
        def forward(self, x):
            return sppool.split(SpatialPyramidPooling((3, 1), order=order)(x), (3, 1), order=order)

    x = torch.randn(2, 5, 3, 3, requires_grad=True)
    compiled = torch.compile(Levels(), fullgraph=True, backend="eager")
    for model in Levels(), torch.export.export(Levels(), (x,)).module(), compiled:
        fine, _ = model(x)
        assert torch.equal(fine, x)
        assert torch.autograd.grad(fine.sum(), x)[0].eq(1).all()


def test_jagged_tensors():
    sentences = [torch.randn(length, 5, requires_grad=True) for length in (1, 9)]
    jagged = torch.nested.as_nested_tensor(sentences, layout=torch.jagged)
    y = SpatialPyramidPooling(layout="NLC")(jagged)
    assert np.array_equal(y.detach(), sppool.spp(sentences, layout="NLC"))
    assert torch.autograd.grad(y.sum(), sentences)[0].tolist() == [[7] * 5]


def small_network():
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3), SpatialPyramidPooling(), torch.nn.Linear(84, 2)
    )


@pytest.mark.filterwarnings("ignore")
def test_tracing_and_quantisation(jit_trace):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    model, x = small_network().eval(), torch.rand(2, 3, 12, 9)
    for traced in torch.fx.symbolic_trace(model), make_fx(model)(x), jit_trace(model, x):
        assert torch.equal(traced(1 - x), model(1 - x))
    # With another engine's settings, sums saturate on some CPUs.
    settings = get_default_qconfig_mapping(torch.backends.quantized.engine)
    prepared = quantize_fx.prepare_fx(model, settings, (x,))
    prepared(x)
    torch.testing.assert_close(quantize_fx.convert_fx(prepared)(x), model(x), atol=0.05, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_counting_flops(dtype):
    from torch.utils.flop_counter import FlopCounterMode

    model = small_network()
    with FlopCounterMode(display=False) as counter, torch.autocast("cpu", dtype):
        y = model(torch.rand(2, 3, 12, 9))
        y.sum().backward()
    assert y.dtype == dtype
    assert counter.get_total_flops() > 0
    assert model[0].weight.grad.abs().sum() > 0


def test_checkpointing():
    from torch.utils.checkpoint import checkpoint

    model, x = small_network(), torch.rand(2, 3, 12, 9, requires_grad=True)
    outputs = model(x), checkpoint(model, x, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in outputs))


def test_transforms_of_an_exported_layer():
    layer, x = SpatialPyramidPooling(), torch.randn(2, 3, 7, 9)
    exported, tangent = torch.export.export(layer, (x,)).module(), torch.randn_like(x)
    expected = torch.func.jvp(layer, (x,), (tangent,))
    assert expected[1].all()
    torch.testing.assert_close(torch.func.jvp(exported, (x,), (tangent,)), expected)


def test_compiling_vmap_and_padded_batches():
    layer, x = SpatialPyramidPooling(layout="NLC"), torch.randn(4, 2, 9, 3, requires_grad=True)
    sizes = torch.randint(1, 10, (4, 2))
    calls = [
        lambda x: torch.vmap(layer)(x),
        lambda x: torch.vmap(layer.forward)(x, sizes),
        lambda x: layer(x[0], mask=torch.arange(9) < sizes[0, :, None]),
        lambda x: layer([x[0], x[1, 0, :2]]),
    ]
    assert torch.equal(calls[1](x)[3], layer(x[3], sizes[3]))
    for call in calls:
        outputs = call(x), torch.compile(call, fullgraph=True, backend="aot_eager")(x)
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in outputs))


@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_opcheck_in_every_float_dtype(dtype, reduce):
    x, arguments = torch.randn(2, 3, 7, 5, dtype=dtype), ([4, 4, 1, 2], reduce, "solver", "level")
    sizes, grad = torch.tensor([[7, 2], [3, 5]]), torch.rand(2, 54, dtype=dtype)
    torch.library.opcheck(torch.ops.sppool.spp_backward.default, (x, grad, *arguments, sizes))
    torch.library.opcheck(torch.ops.sppool.spp.default, (x.requires_grad_(), *arguments, sizes))
    torch.library.opcheck(torch.ops.sppool.pool.default, (x, *arguments, None, None))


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
    torch.testing.assert_close(
        torch.autograd.functional.jacobian(layer, x, vectorize=True), jacobian
    )
    assert torch.autograd.gradgradcheck(layer, x)
    assert torch.autograd.gradgradcheck(lambda x: layer(x, sizes=[(7, 1), (5, 4)]), x)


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
    text = "SpatialPyramidPooling(levels=((1, 4), 2), reduce='mean', scheme='auto', order='level')"
    assert repr(layer) == text
    for original in layer, SpatialPyramidPooling(scheme=awkward.scattered):
        for twin in pickle.loads(pickle.dumps(original)), copy.deepcopy(original):
            assert torch.equal(twin(x), original(x))


@dataclasses.dataclass(slots=True)
class Leading:
    cells: int

    def __call__(self, size, bins):
        return [(0, self.cells)] * bins


@pytest.mark.parametrize("path", PATHS)
def test_a_scheme_with_slots(path):
    layer = copy.deepcopy(SpatialPyramidPooling(1, scheme=Leading(2)))
    assert PATHS[path](layer, torch.arange(5.0)[None, None]).item() == 1


def test_nanmax_gives_its_gradient_to_a_real_minus_infinity():
    for scheme in "solver", "adaptive":
        layer = SpatialPyramidPooling(1, reduce="nanmax", scheme=scheme)
        x = torch.tensor([[[torch.nan, -torch.inf]]])
        assert torch.func.grad(lambda x, layer=layer: layer(x).sum())(x).tolist() == [[[0, 1]]]


def test_second_derivatives_without_channels():
    x = torch.ones(2, 0, 5, 5, requires_grad=True)
    y = SpatialPyramidPooling()(x)
    assert torch.autograd.grad(y.sum(), x, create_graph=True)[0].shape == x.shape


def test_clips_of_many_lengths_leave_no_tables_behind():
    layer = SpatialPyramidPooling((7, 3), scheme="adaptive")
    gradient = torch.func.grad(lambda x: layer(x).sum())
    gradient(torch.ones(1, 1, 100))
    tracemalloc.start()
    for length in range(480_000, 480_025):
        gradient(torch.ones(1, 1, length))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 4 << 20


def test_errors():
    with pytest.raises(ValueError, match="levels"):
        SpatialPyramidPooling((0,))
    with pytest.raises(ValueError, match="spatial axes"):
        SpatialPyramidPooling()(torch.ones(8, 8))
    with pytest.raises(ValueError, match="spatial axes"):
        SpatialPyramidPooling([(1, 2)])(torch.ones(1, 1, 8))
    with pytest.raises(ValueError, match="adaptive"):
        SpatialPyramidPooling(scheme="paper")(torch.ones(1, 1, 3, 3))
    x = torch.ones(1, 1, 3, 3)
    with pytest.raises(TypeError, match="dequantize"):
        SpatialPyramidPooling()(torch.quantize_per_tensor(x, 0.1, 0, torch.quint8))
    with pytest.raises(TypeError, match="to_dense"):
        SpatialPyramidPooling()(x.to_sparse())
    for path in PATHS.values():
        with pytest.raises(ValueError, match="holes"):
            path(SpatialPyramidPooling(), x, mask=np.eye(3)[None])
