import numpy as np
import pytest
from processes import run

import sppool

pytest.importorskip("matplotlib").use("Agg")
import matplotlib.pyplot as plt  # noqa: E402

from sppool import plot  # noqa: E402


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def bins(ax):
    return [tuple(patch.get_bbox().extents) for patch in ax.patches if patch.get_gid() == "bin"]


def test_pyramid_shows_padding_and_overlap():
    fine, coarse = plot.pyramid((7, 5), [4, (1, 2)])
    assert bins(fine)[:2] == [(0, -1, 2, 1), (1, -1, 3, 1)]
    assert (len(bins(fine)), len(bins(coarse))) == (16, 2)


def test_pyramid_draws_over_an_image_on_given_axes():
    ax = plt.subplots()[1]
    assert plot.pyramid(np.zeros((30, 40, 3)), 2, scheme="adaptive", ax=ax) is ax
    assert len(ax.images) == 1
    assert bins(ax)[-1] == (20, 15, 40, 30)
    with pytest.raises(ValueError, match="one for each level"):
        plot.pyramid((8, 8), ax=ax)


@pytest.mark.parametrize(("size", "count"), [(13, 4), (5, 4), (4, 4), (6, 1)])
def test_feasible_region_marks_windows_and_schemes(size, count):
    ax = plt.subplots()[1]
    assert plot.feasible_region(size, count, ax=ax) is ax
    expected = {(window.stride, window.kernel) for window in sppool.feasible(size, count)}
    assert set(map(tuple, ax.collections[1].get_offsets().tolist())) == expected
    kernel, stride, _ = sppool.solve(size, count)
    assert ax.lines[0].get_xydata().tolist() == [[stride, kernel]]
    assert len(ax.lines) == 5


def test_the_command_line_plots(tmp_path):
    run("-m", "sppool", "solve", 13, 4, "--plot", tmp_path / "region.png")
    assert (tmp_path / "region.png").read_bytes().startswith(b"\x89PNG")
