"""For each kind of call: how sppool makes it, how a peer does, and the floor under both."""

import functools
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import numpy_peer
import torch
import torch_peer
from cases import MIXED_CALLS
from floor import floors
from peers import PEERS
from refusals import require

import sppool
from sppool.sklearn import SpatialPyramidTransformer
from sppool.torch import RegionPooling, SpatialPyramidPooling


class Whole:
    """One array."""

    peers = tuple(name for name in PEERS if name not in ("da.coarsen", "torchvision"))
    takes_out = True

    def __init__(self, case):
        self.case, self.x = case, case.array()

    def ours(self, threads, out=None):
        x, (layout, levels, reduce, scheme, order) = self.x, self.case.options.values()
        return lambda: sppool.spp(
            x,
            levels,
            reduce=reduce,
            scheme=scheme,
            layout=layout,
            order=order,
            out=out,
            threads=threads,
        )

    def peer(self, prepare, threads):
        return prepare(self.case, self.x, threads)

    def floors(self):
        return floors([self.x], np.asarray(self.ours(1)()).nbytes)


class Mixed(Whole):
    """Maps of different sizes. A graph fixes its windows, so it cannot take them."""

    peers = ("numpy", "matrix product", "PyTorch", "PyTorch, channels last")

    def __init__(self, case):
        self.case, self.sizes = case, case.sizes()
        if case.call in ("sizes", "mask"):
            self.x = case.array()
            self.maps = [self.x[i, None][(..., *map(slice, s))] for i, s in enumerate(self.sizes)]
        else:
            self.maps = [case.array((1, case.shape[1], *size)) for size in self.sizes.tolist()]

    def mask(self):
        mask = np.zeros(self.x[:, 0].shape, np.int64)
        for sample, size in zip(mask, self.sizes, strict=True):
            sample[tuple(map(slice, size))] = 1
        return mask

    def masked_product(self):
        case = self.case
        require(
            (case.levels, case.reduce, case.dtype, case.memory) == ((1,), "mean", "float32", "last")
        )
        tokens, mask = np.moveaxis(self.x, 1, -1), self.mask()
        require(tokens.ndim == 3)

        def product():
            weights = mask.astype(np.float32)
            return (weights[:, None] @ tokens)[:, 0] / weights.sum(1, keepdims=True)

        return product

    def ours(self, threads, out=None):
        options = self.case.options | {"threads": threads, "out": out}
        if self.case.call == "mask":
            x, mask, (layout, levels, reduce, scheme, order, *_) = (
                self.x,
                self.mask(),
                options.values(),
            )
            return lambda: sppool.spp(
                x,
                levels,
                reduce=reduce,
                scheme=scheme,
                layout=layout,
                order=order,
                mask=mask,
                out=out,
                threads=threads,
            )
        if self.case.call == "sizes":
            return lambda: sppool.spp(self.x, sizes=self.sizes, **options)
        if self.case.call == "list":
            return lambda: sppool.spp(self.maps, **options)
        return lambda: [sppool.spp(x, **options) for x in self.maps]

    def peer(self, prepare, threads):
        if prepare in PEERS["matrix product"] and self.case.call == "mask":
            return self.masked_product()
        calls = [prepare(self.case, x, threads) for x in self.maps]
        return lambda: [call() for call in calls]

    def floors(self):
        return floors(self.maps, np.asarray(self.ours(1)()).nbytes)


class Boxes(Whole):
    """No peer has an operator for the means of boxes, so PyTorch pools their crops."""

    peers = ("ONNX Runtime", "OpenVINO", "torchvision", "PyTorch, channels last")

    def box_options(self):
        case = self.case
        options = {
            "levels": case.levels,
            "scale": 1 / 16,
            "reduce": case.reduce,
            "order": case.order,
        }
        if case.aligns:
            options |= {"projection": "roi_align", "sampling_ratio": case.sampling_ratio}
        return options

    def ours(self, threads, out=None):
        options = self.box_options() | {"layout": "NCHW", "out": out, "threads": threads}
        return functools.partial(sppool.spp_regions, self.x, self.case.box_table(), **options)

    def peer(self, prepare, threads):
        if prepare not in PEERS["PyTorch, channels last"]:
            return super().peer(prepare, threads)
        require(self.case.reduce == "mean" and not self.case.aligns)
        case, corners = (
            replace(self.case, boxes=0, scheme="adaptive"),
            self.case.box_table() // [1, *[16] * 4],
        )
        crops = [
            self.x[n, None, :, y1 : y2 + 1, x1 : x2 + 1]
            for n, x1, y1, x2, y2 in corners.astype(int)
        ]
        calls = [prepare(case, crop, threads) for crop in crops]
        return lambda: [call() for call in calls]

    def floors(self):
        """Boxes need not read all of the map."""
        bins = sppool.output_size(self.case.shape[1], self.case.levels)
        return floors([], self.case.boxes * bins * self.x.itemsize)


class BoxTraining(Boxes):
    """Forward and backward."""

    peers = ("torchvision",)
    takes_out = False

    def ours(self, threads):
        layer, boxes = RegionPooling(**self.box_options()), torch.from_numpy(self.case.box_table())
        tensor = torch_peer.as_tensor(self.x)
        return torch_peer.training_step(lambda x: layer(x, boxes), lambda: tensor)


class Training(Whole):
    """Forward and backward."""

    peers = ("PyTorch", "PyTorch, channels last")
    takes_out = False

    def floors(self):
        return floors([self.x], self.x.nbytes)

    def ours(self, threads):
        options = self.case.options
        if self.case.call == "layer":
            del options["layout"]
            tensor = torch_peer.as_tensor(self.x)
            return torch_peer.training_step(SpatialPyramidPooling(**options), lambda: tensor)
        forward = super().ours(threads)
        grad = np.ones_like(forward())
        return lambda: (forward(), sppool.spp_backward(self.x, grad, threads=threads, **options))[1]


class Transforming(Whole):
    takes_out = False

    def ours(self, threads):
        transformer = SpatialPyramidTransformer(**self.case.options, threads=threads).fit(self.x)
        return lambda: transformer.transform(self.x)


class Lazy(Whole):
    """For all contenders, only `compute` is timed."""

    peers = ("numpy", "PyTorch")
    takes_out = False

    def __init__(self, case):
        super().__init__(case)
        self.lazy = dask.array.from_array(self.x, self.chunks(), name=False)

    def chunks(self):
        return 8, *self.x.shape[1:]

    def ours(self, threads):
        y = sppool.spp(self.lazy, threads=1, **self.case.options)
        return lambda: y.compute(num_workers=threads)

    def peer(self, prepare, threads):
        torch.set_num_threads(1)
        case = replace(self.case, memory="cropped")  # so that no format is prepared for free
        calls = [prepare(case, self.x[first : first + 8], 1) for first in range(0, len(self.x), 8)]
        y = self.lazy.map_blocks(
            lambda block, block_id: torch_peer.as_array(calls[block_id[0]]()),
            drop_axis=range(2, self.x.ndim),
            meta=np.empty((0, 0)),
        )
        return lambda: y.compute(num_workers=threads)


class Tiles(Lazy):
    """One raster in tiles of 4 MiB."""

    peers = ("da.coarsen",)

    def chunks(self):
        return 1, 1, 1024, 1024

    def peer(self, prepare, threads):
        return prepare(self.case, self.lazy, threads)


class CommandLine(Whole):
    peers = ("numpy",)
    takes_out = False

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
        require(prepare is PEERS["numpy"][0])
        edges = self.case.edges(self.x.shape[2:])
        return lambda: self.run(numpy_peer.__file__, self.source, self.target, json.dumps(edges))


CALLS = {
    "spp": Whole,
    "boxes": Boxes,
    "box layer": BoxTraining,
    "sklearn": Transforming,
    "dask": Lazy,
    "tiles": Tiles,
    "cli": CommandLine,
}
CALLS |= dict.fromkeys(MIXED_CALLS, Mixed)
CALLS |= dict.fromkeys(["gradient", "layer"], Training)
