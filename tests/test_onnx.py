"""A plain torch.onnx.export of the layer, run in ONNX Runtime and OpenVINO."""

import importlib.util
import itertools
import os

import awkward
import numpy as np
import oracle
import pytest

import sppool

torch = pytest.importorskip("torch")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")
from sppool.torch import SpatialPyramidPooling  # noqa: E402

LEVELS = (4, 3, 1)
SIZES = {1: range(1, 41), 2: [1, 2, 3, 5, 7, 9, 13, 30], 3: [1, 4, 5, 10]}


def export(layer, x, dynamic=True, **padding):
    free = torch.export.Dim.DYNAMIC
    layout = layer.layout or "NCDHW"
    shapes = {"x": {axis: free for axis in range(x.ndim) if layout[axis] != "C"}}
    for name, value in padding.items():
        shapes[name] = dict.fromkeys(range(value.ndim if name == "mask" else 1), free)
    program = torch.onnx.export(
        layer.eval(),
        (x,),
        kwargs=padding,
        dynamic_shapes=shapes if dynamic else None,
        verbose=False,
    )
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    return program.model_proto.SerializeToString()


def in_onnxruntime(model):
    session = onnxruntime.InferenceSession(model)
    return lambda **inputs: session.run(None, inputs)[0]


def import_openvino():
    if importlib.util.find_spec("openvino_telemetry") and not os.environ.get("SPPOOL_NO_SKIPS"):
        pytest.skip("OpenVINO would report its use; uninstall openvino-telemetry")
    assert not importlib.util.find_spec("openvino_telemetry")
    return pytest.importorskip("openvino")


def in_openvino(model):
    core = import_openvino().Core()
    compiled = core.compile_model(
        core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return lambda **inputs: compiled(inputs)[0]


def in_opencv(model):
    net = pytest.importorskip("cv2").dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    return lambda x: net.setInput(x) or net.forward()


RUNTIMES = in_onnxruntime, in_openvino


def check(run, x, options, **padding):
    actual = run(x=x, **padding)
    try:
        expected = sppool.spp(x, **options, **padding)
    except ValueError:
        assert np.isnan(actual).all()
        return
    tolerance = 0 if oracle.selects(options["reduce"]) else 1e-5
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def marks_for(scheme, ndim, reduce):
    """An export takes seconds, so .ci/run tries each scheme only once."""
    if (scheme, ndim) == ("auto", 2):
        return []
    index = awkward.SCHEMES.index(scheme)
    is_sampled = (ndim, reduce) == (1 + index % 3, ["max", "mean"][index % 2])
    return [pytest.mark.slow, *[pytest.mark.exhaustive] * (not is_sampled)]


@pytest.mark.parametrize(
    ("scheme", "ndim", "reduce"),
    [
        pytest.param(*case, marks=marks_for(*case))
        for case in itertools.product(awkward.SCHEMES, [1, 2, 3], ["max", "mean"])
    ],
)
def test_one_file_serves_every_size(scheme, ndim, reduce):
    order = awkward.ORDERS[(awkward.SCHEMES.index(scheme) + ndim) % 3]
    options = {"levels": LEVELS, "scheme": scheme, "reduce": reduce, "order": order}
    model = export(SpatialPyramidPooling(**options), torch.ones(2, 3, *[12, 24, 36][:ndim]))
    options["layout"], rng = ["NCL", "NCHW", "NCDHW"][ndim - 1], np.random.default_rng(0)
    for runtime in RUNTIMES:
        run = runtime(model)
        for shape in itertools.product(SIZES[ndim], repeat=ndim):
            check(run, rng.standard_normal((rng.integers(1, 4), 3, *shape), np.float32), options)


@pytest.mark.parametrize("kind", ["sizes", "mask"])
@pytest.mark.parametrize(
    ("layout", "reduce", "scheme"),
    [
        ("NLC", "mean", "solver"),
        pytest.param("NCHW", "max", "solver", marks=pytest.mark.slow),
        pytest.param("NHWC", "mean", "caffe", marks=pytest.mark.slow),
        pytest.param("NCDHW", "max", "adaptive", marks=pytest.mark.slow),
    ],
)
def test_padding_as_an_input_of_the_graph(layout, reduce, scheme, kind):
    rng, ndim = np.random.default_rng(0), len(layout) - 2

    def padded(samples, shape):
        x = rng.standard_normal((samples, 3, *shape), np.float32)
        sizes = rng.integers(1, np.add(shape, 1), (samples, ndim))
        mask = np.zeros(x[:, 0].shape, np.int64)
        for sample, size in zip(mask, sizes, strict=True):
            sample[tuple(slice(-length, None) for length in size)] = 1
        x = np.ascontiguousarray(np.moveaxis(x, 1, layout.index("C")))
        return x, {"sizes": sizes, "mask": mask}[kind]

    options = {"levels": LEVELS, "reduce": reduce, "scheme": scheme, "layout": layout}
    x, padding = map(torch.from_numpy, padded(2, [12, 24, 36][:ndim]))
    model = export(SpatialPyramidPooling(**options), x, **{kind: padding})
    for runtime in RUNTIMES:
        run = runtime(model)
        for _ in range(30):
            x, padding = padded(4, rng.integers(1, 20, ndim))
            padding[1], padding[2] = 0, padding[2] + 20
            y = run(x=x, **{kind: padding})
            for i in range(4):
                check(
                    lambda row=y[i, None], **_: row, x[i, None], options, **{kind: padding[i, None]}
                )


@pytest.mark.slow
@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_nan_and_infinite_cells(reduce, dynamic):
    options = {"levels": LEVELS, "reduce": reduce}
    x = np.random.default_rng(0).standard_normal((2, 5, 7, 9), np.float32)
    x[:, 0][x[:, 0] > 0.3] = x[0, 1, 3, 3] = x[0, 2, 0, 0] = np.nan
    x[1, 1:] = np.reshape([-np.inf, np.inf, np.finfo("f4").min / 64, np.nan], (4, 1, 1))
    model = export(SpatialPyramidPooling(**options), torch.from_numpy(x), dynamic)
    for runtime in RUNTIMES if dynamic else [*RUNTIMES, in_opencv]:
        check(runtime(model), x, options)


@pytest.mark.slow
@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
def test_after_an_operator_that_a_runtime_may_fuse(reduce):
    options = {"levels": LEVELS, "reduce": reduce}
    x = np.random.default_rng(0).standard_normal((2, 5, 7, 9), np.float32)
    x[0, 0, 0, 0] = x[1, 1] = np.nan
    layer = SpatialPyramidPooling(**options)
    layer.register_forward_pre_hook(lambda layer, inputs: inputs[0].abs())
    model = export(layer, torch.from_numpy(x), dynamic=False)
    for runtime in *RUNTIMES, in_opencv:
        np.testing.assert_allclose(runtime(model)(x=x), sppool.spp(abs(x), **options), 1e-5)


@pytest.mark.slow
def test_a_custom_scheme_exports_only_at_a_fixed_size():
    options = {"levels": LEVELS, "reduce": "max", "scheme": awkward.scattered}
    layer, x = SpatialPyramidPooling(**options), torch.randn(2, 3, 12, 9)
    check(in_onnxruntime(export(layer, x, dynamic=False)), x.numpy(), options)
    with pytest.raises(Exception, match="only at a fixed size"):
        export(layer, x)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "reduce"), [(torch.float32, "mean"), (torch.int16, "max")])
def test_an_example_of_one_cell(dtype, reduce):
    options, x = (
        {"levels": LEVELS, "reduce": reduce},
        torch.arange(210).reshape(2, 3, 5, 7).to(dtype),
    )
    layer, example = SpatialPyramidPooling(**options).eval(), x[..., :1, :1].clone()
    program = torch.onnx.export(layer, (example,), dynamic_shapes=[{2: "h", 3: "w"}], verbose=False)
    check(in_onnxruntime(program.model_proto.SerializeToString()), x.numpy(), options)


@pytest.mark.filterwarnings("ignore")
def test_the_old_exporter_is_told_of_the_new_one(tmp_path):
    with pytest.raises(RuntimeError, match="dynamo=True"):
        torch.onnx.export(
            SpatialPyramidPooling(), torch.ones(1, 1, 5, 5), tmp_path / "x", dynamo=False
        )


def test_a_fixed_size_and_an_exported_program():
    options, x = {"levels": LEVELS, "reduce": "mean", "scheme": "caffe"}, torch.randn(2, 3, 13, 9)
    layer = SpatialPyramidPooling(**options)
    from_program = torch.onnx.export(torch.export.export(layer, (x,)), verbose=False)
    for model in export(layer, x, dynamic=False), from_program.model_proto.SerializeToString():
        check(in_onnxruntime(model), x.numpy(), options)


def operators_of(model):
    return [node.op_type for node in pytest.importorskip("onnx").load_from_string(model).graph.node]


@pytest.mark.parametrize(("reduce", "operator"), [("max", "MaxPool"), ("mean", "AveragePool")])
def test_at_a_fixed_size_a_level_is_the_framework_s_own_operator(reduce, operator):
    x = torch.randn(1, 8, 13, 10)
    model = export(SpatialPyramidPooling(reduce=reduce), x, dynamic=False)
    assert operator in operators_of(model)
    assert "Gather" not in operators_of(model)
    for runtime in *RUNTIMES, in_opencv:
        check(runtime(model), x.numpy(), {"reduce": reduce})


def test_the_default_pyramid_is_a_small_graph_at_changing_sizes():
    assert len(operators_of(export(SpatialPyramidPooling(), torch.ones(2, 3, 12, 24)))) < 260


@pytest.mark.slow
@pytest.mark.usefixtures("jit_trace")
@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_openvino_converts_the_module(reduce):
    openvino, layer = import_openvino(), SpatialPyramidPooling(reduce=reduce)
    model = openvino.convert_model(layer, example_input=torch.ones(2, 3, 13, 10))
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for shape in (2, 3, 13, 10), (1, 3, 5, 30):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        check(lambda x: compiled(x)[0], x, {"reduce": reduce})


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "bins"), [("adaptive", 1000), ("auto", 70_001), ("solver", 3)])
def test_long_signals(scheme, bins):
    options = {"levels": bins, "reduce": "max", "scheme": scheme, "layout": "NCL"}
    model = export(SpatialPyramidPooling(**options), torch.ones(2, 2, 200_000))
    for runtime in RUNTIMES:
        for length in 48_000, 2_200_001, 28_800_005:
            ramp = np.arange(length) % 9973
            check(runtime(model), np.stack([ramp, -ramp])[None].astype("f4"), options)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_long_means_stay_accurate(dynamic):
    layer = SpatialPyramidPooling(1, reduce="mean")
    for x in torch.full((2, 2, 160_000), 0.1), torch.full((2, 2, 400, 400), 0.1):
        for runtime in RUNTIMES:
            np.testing.assert_allclose(runtime(export(layer, x, dynamic))(x=x.numpy()), 0.1, 1e-5)
    x, sizes = torch.rand(2, 2, 4096) + 1, torch.tensor([8, 3])
    for runtime in RUNTIMES:
        y = runtime(export(layer, x, dynamic, sizes=sizes))(x=x.numpy(), sizes=sizes.numpy())
        np.testing.assert_allclose(y, layer(x, sizes), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("reduce", ["max", "min", "sum"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint32", "int64", "float16", "float64"])
def test_other_dtypes(dtype, reduce):
    x = awkward.values(np.random.default_rng(0), (2, 3, 7, 9), dtype)
    x = x >> 20 if dtype == "int64" else x
    options = {"reduce": reduce, "levels": LEVELS}
    model = export(SpatialPyramidPooling(**options), torch.from_numpy(x), dynamic=False)
    check(in_onnxruntime(model), x, options)


@pytest.mark.slow
def test_bfloat16_loads_and_uint64_is_refused():
    class Widening(torch.nn.Module):
        layout, pool = None, SpatialPyramidPooling()

        def forward(self, x):
            return self.pool(x.bfloat16()).float()

    x = torch.randn(2, 3, 7, 9).bfloat16().float()
    check(in_onnxruntime(export(Widening(), x)), x.numpy(), {"reduce": "max"})
    with pytest.raises(Exception, match="convert x to int64"):
        export(SpatialPyramidPooling(), torch.ones(2, 3, 7, 9, dtype=torch.uint64))
