"""Layouts: from the axes that a user names to (N, C, *spatial)."""

import functools
from collections.abc import Sequence
from typing import Any

SPATIAL_AXES = "DHWL"
LAYOUTS_BY_NDIM = {1: "NCL", 2: "NCHW", 3: "NCDHW"}
COMMON_LAYOUTS = ["L", "HW", "CL", "NL", "CHW", "HWC", "NHW", "NCL", "NLC"]
COMMON_LAYOUTS += ["NCHW", "NHWC", "NCDHW", "NDHWC"]


class Layout:
    def __init__(self, name: str) -> None:
        self.name = name
        self.rank = len(name)
        self.batched = "N" in name
        self.spatial = [axis for axis in SPATIAL_AXES if axis in name]
        self.ndim = len(self.spatial)
        # Which spatial axis comes first in an array, which second, and so on.
        self.stored = [self.spatial.index(axis) for axis in name if axis in SPATIAL_AXES]
        # Where N, C and the spatial axes are, or -1.
        self.axes = tuple([name.find(axis) for axis in ["N", "C", *self.spatial]])
        missing = [axis for axis in "NC" if axis not in name]
        self.new_axes = (None,) * len(missing)
        self.order = tuple([*missing, *name].index(axis) for axis in ["N", "C", *self.spatial])
        self.standard = self.order == tuple(range(self.rank))

    @functools.cached_property
    def memory_orders(self) -> list[tuple[list[int], list[int]]]:
        """With channels first, and last: the axes slowest first, and what undoes that order."""
        orders = []
        for names in f"NC{SPATIAL_AXES}", f"N{SPATIAL_AXES}C":
            stored = [self.name.index(axis) for axis in names if axis in self.name]
            orders.append((stored, list(map(stored.index, range(self.rank)))))
        return orders

    def shape_of(
        self, shape: tuple[int, ...], name: str = "x", *, spatial: int = 0, batched: bool = False
    ) -> tuple[int, ...]:
        """Return (N, C, *spatial). The keywords say what a layout must have for the caller."""
        if len(shape) != self.rank:
            fitting = [
                f'"{other.name}"'
                for other in map(_parse, COMMON_LAYOUTS)
                if other.rank == len(shape)
                and spatial in (0, other.ndim)
                and other.batched >= batched
            ]
            raise ValueError(
                f'{name} has shape {shape}, but layout="{self.name}" names {self.rank} axes; '
                + (f"try layout={' or '.join(fitting)}" if fitting else "reshape it")
            )
        return shape if self.standard else tuple([(*shape, 1)[axis] for axis in self.axes])

    def arrange[Item](self, items: Sequence[Item]) -> tuple[Item, ...]:
        """Put what belongs to N, C and each spatial axis in the order of an array's axes."""
        return tuple(items[self.axes.index(axis)] for axis in range(self.rank))

    def view(self, x: Any) -> Any:
        """View a numpy or Dask array as (N, C, *spatial)."""
        return x if self.standard else x[self.new_axes].transpose(self.order)

    def restore(self, x: Any) -> Any:
        """Undo `view`."""
        if self.standard:
            return x
        return x.transpose(list(map(self.order.index, range(x.ndim))))[(0,) * len(self.new_axes)]

    def with_batch(self, batched: bool) -> Layout:
        if batched == self.batched:
            return self
        return _parse("N" + self.name if batched else self.name.replace("N", ""))

    def of_item(self, rank: int) -> Layout:
        """An item of a list may have the N axis or not."""
        other = self.with_batch(not self.batched) if rank != self.rank else self
        return other if other.rank == rank else self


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
    if layout is None:
        return _parse("NCHW")
    if not isinstance(layout, str):
        raise TypeError(f'layout must be a string such as "NCHW", not {layout!r}')
    return _parse(layout)
