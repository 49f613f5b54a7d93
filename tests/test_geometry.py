import itertools
import weakref

import numpy as np
import pytest
from awkward import SCHEMES

import sppool
from sppool._geometry import window_of


def is_feasible(w, n, k, s, p):
    return (
        (n - 1) * s + k - w <= 2 * p < n * s + k - w
        and 0 <= 2 * p <= k
        and 1 <= s <= k <= w
        and (n - 1) * s + k >= w + p
    )


@pytest.mark.parametrize("scheme", ["solver", "overlap"])
def test_a_feasible_window_at_every_size(scheme):
    for bins in range(2, 65):
        for size in range(bins, 1025):
            assert is_feasible(size, bins, *sppool.solve(size, bins, scheme)), (size, bins)


def test_known_windows():
    """Trained weights depend on these: they must never change."""
    known = {
        (7, 4): (2, 2, 1),
        (5, 4): (2, 1, 0),
        (13, 4): (4, 4, 2),
        (13, 3): (5, 5, 1),
        (13, 6): (3, 2, 0),
        (10, 6): (2, 2, 1),
        (9, 4): (3, 2, 0),
        (9, 1): (9, 1, 0),
    }
    assert {pair: sppool.solve(*pair) for pair in known} == known


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("solver", [(0, 2), (2, 6), (6, 10), (10, 13)]),
        ("overlap", [(0, 4), (3, 7), (6, 10), (9, 13)]),
        ("paper", [(0, 4), (3, 7), (6, 10), (9, 13)]),
        ("caffe", [(0, 2), (2, 6), (6, 10), (10, 13)]),
        ("same", [(0, 3), (3, 7), (7, 11), (11, 13)]),
        ("adaptive", [(0, 4), (3, 7), (6, 10), (9, 13)]),
    ],
)
def test_known_edges(scheme, expected):
    assert sppool.edges(13, 4, scheme) == tuple(expected)


def test_auto_is_the_solver_unless_that_would_blur_a_fine_grid():
    for bins, size in itertools.product([*range(1, 20), 64], range(1, 300)):
        kernel, stride, _ = sppool.solve(max(size, bins), bins)
        scheme = "adaptive" if bins > 8 and kernel > 2 * stride else "solver"
        assert sppool.edges(size, bins) == sppool.edges(size, bins, scheme)
    for size, bins in (1080, 720), (1920, 1280), (25, 16):
        assert {stop - start for start, stop in sppool.edges(size, bins)} <= {2, 3}
    assert sppool.solve(25, 16) == (10, 1, 0)
    assert sppool.solve(15, 8, "auto") == (2, 2, 1)


def test_solve_takes_a_shape():
    assert sppool.solve((13, 10), (4, 6)) == ((4, 2), (4, 2), (2, 1))
    assert sppool.solve(np.array([7, 5]), 4).padding == (1, 0)


def test_solve_finds_a_window_for_listed_bins_only_if_there_is_one():
    assert sppool.solve(13, 4, "adaptive") == (4, 3, 0)
    assert sppool.solve(7, 4, sppool.edges) == (2, 2, 1)
    with pytest.raises(ValueError, match="use edges"):
        sppool.solve(10, 4, "adaptive")


def test_schemes_give_whole_bins_or_name_those_that_do():
    refused = dict.fromkeys(SCHEMES, 0)
    for scheme, bins, size in itertools.product(SCHEMES, [1, 2, 3, 4, 6, 8], range(1, 65)):
        try:
            laid = sppool.edges(size, bins, scheme)
        except ValueError as error:
            message = str(error)
        else:
            assert len(laid) == bins
            assert all(0 <= start < stop <= size for start, stop in laid)
            continue
        refused[scheme] += size >= bins
        assert scheme not in ("solver", "overlap", "adaptive")
        assert all(f'scheme="{total}"' in message for total in ("solver", "overlap", "adaptive"))
    assert [refused[name] for name in ("solver", "overlap", "adaptive", "paper")] == [0, 0, 0, 35]


@pytest.mark.parametrize(
    ("size", "scheme", "fault"),
    [(7, "paper", "make 6 bins"), (5, "caffe", "first bin"), (5, "same", "last bin")],
)
def test_refusals_say_what_would_go_wrong(size, scheme, fault):
    with pytest.raises(ValueError, match=fault):
        sppool.spp(np.ones(size), 4, scheme=scheme, layout="L")


def test_feasible_and_violations_agree_with_brute_force():
    for size in range(1, 13):
        for bins in range(1, size + 1):
            found = set(sppool.feasible(size, bins))
            for window in itertools.product(range(-1, size + 3), repeat=3):
                expected = is_feasible(size, bins, *window)
                assert (window in found) == expected
                assert (not sppool.violations(size, bins, window)) == expected


def test_fewer_cells_than_bins_have_no_window():
    assert list(sppool.feasible(3, 4)) == []
    assert sppool.violations(3, 4, (2, 1, 1)) == ["there are fewer cells than bins"]
    for scheme in "solver", "overlap":
        for size in range(1, 12):
            assert sppool.edges(size, 12, scheme) == sppool.edges(size, 12, "adaptive")
            with pytest.raises(ValueError, match="fewer cells"):
                sppool.solve(size, 12, scheme)
    for scheme in "paper", "caffe", "same":
        with pytest.raises(ValueError, match="fewer cells"):
            sppool.edges(3, 4, scheme)


def test_cells_repeat_only_on_the_short_axis_of_the_fine_level():
    fine, coarse = sppool.split(sppool.spp(np.arange(15).reshape(1, 1, 3, 5), (4, 2)), (4, 2))
    assert fine[0, 0].tolist() == [[1, 2, 3, 4], [6, 7, 8, 9], [11, 12, 13, 14], [11, 12, 13, 14]]
    assert coarse[0, 0].tolist() == [[1, 4], [11, 14]]


def test_the_solver_tiles_exactly_where_the_manual_says():
    for bins in [*range(2, 65), 224, 1000]:
        for size in range(bins, 1500):
            kernel, rest = size // bins + 1, size % bins
            tiles = rest == 0 or bins - rest < kernel or (bins - rest == kernel and kernel % 2 == 0)
            assert window_of(size, bins, "solver") == window_of(
                size, bins, "caffe" if tiles else "overlap"
            )


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([(0, 4)], "returned 1 bins"),
        (itertools.repeat((0, 1)), "too many"),
        ([(0, 2), (2, 2)], "bin 1"),
        ([(-1, 2), (2, 4)], "bin 0"),
        ([(0, 2), (2, 5)], "bin 1"),
        ([(0, 2.0), (2, 4)], "pairs of integers"),
        (None, "pairs of integers"),
    ],
)
def test_a_custom_scheme_is_checked(answer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sppool.spp(np.ones(4), 2, scheme=lambda size, bins: answer, layout="L")


def test_a_custom_scheme_need_not_be_hashable():
    class Halves:
        __hash__ = None

        def __call__(self, size, bins):
            return np.array([[0, 1], [1, size]])

    assert sppool.spp(np.arange(5), 2, scheme=Halves(), layout="L").tolist() == [0, 4]


def test_a_custom_scheme_is_asked_once_for_each_size():
    asked = []

    def first_cell(size, bins):
        asked.append(size)
        return [(0, 1)] * bins

    maps = [np.ones(size) for size in range(1, 9)] * 2
    assert sppool.spp(maps, 30_000, scheme=first_cell, layout="L").all()
    assert asked == list(range(1, 9))


def test_dropped_schemes_are_freed():
    class Model:
        def bins(self, size, bins):
            return sppool.edges(size, bins)

    alive = weakref.WeakSet()
    for _ in range(100):
        alive.add(model := Model())
        sppool.spp(np.ones(9), scheme=model.bins, layout="L")
    assert 0 < len(alive) <= 4
