"""Layouts: from the axes that a user names to (N, C, *spatial)."""

import functools
from typing import Any

from sppool._checks import Array

SPATIAL_AXES = "DHWL"
LAYOUTS_BY_NDIM = {1: "NCL", 2: "NCHW", 3: "NCDHW"}
COMMON_LAYOUTS = ("L", "HW", "CL", "CHW", "HWC", "NHW", "NCL", "NCHW", "NHWC", "NCDHW", "NDHWC")


class Layout:
    def __init__(self, name: str) -> None:
        self.name = name
        self.rank = len(name)
        self.batched = "N" in name
        self.spatial = [axis for axis in SPATIAL_AXES if axis in name]
        self.ndim = len(self.spatial)
        missing = [axis for axis in "NC" if axis not in name]
        self._new_axes = (None,) * len(missing)
        self._order = tuple([*missing, *name].index(axis) for axis in ["N", "C", *self.spatial])
        self._standard = self._order == tuple(range(self.rank))

    def view(self, x: Array, name: str = "x") -> Array:
        """View `x`, a numpy or Dask array, as (N, C, *spatial)."""
        if x.ndim != self.rank:
            fitting = [f'"{layout}"' for layout in COMMON_LAYOUTS if len(layout) == x.ndim]
            raise ValueError(
                f'{name} has shape {x.shape}, but layout="{self.name}" names {self.rank} axes; '
                + (f"try layout={' or '.join(fitting)}" if fitting else "give it 1 to 5 axes")
            )
        return x if self._standard else x[self._new_axes].transpose(self._order)

    def restore(self, x: Array) -> Array:
        """Undo `view`."""
        axes = [self._order.index(axis) for axis in range(x.ndim)]
        return x if self._standard else x.transpose(axes)[(0,) * len(self._new_axes)]

    def of_item(self, item: Array) -> "Layout":
        """An item of a list may have the N axis or not."""
        if self.batched and item.ndim == self.rank - 1:
            return _parse(self.name.replace("N", ""))
        if not self.batched and item.ndim == self.rank + 1:
            return _parse("N" + self.name)
        return self


@functools.lru_cache(256)
def _parse(layout: str) -> Layout:
    name = layout.upper()
    axes = set(name)
    if len(axes) < len(name) or axes - {*"NC", *SPATIAL_AXES} or not 1 <= len(axes - {*"NC"}) <= 3:
        raise ValueError(
            f"layout={layout!r} is not valid; name each axis once, with an optional N and C and "
            'one to three of D, H, W and L, as in "NHWC"'
        )
    return Layout(name)


def get_layout(layout: Any) -> Layout:
    if not isinstance(layout, str):
        raise TypeError(f'layout must be a string such as "NCHW", not {layout!r}')
    return _parse(layout)
