"""Pooling boxes of stored arrays. Only the chunks that boxes touch are read, each about once."""

import bisect
import collections
import functools
import itertools
from typing import Any

import numpy as np

from sppool._arguments.checks import Array
from sppool._arguments.layout import Layout
from sppool._large.stores import Store, chunk_starts
from sppool._native import BoxCall

KEPT_BYTES = 128 << 20  # of chunks that a later box may need
LEAST_SIDE = 128  # cells that are read at once along an axis without chunks

# The chunks from a first up to a last: along the samples, and then each spatial axis.
_Chunks = tuple[tuple[int, int], ...]


class _ChunkReader:
    def __init__(self, store: Store, layout: Layout) -> None:
        self.store, self.layout = store, layout
        (samples, channels, *sizes) = layout.shape_of(store.shape)
        (by_sample, most), _, *spatial = chunk_starts(store, layout)
        self.cuts, cells = [[*by_sample, samples]], most * channels
        for (starts, largest), size in zip(spatial, sizes, strict=True):
            step = LEAST_SIDE if largest == 1 else 1
            self.cuts.append([*starts[::step], size])
            cells *= min(largest * step, size)
        kept = max(KEPT_BYTES // (cells * store.dtype.itemsize), 1)
        self.read_chunk = functools.lru_cache(kept)(
            functools.partial(_read, store, layout, self.cuts)
        )

    def chunks_of(self, extents: list[tuple[int, int]]) -> _Chunks:
        """A box without cells still gets the chunk at which it lies."""
        found = []
        for cuts, (start, stop) in zip(self.cuts, extents, strict=True):
            first = min(bisect.bisect_right(cuts, start), len(cuts) - 1) - 1
            found.append((first, max(bisect.bisect_left(cuts, stop), first + 1)))
        return tuple(found)

    def read(self, chunks: _Chunks) -> Array:
        indices = list(itertools.product(*itertools.starmap(range, chunks)))
        first = self.read_chunk(indices[0])
        if len(indices) == 1:
            return first
        corner = [cuts[start] for cuts, (start, _) in zip(self.cuts, chunks, strict=True)]
        samples, *sizes = (
            cuts[b] - cuts[a] for cuts, (a, b) in zip(self.cuts, chunks, strict=True)
        )
        channels = self.layout.shape_of(first.shape)[1]
        joined = np.empty(self.layout.arrange([samples, channels, *sizes]), first.dtype)
        for index in indices:
            axes = zip(self.cuts, index, corner, strict=True)
            own, *cells = (slice(cuts[i] - start, cuts[i + 1] - start) for cuts, i, start in axes)
            joined[self.layout.arrange([own, slice(None), *cells])] = self.read_chunk(index)
        return joined


def _read(store: Store, layout: Layout, cuts: list[list[int]], index: tuple[int, ...]) -> Array:
    samples, *cells = (slice(own[i], own[i + 1]) for own, i in zip(cuts, index, strict=True))
    return store[layout.arrange([samples, slice(None), *cells])]


def pool_stored_boxes(call: BoxCall, arrays: list[Any], result: Array, threads: int | None) -> None:
    if not result.size:
        return
    cells, first_sample = call.boxes.find_cells(), 0
    part = BoxCall(call.pyramid, [], None, call.shape, call.dtype)
    for array in arrays:
        layout = call.pyramid.layout.of_item(array.ndim)
        after = first_sample + layout.shape_of(array.shape)[0]
        own = range(*[bisect.bisect_left(cells, (sample,)) for sample in (first_sample, after)])
        if not isinstance(array, Store):
            part.boxes, part.origin = call.boxes.select(list(own)), (first_sample, 0, 0)
            part.pool([array], result, threads)
        elif own:
            reader, alike = _ChunkReader(array, layout), collections.defaultdict(list)
            for position in own:
                sample, top, bottom, left, right = cells[position]
                sides = [(top, bottom), (left, right)][-layout.ndim :]
                sample -= first_sample
                alike[reader.chunks_of([(sample, sample + 1), *sides])].append(position)
            for chunks in sorted(alike):
                sample, *corner = (
                    cuts[a] for cuts, (a, _) in zip(reader.cuts, chunks, strict=True)
                )
                part.boxes = call.boxes.select(alike[chunks])
                part.origin = first_sample + sample, [0, *corner][-2], corner[-1]
                part.pool([reader.read(chunks)], result, threads)
        first_sample = after
