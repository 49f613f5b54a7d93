"""Pooling a stored sample that is too large for one piece."""

import collections
import itertools
import math
from collections.abc import Callable

from sppool._arguments.checks import Array
from sppool._arguments.layout import Layout
from sppool._large import chunks
from sppool._large.tiles import Partial, merge_alike, pool_tile
from sppool._pyramid import Pyramid


def pool_tiles(
    pyramid: Pyramid,
    layout: Layout,
    read: Callable[[list[slice]], Array],
    slices: list[list[slice]],
    crops: Array,
    table: Array,
    threads: int | None,
) -> None:
    """Read each tile once, and finish each chunk of the result after its last tile."""
    options, starts = pyramid.options, [[each.start for each in axis] for axis in slices]
    tile_cells = math.prod([axis[0].stop for axis in slices])
    cut = chunks.cut_result(pyramid, slices[0][-1].stop, tile_cells)
    columns = list(itertools.accumulate([chunk.width for chunk in cut], initial=0))
    needs = [set().union(*chunks.tiles_of(chunk, pyramid, starts, crops)) for chunk in cut]
    needed_by = collections.defaultdict(list)
    for number, tiles in enumerate(needs):
        for tile in tiles:
            needed_by[tile].append(number)

    waiting: dict[int, list[Partial]] = collections.defaultdict(list)
    for tile in sorted(needed_by):
        cells = [axis[index] for axis, index in zip(slices, tile, strict=True)]
        corner = [each.start for each in cells]
        partials = pool_tile(layout.view(read(cells)), corner, crops, options, threads)
        for number in needed_by[tile]:
            chunk = cut[number]
            waiting[number] = merge_alike(
                waiting[number] + chunks.gather(chunk, options, partials), pyramid.reduction
            )
            needs[number].remove(tile)
            if not needs[number]:
                table[:, columns[number] : columns[number + 1]] = chunks.finish(
                    chunk, options, crops, table.dtype, len(table), waiting.pop(number)
                )
