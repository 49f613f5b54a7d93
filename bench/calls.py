"""For each kind of call: how sppool makes it, how a peer does, and the floor under both."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import numpy_peer
import peers
import torch

import sppool
from sppool.torch import SpatialPyramidPooling


class Whole:
    """One array."""

    peers = tuple(peers.PEERS)

    def __init__(self, case):
        self.case, self.x = case, case.array()

    def ours(self, threads):
        x, (layout, levels, reduce, scheme, order) = self.x, self.case.options.values()
        return lambda: sppool.spp(
            x, levels, reduce=reduce, scheme=scheme, layout=layout, order=order, threads=threads
        )

    def peer(self, prepare, threads):
        return prepare(self.case, self.x, threads)

    def floor(self):
        return self.x.max


class Mixed(Whole):
    """Maps of different sizes. A graph fixes its windows, so it cannot take them."""

    peers = ("numpy", "torch", "torch-last")

    def __init__(self, case):
        self.case, self.sizes = case, case.sizes()
        if case.call == "sizes":
            self.x = case.array()
            self.maps = [self.x[i, None][(..., *map(slice, s))] for i, s in enumerate(self.sizes)]
        else:
            self.maps = [case.array((1, case.shape[1], *size)) for size in self.sizes.tolist()]

    def ours(self, threads):
        options = self.case.options | {"threads": threads}
        if self.case.call == "sizes":
            return lambda: sppool.spp(self.x, sizes=self.sizes, **options)
        if self.case.call == "list":
            return lambda: sppool.spp(self.maps, **options)
        return lambda: [sppool.spp(x, **options) for x in self.maps]

    def peer(self, prepare, threads):
        calls = [prepare(self.case, x, threads) for x in self.maps]
        return lambda: [call() for call in calls]

    def floor(self):
        return lambda: [x.max() for x in self.maps]


class Boxes(Whole):
    peers = ("onnxruntime", "openvino")

    def ours(self, threads):
        boxes, levels, order = self.case.box_table(), self.case.levels, self.case.order
        return lambda: sppool.spp_regions(
            self.x, boxes, levels, scale=1 / 16, order=order, threads=threads
        )

    def floor(self):
        shape = self.case.boxes, sppool.output_size(self.case.shape[1], self.case.levels)
        return lambda: np.ones(shape, self.case.dtype)


class Training(Whole):
    """Forward and backward."""

    peers = ("torch", "torch-last")

    def ours(self, threads):
        options = self.case.options
        if self.case.call == "layer":
            del options["layout"]
            tensor = torch.from_numpy(self.x)
            return peers.training_step(SpatialPyramidPooling(**options), lambda: tensor)
        forward = super().ours(threads)
        grad = np.ones_like(forward())
        return lambda: (forward(), sppool.spp_backward(self.x, grad, threads=threads, **options))[1]


class Lazy(Whole):
    peers = ("numpy", "torch")

    def __init__(self, case):
        super().__init__(case)
        self.lazy = dask.array.from_array(self.x, (8, *self.x.shape[1:]), name=False)

    def ours(self, threads):
        y = sppool.spp(self.lazy, threads=1, **self.case.options)
        return lambda: y.compute(num_workers=threads)

    def peer(self, prepare, threads):
        torch.set_num_threads(1)
        case = replace(self.case, memory="cropped")  # so that no format is prepared for free
        y = self.lazy.map_blocks(
            lambda block: np.asarray(prepare(case, block, 1)()),
            drop_axis=range(2, self.x.ndim),
            meta=np.empty((0, 0)),
        )
        return lambda: y.compute(num_workers=threads)


class CommandLine(Whole):
    peers = ("numpy",)

    def __init__(self, case):
        super().__init__(case)
        self.folder = tempfile.TemporaryDirectory()
        self.source, self.target = Path(self.folder.name, "x.npy"), Path(self.folder.name, "y.npy")
        np.save(self.source, self.x)

    def run(self, *words):
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
        return np.load(self.target)

    def ours(self, threads):
        flags = ["--levels", ",".join(map(str, self.case.levels)), "--threads", threads]
        return lambda: self.run("-m", "sppool", "pool", self.source, "-o", self.target, *flags)

    def peer(self, prepare, threads):
        edges = [[sppool.edges(s, bins) for s in self.x.shape[2:]] for bins in self.case.levels]
        return lambda: self.run(numpy_peer.__file__, self.source, self.target, json.dumps(edges))


CALLS = {"spp": Whole, "boxes": Boxes, "dask": Lazy, "cli": CommandLine}
CALLS |= dict.fromkeys(["list", "each", "sizes"], Mixed)
CALLS |= dict.fromkeys(["gradient", "layer"], Training)
