"""ONNX Runtime and OpenVINO, each with a graph that is built beforehand for the one shape."""

import importlib.util

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from refusals import Unsupported, require

if importlib.util.find_spec("openvino_telemetry"):
    raise ImportError("OpenVINO would report its use; run `pip uninstall openvino-telemetry`")

import openvino
import openvino.opset14 as ops

onnxruntime.set_default_logger_severity(4)


def feed(case, x):
    """The graph engines take an array as it lies in memory."""
    stored = np.moveaxis(x, 1, -1) if case.memory == "last" else x
    if stored.flags.c_contiguous and x.dtype.isnative:
        return lambda: stored
    return lambda: np.ascontiguousarray(stored, x.dtype.newbyteorder("="))


def onnx_level(case, shape, bins, window):
    kind = "MaxPool" if case.reduce == "max" else "AveragePool"
    if bins == 1:
        return f"Global{kind}", {}
    pads = [*window.padding, *case.padding_after(shape, bins, window)]
    attributes = {"kernel_shape": window.kernel, "strides": window.stride, "pads": pads}
    if case.reduce == "mean":
        attributes["count_include_pad"] = int(case.scheme == "caffe")
    return kind, attributes


def onnx_boxes(case, bins):
    if case.aligns:
        sides = {"output_height": bins, "output_width": bins}
        return "RoiAlign", sides | {"spatial_scale": 1 / 16, "sampling_ratio": case.sampling_ratio}
    require(case.reduce == "max")
    return "MaxRoiPool", {"pooled_shape": [bins, bins], "spatial_scale": 1 / 16}


def onnx_model(case, x, inputs, nests):
    nodes = []

    def add(kind, *sources, **attributes):
        nodes.append(helper.make_node(kind, sources, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    maps = "x"
    if case.memory == "last":
        maps = add("Transpose", maps, perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])
    if case.reduce == "mean" and x.dtype.kind != "f":
        maps = add("Cast", maps, to=onnx.TensorProto.FLOAT)
    pooled, levels = {None: maps}, []
    for bins in case.levels if case.boxes else ():
        kind, attributes = onnx_boxes(case, bins)
        pooled[bins] = add(kind, maps, *list(inputs)[1:], **attributes)
    for bins, parent, window in () if case.boxes else case.steps(x.shape[2:], nests):
        kind, attributes = onnx_level(
            case, case.grid(parent) if parent else x.shape[2:], bins, window
        )
        pooled[bins] = add(kind, pooled[parent], **attributes)
    for level in map(pooled.get, case.levels):
        if case.order == "bin":
            level = add("Transpose", level, perm=[0, *range(2, x.ndim), 1])
        levels.append(add("Flatten", level, axis=2 if case.order == "channel" else 1))
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
    ]
    output = helper.make_empty_tensor_value_info(add("Concat", *levels, axis=1))
    graph = helper.make_graph(nodes, "spp", described, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString()


def graph_inputs(case, x):
    require(case.reduce in ("max", "mean") and case.dtype != "bfloat16")
    array, boxes = feed(case, x), {"boxes": case.box_table()} if case.boxes else {}
    if case.aligns:
        table = boxes["boxes"]
        boxes = {"boxes": table[:, 1:].copy(), "samples": table[:, 0].astype(np.int64)}
    return lambda: {"x": array(), **boxes}


def onnxruntime_peer(bound, nests):
    def prepare(case, x, threads):
        inputs = graph_inputs(case, x)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = onnx_model(case, x, inputs(), nests)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        if not bound:
            return lambda: session.run(None, inputs())[0]
        if case.memory in ("swapped", "cropped"):
            raise Unsupported
        binding, held, y = session.io_binding(), inputs(), session.run(None, inputs())[0]
        for name, array in held.items():
            binding.bind_cpu_input(name, array)
        output = session.get_outputs()[0].name
        binding.bind_output(output, "cpu", 0, y.dtype.type, y.shape, y.ctypes.data)
        return lambda held=held: session.run_with_iobinding(binding) or y

    return prepare


def openvino_model(case, x, inputs):
    """Its own operators for adaptive bins and boxes, which are faster or which ONNX lacks."""
    parameters = [ops.parameter(a.shape, a.dtype, name=name) for name, a in inputs.items()]
    maps = parameters[0]
    if case.memory == "last":
        maps = ops.transpose(maps, [0, x.ndim - 1, *range(1, x.ndim - 1)])
    if case.reduce == "mean" and x.dtype.kind != "f":
        maps = ops.convert(maps, "f32")
    levels = []
    for bins in case.levels:
        grid = np.full(x.ndim - 2, bins, np.int32)
        if case.boxes:
            require(case.reduce == "max")
            level = ops.roi_pooling(maps, parameters[1], grid.tolist(), 1 / 16, "max")
        elif case.reduce == "max":
            level = ops.adaptive_max_pool(maps, grid, "i32").output(0)
        else:
            level = ops.adaptive_avg_pool(maps, grid)
        if case.order == "bin":
            level = ops.transpose(level, [0, *range(2, x.ndim), 1])
        levels.append(ops.reshape(level, [0, 0, -1] if case.order == "channel" else [0, -1], True))
    return openvino.Model([ops.concat(levels, -1)], parameters)


def openvino_peer(own_operators, nests=False):
    def prepare(case, x, threads):
        inputs, core = graph_inputs(case, x), openvino.Core()
        require(not own_operators or (case.boxes and not case.aligns) or case.scheme == "adaptive")
        # It computes in float32, which is not exact for these.
        require(case.dtype != "float64")
        if own_operators:
            model = openvino_model(case, x, inputs())
        else:
            model = core.read_model(onnx_model(case, x, inputs(), nests))
        config = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,
        }
        request = core.compile_model(model, "CPU", config).create_infer_request()
        return lambda: request.infer(inputs(), share_inputs=True, share_outputs=True)[0]

    return prepare
