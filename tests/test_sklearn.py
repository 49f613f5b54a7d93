import pickle

import awkward
import numpy as np
import pytest

import sppool

pytest.importorskip("sklearn")
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sppool.sklearn import SpatialPyramidTransformer

MAPS = [np.random.default_rng(0).random((2, size, 9)) for size in (3, 8, 20)]
ANY_WIDTH = "inputs have no fixed number of features"
OWN_MESSAGE = "it is refused, in sppool's own words"
NOT_APPLICABLE = {
    "check_n_features_in_after_fitting": ANY_WIDTH,
    "check_transformer_general": ANY_WIDTH,
    "check_complex_data": OWN_MESSAGE,
    "check_dtype_object": OWN_MESSAGE,
    "check_estimators_empty_data_messages": OWN_MESSAGE,
    "check_fit2d_predict1d": OWN_MESSAGE,
}


@parametrize_with_checks(
    [SpatialPyramidTransformer(layout="NL")], expected_failed_checks=lambda _: NOT_APPLICABLE
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_levels():
    digits = load_digits()
    images = [image.repeat(1 + i % 3, 0) for i, image in enumerate(digits.images[:300])]
    model = make_pipeline(SpatialPyramidTransformer(reduce="mean", layout="HW"), SVC())
    search = GridSearchCV(model, {"spatialpyramidtransformer__levels": [1, (8, 4)]}, cv=3)
    assert search.fit(images, digits.target[:300]).best_index_ == 1
    assert search.best_score_ > 0.8


@pytest.mark.parametrize("order", awkward.ORDERS)
def test_names_say_level_channel_and_bin(order):
    pandas = pytest.importorskip("pandas")
    levels = [(2, 3), 1, 1]
    pooler = SpatialPyramidTransformer(levels, order=order).set_output(transform="pandas")
    table = pooler.fit_transform(pandas.Series(MAPS, index=list("abc")))
    fine = sppool.split(sppool.spp(MAPS, levels), levels)[0]
    assert table["level2x3_channel1_bin0_2"].tolist() == fine[:, 1, 0, 2].tolist()
    assert table.loc["c", "level1x1.1_channel0_bin0_0"] == MAPS[2][0].max()
    assert table.columns.is_unique


def test_cloning_and_pickling():
    pooler = SpatialPyramidTransformer([3, 1], reduce="nanmean", layout="CHW", threads=1).fit(MAPS)
    expected = sppool.spp(MAPS, [3, 1], reduce="nanmean")
    assert np.array_equal(pickle.loads(pickle.dumps(pooler)).transform(MAPS), expected)
    assert np.array_equal(clone(pooler).fit_transform(MAPS[0][None]), expected[:1])
    with pytest.raises(NotFittedError):
        clone(pooler).transform(MAPS)


def test_a_dask_array_stays_lazy():
    da = pytest.importorskip("dask.array")
    x = da.ones((4, 2, 9, 9), chunks=2).map_blocks(lambda block: 1 // 0, meta=np.ones((0,) * 4))
    assert SpatialPyramidTransformer().fit_transform(x).shape == (4, 42)


def test_errors():
    with pytest.raises(ValueError, match="levels"):
        SpatialPyramidTransformer(0).fit(MAPS)
    pooler = SpatialPyramidTransformer().fit(MAPS)
    with pytest.raises(ValueError, match="X has 1 channels"):
        pooler.transform([MAPS[0][:1]])
    with pytest.raises(ValueError, match="one for each"):
        pooler.transform([np.ones((5, 2, 9, 9))])


def test_ragged_lists_and_a_column_of_images():
    pandas = pytest.importorskip("pandas")
    ragged = [[1, 2, 3], [4, 5], [6]]
    for X in ragged, pandas.Series(ragged), pandas.DataFrame({"signal": ragged}):
        assert SpatialPyramidTransformer(1, layout="L").fit_transform(X).tolist() == [[3], [5], [6]]
    table = pandas.DataFrame({"age": [1, 2, 3], "image": MAPS})
    for columns in "image", ["image"]:
        model = ColumnTransformer([("pool", SpatialPyramidTransformer(), columns)])
        assert np.array_equal(model.fit_transform(table), sppool.spp(MAPS))
        assert len(model.get_feature_names_out()) == 42


def test_the_advice_on_a_wrong_layout_works():
    X = np.ones((5, 64))
    with pytest.raises(ValueError, match=r'try layout="NL"$'):
        SpatialPyramidTransformer(layout="HW").fit(X)
    assert SpatialPyramidTransformer(layout="NL").fit_transform(X).shape == (5, 7)


def test_one_sample_needs_a_list():
    picture, transformer = np.ones((9, 8, 3)), SpatialPyramidTransformer(layout="HWC")
    with pytest.raises(ValueError, match=r"pass \[X\]"):
        transformer.fit(picture)
    assert transformer.fit_transform([picture]).shape == (1, 63)


def test_a_table_must_keep_its_columns_but_an_array_may_have_any_width():
    table = pytest.importorskip("pandas").DataFrame(np.eye(4), columns=list("abcd"))
    pooler = SpatialPyramidTransformer(2, layout="L").fit(table)
    assert (pooler.n_features_in_, list(pooler.feature_names_in_)) == (4, list("abcd"))
    with pytest.raises(ValueError, match="same order"):
        pooler.transform(table[list("dcba")])
    with pytest.raises(ValueError, match="feature_names_in_"):
        pooler.get_feature_names_out(list("dcba"))
    assert pooler.fit(np.eye(4)).transform(np.ones((1, 9))).shape == (1, 2)
