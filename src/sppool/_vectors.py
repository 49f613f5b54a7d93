"""The length and the parts of pooled vectors."""

from typing import Any

from sppool import _checks
from sppool._checks import Array, Levels
from sppool._inputs import as_array, as_numbers, is_instance
from sppool._layout import LAYOUTS_BY_NDIM
from sppool._pyramid import Order, Pyramid, get_pyramid


def _pyramid(levels: Levels, ndim: int | None, layout: str | None, order: Order) -> Pyramid:
    if ndim is not None:
        ndim = _checks.integer("ndim", ndim, most=3)
        layout = LAYOUTS_BY_NDIM[ndim] if layout is None else layout
    pyramid = get_pyramid(levels, layout, "max", "auto", order)
    if ndim not in (None, pyramid.layout.ndim):
        raise ValueError(f"layout={layout!r} does not have ndim={ndim} spatial axes; pass just one")
    return pyramid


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
    bins = _pyramid(levels, ndim, layout, "level").bins
    return _checks.integer("channels", channels, least=0) * bins


def split(
    y: Any,
    levels: Levels = (4, 2, 1),
    *,
    order: Order = "level",
    layout: str | None = None,
    ndim: int | None = None,
) -> list[Array]:
    """Return a view of pooled vectors for each level, shaped (N, C, *grid).

    Pass the `levels`, `order` and `layout` that made `y`. The layout only says how many spatial
    axes there are, as `ndim` does.

    >>> import numpy as np
    >>> [level.shape for level in split(np.zeros((8, 15)), (2, 1))]
    [(8, 3, 2, 2), (8, 3, 1, 1)]
    """
    pyramid = _pyramid(levels, ndim, layout, order)
    y = as_numbers(y, "y") if is_instance(y, "torch", "Tensor") else as_array(y, "y")
    if y.ndim == 0 or y.shape[-1] % pyramid.bins:
        raise ValueError(
            f"y has shape {y.shape}, but with levels={levels!r} and {pyramid.layout.ndim} spatial "
            f"axes its last axis would be a multiple of {pyramid.bins}; "
            "pass the levels and layout that made it"
        )
    return pyramid.split(y)
