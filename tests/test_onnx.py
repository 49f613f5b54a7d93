"""A plain torch.onnx.export of the layer, run in ONNX Runtime and OpenVINO."""

import importlib.util
import itertools
import os

import awkward
import numpy as np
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


def in_openvino(model):
    if importlib.util.find_spec("openvino_telemetry") and not os.environ.get("SPPOOL_NO_SKIPS"):
        pytest.skip("OpenVINO would report its use; uninstall openvino-telemetry")
    assert not importlib.util.find_spec("openvino_telemetry")
    core = pytest.importorskip("openvino").Core()
    compiled = core.compile_model(
        core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return lambda **inputs: compiled(inputs)[0]


RUNTIMES = in_onnxruntime, in_openvino


def check(run, x, options, **padding):
    actual = run(x=x, **padding)
    try:
        expected = sppool.spp(x, **options, **padding)
    except ValueError:
        assert np.isnan(actual).all()
        return
    tolerance = 1e-5 * options["reduce"].endswith("mean")
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    ("scheme", "ndim", "reduce"),
    [
        pytest.param(*case, marks=[pytest.mark.slow] * (case[:2] != ("auto", 2)))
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
@pytest.mark.parametrize("reduce", ["mean", "nanmax", "nanmean"])
def test_nan_cells(reduce):
    options = {"levels": LEVELS, "reduce": reduce}
    model = export(SpatialPyramidPooling(**options), torch.ones(2, 3, 12, 24))
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 9), np.float32)
    x[x > 0.3] = np.nan
    for runtime in RUNTIMES:
        check(runtime(model), x, options)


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
