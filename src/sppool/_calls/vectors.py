"""The length and the parts of pooled vectors."""

from typing import Any

import numpy as np

from sppool._arguments import checks
from sppool._arguments.checks import Grid, Levels
from sppool._arguments.inputs import as_array
from sppool._arguments.layout import get_layout
from sppool._pyramid import ORDERS, Order, split_levels


def _grids(levels: Levels, ndim: int | None, layout: str | None) -> tuple[Grid, ...]:
    if ndim is not None:
        ndim = checks.integer("ndim", ndim, most=3)
    if layout is None:
        return checks.grids(levels, ndim or 2)
    if ndim not in (None, get_layout(layout).ndim):
        raise ValueError(f"layout={layout!r} does not have ndim={ndim} spatial axes; pass just one")
    return checks.grids(levels, get_layout(layout).ndim)


def output_size(
    channels: int, levels: Levels = (4, 2, 1), *, layout: str | None = None, ndim: int | None = None
) -> int:
    """Return the length of one pooled vector.

    Maps have the spatial axes of `layout`, or `ndim` of them, or else two.

    >>> output_size(256, (4, 2, 1))
    5376
    >>> output_size(384, (4, 2, 1), layout="NLC")
    2688
    """
    bins = checks.count_bins(_grids(levels, ndim, layout))
    return checks.integer("channels", channels, least=0) * bins


def split(
    y: Any,
    levels: Levels = (4, 2, 1),
    *,
    order: Order = "level",
    layout: str | None = None,
    ndim: int | None = None,
) -> list[Any]:
    """Return a view of pooled vectors for each level, shaped (N, C, *grid).

    Pass the `levels`, `order` and `layout` that made `y`. The layout only says how many spatial
    axes there are, as `ndim` does. The views are of the kind of `y`: a tensor keeps its gradient.

    >>> import numpy as np
    >>> [level.shape for level in split(np.zeros((8, 15)), (2, 1))]
    [(8, 3, 2, 2), (8, 3, 1, 1)]
    """
    grids = _grids(levels, ndim, layout)
    bins = checks.count_bins(grids)
    if not hasattr(type(y), "swapaxes") or isinstance(y, np.matrix):
        y = as_array(y, "y")
    if y.ndim == 0 or y.shape[-1] % bins:
        raise ValueError(
            f"y has shape {tuple(y.shape)}, but with levels={levels!r} and {len(grids[0])} spatial "
            f"axes its last axis would be a multiple of {bins}; "
            "pass the levels and layout that made it"
        )
    return split_levels(y, grids, checks.choice("order", order, ORDERS))
