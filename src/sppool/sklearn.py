"""Spatial pyramid pooling as a scikit-learn transformer. Needs the `sklearn` extra."""

import itertools
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

import sppool
from sppool._arguments.checks import Array, Levels, has_items, thread_bound
from sppool._arguments.inputs import as_array, as_list, is_dask
from sppool._arguments.layout import get_layout
from sppool._calls import prepared
from sppool._large.stores import array_or_store, without_labels
from sppool._pyramid import Order, Pyramid, get_pyramid, split_levels
from sppool._reductions import Reduce
from sppool._schemes import Scheme

__all__ = ["SpatialPyramidTransformer"]


class SpatialPyramidTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Pools a batch, or a list of maps of any sizes, into a row for each, as `sppool.spp` does.

    The layout may leave out N: the samples then lie along the first axis. Fitting learns the
    number of channels, `n_channels_`, which gives the output's width and names, and the columns of
    a table.

    >>> images = [np.ones((8, 8)), np.ones((20, 5))]
    >>> pooler = SpatialPyramidTransformer((2, 1), layout="HW").fit(images)
    >>> pooler.transform(images).shape
    (2, 5)
    >>> pooler.get_feature_names_out()[[1, -1]].tolist()
    ['level2x2_channel0_bin0_1', 'level1x1_channel0_bin0_0']
    """

    def __init__(
        self,
        levels: Levels = (4, 2, 1),
        *,
        reduce: Reduce = "max",
        scheme: Scheme = "auto",
        layout: str | None = None,
        order: Order = "level",
        threads: int | None = None,
    ) -> None:
        self.levels, self.reduce, self.scheme = levels, reduce, scheme
        self.layout, self.order, self.threads = layout, order, threads

    def _batched_layout(self) -> str | None:
        return None if self.layout is None else get_layout(self.layout).with_batch(True).name

    def _pyramid(self) -> Pyramid:
        return get_pyramid(
            self.levels, self._batched_layout(), self.reduce, self.scheme, self.order
        )

    def _maps(self, X: Any) -> Any:
        """A batch, or a list with an array for each sample."""
        pyramid = self._pyramid()
        if _is_table(X) and len(X.columns) == 1 and (column := np.asarray(X)[:, 0]).dtype == object:
            X = column
        items = as_list(X)
        if items is None and isinstance(X, list | tuple) and all(map(has_items, X)):
            items = list(X)
        if items is not None:
            return [
                as_array(x, f"X[{i}]", pyramid.reduction) if isinstance(x, list | tuple) else x
                for i, x in enumerate(items)
            ]
        maps = without_labels(X)
        maps = maps if is_dask(maps) else array_or_store(maps, "X", pyramid.reduction)
        if self.layout and maps.ndim == len(self.layout) < pyramid.layout.rank and maps.ndim > 2:
            raise ValueError(f"X has shape {maps.shape}, which is one sample; pass [X]")
        pyramid.layout.shape_of(maps.shape, "X", batched=True)
        return maps

    def fit(self, X: Any, y: Any = None) -> SpatialPyramidTransformer:
        pyramid, named = self._pyramid(), self.layout is not None
        thread_bound(self.threads)
        maps = self._maps(X)
        view = prepared.as_it_is if is_dask(maps) else array_or_store
        rows, width = prepared.prepare_for(pyramid, maps, layout_named=named, view=view)[0].shape
        if not rows:
            raise ValueError("X has no samples; fit needs at least one")
        self.n_channels_ = width // pyramid.bins
        for learnt in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(learnt, None)
        if _is_table(X) or getattr(maps, "ndim", 0) == 2:
            validate_data(self, X, skip_check_array=True)
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        if _is_table(X) or hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        maps = self._maps(X)
        options: Any = {"reduce": self.reduce, "scheme": self.scheme, "order": self.order}
        rows = sppool.spp(
            maps, self.levels, layout=self._batched_layout(), threads=self.threads, **options
        )
        bins = self._pyramid().bins
        if isinstance(maps, list) and len(rows) != len(maps):
            raise ValueError(f"X lists {len(maps)} items with {len(rows)} maps; give one for each")
        if rows.shape == (0, 0):  # an empty list has no channels to count
            return rows.reshape(0, self.n_channels_ * bins)
        if rows.shape[1] != self.n_channels_ * bins:
            raise ValueError(
                f"X has {rows.shape[1] // bins} channels, but the maps that were fitted had "
                f"{self.n_channels_}"
            )
        return rows

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Each name gives a level's grid, a channel, and the bin's index along each axis."""
        check_is_fitted(self)
        fitted = getattr(self, "feature_names_in_", input_features)
        if input_features is not None and not np.array_equal(input_features, fitted):
            raise ValueError("input_features is not equal to feature_names_in_")
        pyramid = self._pyramid()
        names = np.empty(self.n_channels_ * pyramid.bins, object)
        columns = split_levels(np.arange(len(names)), pyramid.grids, self.order)
        for number, (grid, own) in enumerate(zip(pyramid.grids, columns, strict=True)):
            repeats = pyramid.grids[:number].count(grid)
            level = "x".join(map(str, grid)) + (f".{repeats}" if repeats else "")
            bins = ["_".join(map(str, index)) for index in np.ndindex(grid)]
            places = itertools.product(range(self.n_channels_), bins)
            names[own.ravel()] = [f"level{level}_channel{c}_bin{b}" for c, b in places]
        return names

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_table(X: Any) -> bool:
    return hasattr(type(X), "columns")
