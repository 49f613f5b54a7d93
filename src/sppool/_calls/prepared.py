"""Preparing a call: checking its array, list of arrays or padded batch, and laying their bins."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from sppool import _native
from sppool._arguments import crops as _crops
from sppool._arguments.checks import Array
from sppool._arguments.inputs import as_array, as_list
from sppool._arguments.masked import mask_of
from sppool._dtypes import FLOAT32, Dtype, float_dtype, is_real, native
from sppool._native import Call
from sppool._pyramid import Pyramid, get_pyramid
from sppool._reductions import Reduction

CHANNEL_COUNTS = (1, 3, 4)  # of pictures
LEAST_PICTURE_SIDE = 28


type View = Callable[[Any, str, Reduction], Any]  # from what a user passed, and its name


def as_it_is(x: Any, name: str, reduction: Reduction) -> Any:
    """The view of anything that has a shape and a dtype, and must not be read yet."""
    return x


def prepare(
    x: Any,
    levels: Any,
    reduce: Any,
    scheme: Any,
    layout: Any,
    order: Any,
    sizes: Any = None,
    mask: Any = None,
    view: View = as_array,
) -> tuple[Call, list[Any]]:
    """Return the call and the arrays of `x`. The call for a plain array is made only once."""
    key = None
    if sizes is None and x is not None:
        key = _native.key_of(x, levels, reduce, scheme, layout, order, mask)
        if key and (known := _native.recall(key)):
            return known, [x]
    pyramid = get_pyramid(levels, layout, reduce, scheme, order)
    call, arrays = prepare_for(pyramid, x, sizes, mask, layout_named=layout is not None, view=view)
    if key and not call.is_list:
        nbytes = sum([axis.nbytes for laid in call.axes for axis in laid.values()])
        _native.remember(key, call, 1024 + nbytes + (0 if mask is None else mask.nbytes))
    return call, arrays


def prepare_for(
    pyramid: Pyramid,
    x: Any,
    sizes: Any = None,
    mask: Any = None,
    *,
    layout_named: bool = True,
    view: View = as_array,
) -> tuple[Call, list[Any]]:
    """Only the shapes and dtypes of the arrays are looked at. The `view` may keep any kind."""
    layout = pyramid.layout
    arrays, shapes, dtype, is_list = check_maps(pyramid, x, layout_named, view)
    crops = None
    if sizes is not None or mask is not None:
        crops = _find_crops(shapes, is_list, pyramid, sizes, mask)
        columns = (crops[..., 1] - crops[..., 0]).T.tolist()
        axes = _lay_axes(columns, pyramid, "mask" if sizes is None else "sizes")
    else:
        columns = list(zip(*shapes, strict=True))[2:]
        axes = _lay_axes(columns, pyramid, "x" if is_list else None)

    samples = sum([shape[0] for shape in shapes])
    width = shapes[0][1] * pyramid.bins if shapes else 0
    shape = (samples, width) if layout.batched or is_list else (width,)
    return Call(pyramid, axes, crops, shape, pyramid.reduction.result_dtype(dtype), is_list), arrays


def check_maps(
    pyramid: Pyramid, x: Any, layout_named: bool, view: View, spatial: int = 0
) -> tuple[list[Any], list[tuple[int, ...]], Dtype, bool]:
    """Return the arrays, their shapes as (N, C, *spatial), their dtype, and if they were a list."""
    items = as_list(x)
    if items is None:
        array = view(x, "x", pyramid.reduction)
        shape = pyramid.layout.shape_of(array.shape, spatial=spatial)
        if not layout_named:
            check_not_pictures(array.shape)
        return [array], [shape], array.dtype, False
    arrays, dtype = _view_items(items, view, pyramid.reduction)
    given = [array.shape for array in arrays]
    shapes = _check_shapes(given, pyramid, layout_named)
    return arrays, [shapes[shape] for shape in given], dtype, True


def check_not_pictures(shape: tuple[int, ...], where: str = "") -> None:
    """For a call without a layout: refuse what is likelier to have its channels last."""
    if shape[-1] in CHANNEL_COUNTS and min(shape[-3:-1]) >= LEAST_PICTURE_SIDE:
        last, first = ("NHWC", "NCHW") if len(shape) == 4 else ("HWC", "CHW")
        raise ValueError(
            f"{where}x has shape {shape}, and its last axis may hold the channels; "
            f'pass layout="{last}" if it does, or layout="{first}" if the maps are really so narrow'
        )


def _view_items(items: list[Any], view: View, reduction: Reduction) -> tuple[list[Any], Dtype]:
    if not items:
        return items, FLOAT32
    plain = set(map(type, items)) == {ndarray} and len({item.dtype for item in items}) == 1
    if plain and is_real(items[0].dtype):
        return items, items[0].dtype
    arrays = [view(item, f"x[{index}]", reduction) for index, item in enumerate(items)]
    if reduction.skips_nan and any(mask_of(item) is not None for item in items):
        # Masked integers have become floats, so the plain ones beside them do too.
        arrays = [
            x.astype(float_dtype(x.dtype), copy=False) if type(x) is ndarray else x for x in arrays
        ]
    for index, array in enumerate(arrays):
        check_same_dtype(array.dtype, f"x[{index}]", arrays[0].dtype, "x[0]")
    return arrays, arrays[0].dtype


def check_same_dtype(dtype: Dtype, name: str, first: Dtype, first_name: str) -> None:
    if native(dtype) != native(first):
        raise TypeError(f"{name} is {dtype} and {first_name} is {first}; convert all to one dtype")


def check_same_channels(channels: int, name: str, first: int, first_name: str, layout: str) -> None:
    if channels != first:
        raise ValueError(
            f'with layout="{layout}", {name} has {channels} channels and {first_name} has {first}; '
            "all maps need the same number"
        )


def _check_shapes(
    given: list[Any], pyramid: Pyramid, layout_named: bool
) -> dict[Any, tuple[int, ...]]:
    """Return each distinct shape of a list's items as (N, C, *spatial)."""
    layout = pyramid.layout
    shapes: dict[Any, tuple[int, ...]] = {}
    for index, shape in enumerate(given):
        if shape not in shapes:
            name = f"x[{index}]"
            own = layout.of_item(len(shape))
            if index and own.rank != len(shape):  # another layout would not suit the first item
                raise ValueError(
                    f"{name} has shape {shape} and x[0] has {given[0]}; give all the same axes"
                )
            shapes[shape] = own.shape_of(shape, name)
            check_same_channels(shapes[shape][1], name, shapes[given[0]][1], "x[0]", layout.name)
            if not layout_named:
                check_not_pictures(shape, f"{name}: ")
    return shapes


def _find_crops(
    shapes: list[tuple[int, ...]], is_list: bool, pyramid: Pyramid, sizes: Any, mask: Any
) -> Array:
    _crops.check_only_one(sizes, mask)
    if mask is None:
        return _crops.from_sizes(sizes, shapes, pyramid.layout)
    if is_list:
        raise TypeError("mask describes one padded array; crop the items of a list, or stack them")
    return _crops.from_mask(mask, shapes[0], pyramid.layout)


def _lay_axes(
    columns: Sequence[Sequence[int]], pyramid: Pyramid, name: str | None
) -> list[dict[int, _native.Axis]]:
    """A column has the sizes of all maps along one axis. Those are the items of `name`, if any."""
    axes: list[dict[int, _native.Axis]] = []
    for axis, column in enumerate(columns):
        axes.append({})
        for size in dict.fromkeys(column):
            try:
                axes[axis][size] = pyramid.lay_axis(axis, size)
            except ValueError as error:
                where = f"{name}[{column.index(size)}]: " if name else ""
                raise ValueError(f"{where}{error}") from None
    return axes
