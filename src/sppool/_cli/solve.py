"""`sppool solve`."""

import os

import sppool
from sppool._arguments import checks
from sppool._cli.files import about, replacing
from sppool._geometry import fault_of, window_of
from sppool._schemes import SCHEMES, SchemeName, count_windows, ruler, window_ruler

SHOWN_BINS = 8


def solve(size: int, bins: int, plot: str | None) -> None:
    size, bins = checks.integer("SIZE", size), checks.bin_count("BINS", bins)
    table = [["scheme", "kernel", "stride", "padding", "bins", "verdict"]]
    table += [describe(size, bins, name) for name in SCHEMES]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())

    if plot is not None:
        from sppool.plot import feasible_region

        figure = feasible_region(size, bins).figure
        kind = os.path.splitext(plot)[1][1:] or "png"
        with about(plot), replacing(plot) as file:
            figure.savefig(file, format=kind)  # type: ignore[union-attr]


def describe(size: int, bins: int, name: SchemeName) -> list[str]:
    window, fault = window_of(size, bins, name), fault_of(size, bins, name)
    count = max(bins, count_windows(size, window)) if window else 0 if fault else bins
    laid = window_ruler(window) if window else ruler(size, bins, name)
    shown = range(count) if count <= SHOWN_BINS else [*range(SHOWN_BINS - 2), count - 1]
    edges = [laid.edges(index, size) for index in shown]
    cells = [f"{start}:{stop}" if start < stop else "empty" for start, stop in edges]
    if count > SHOWN_BINS:
        cells.insert(-1, "...")
    if window is None:
        verdict = "ok: cells repeat" if size < bins else "ok"
        return [
            name,
            "-",
            "-",
            "-",
            " ".join(cells) or "-",
            f"FAILS: {fault}" if fault else verdict,
        ]

    fields, broken = list(map(str, window)), sppool.violations(size, bins, window)
    after = bins * window.kernel - size - window.padding
    if name == "same" and after != window.padding:
        # The constraints are on even padding.
        fields[2], broken = f"{window.padding}+{after}", []
    if "empty" in cells:
        broken.insert(0, "a bin is empty")
    verdict = f"{'FAILS' if fault else 'flawed'}: {'; '.join(broken)}" if broken else "ok"
    return [name, *fields, " ".join(cells), verdict]
