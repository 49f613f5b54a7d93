"""LiteRT, which runs XNNPACK. It takes only float32 with its channels last."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from refusals import Unsupported, require


def padding_for(size, bins, kernel, stride, before):
    """The one of LiteRT's two paddings that gives this window, if any."""
    kinds = set()
    if before == 0 and (size - kernel) // stride + 1 == bins:
        kinds.add(schema.Padding.VALID)
    if -(-size // stride) == bins and max((bins - 1) * stride + kernel - size, 0) // 2 == before:
        kinds.add(schema.Padding.SAME)
    return kinds


class Graph:
    def __init__(self):
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []

    def tensor(self, shape):
        tensor = schema.TensorT()
        tensor.shape, tensor.type, tensor.buffer = list(shape), schema.TensorType.FLOAT32, 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add(self, name, kind, inputs, shape, **settings):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        operator.builtinOptions = getattr(schema, f"{kind}T")()
        vars(operator.builtinOptions).update(settings)
        operator.inputs, operator.outputs = inputs, [self.tensor(shape)]
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0]

    def serialise(self, source, results):
        self.graph.inputs, self.graph.outputs = [source], results
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def litert_model(case, x, nests):
    graph, (samples, channels, *shape) = Graph(), x.shape
    maps, levels = graph.tensor([samples, *shape, channels]), {}
    name = "MAX_POOL_2D" if case.reduce == "max" else "AVERAGE_POOL_2D"
    for bins, parent, window in case.steps(shape, nests):
        sizes, grid = case.grid(parent) if parent else shape, case.grid(bins)
        strides = [
            s if n > 1 else size for s, n, size in zip(window.stride, grid, sizes, strict=True)
        ]
        axes = zip(sizes, grid, window.kernel, strides, window.padding, strict=True)
        paddings = set.intersection(*[padding_for(*axis) for axis in axes])
        require(paddings)
        levels[bins] = graph.add(
            *(
                name,
                "Pool2DOptions",
                [levels[parent] if parent else maps],
                [samples, *grid, channels],
            ),
            **dict(
                zip(
                    ["filterHeight", "filterWidth", "strideH", "strideW"],
                    [*window.kernel, *strides],
                    strict=True,
                )
            ),
            padding=max(paddings),
        )
    rows = []
    for bins in case.levels:
        flat = [samples, channels * int(np.prod(case.grid(bins)))]
        rows.append(graph.add("RESHAPE", "ReshapeOptions", [levels[bins]], flat, newShape=flat))
    width = sum(graph.graph.tensors[row].shape[1] for row in rows)
    if len(rows) > 1:
        rows = [graph.add("CONCATENATION", "ConcatenationOptions", rows, [samples, width], axis=1)]
    return graph.serialise(maps, rows)


def litert_peer(copies, nests):
    """Unless it `copies`, the input is already in its buffer, as if an earlier layer wrote it."""

    def prepare(case, x, threads):
        require((case.memory, case.order, case.dtype, x.ndim) == ("last", "bin", "float32", 4))
        if case.reduce not in ("max", "mean") or case.scheme == "caffe":
            raise Unsupported
        interpreter = Interpreter(model_content=litert_model(case, x, nests), num_threads=threads)
        interpreter.allocate_tensors()
        source, stored = interpreter.get_input_details()[0]["index"], np.moveaxis(x, 1, -1)
        interpreter.set_tensor(source, stored)
        read = interpreter.tensor(interpreter.get_output_details()[0]["index"])
        if copies:
            return lambda: interpreter.set_tensor(source, stored) or interpreter.invoke() or read()
        return lambda: interpreter.invoke() or read()

    return prepare
