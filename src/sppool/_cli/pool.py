"""`sppool pool`: check every input, and then stream their rows to the output."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import sppool
from sppool._arguments.checks import Array, thread_bound
from sppool._calls import prepared
from sppool._cli import sources
from sppool._cli.files import FileError, about, is_same_file, is_standard_output, replacing
from sppool._cli.report import by, describe_windows, show_progress
from sppool._cli.sources import Header, Source
from sppool._pyramid import Pyramid, get_pyramid, pyramid_for

SAMPLE_SIZES = [(13, 13, 13), (10, 9, 55), (16, 38, 50)]
SAMPLE_CHANNELS = 8
MAX_NAMED_FAULTS = 100
OUTPUT_BYTES_AT_ONCE = 8 << 20


class BadInputs(Exception):
    """Its arguments are a message for each."""


class Input(NamedTuple):
    source: Source
    header: Header
    pyramid: Pyramid  # whose layout has the N axis if the array does
    shape: tuple[int, ...]  # (N, C, *spatial)


def pool(
    inputs: list[str],
    lists: list[str],
    output: str | None,
    names: str | None,
    sizes: str | None,
    threads: int | None,
    **options: Any,
) -> None:
    pyramid, threads = get_pyramid(**options), thread_bound(threads)
    if not inputs:
        if output or names or sizes:
            raise ValueError("there is no input; name a .npy or .npz file, a folder or @LIST.txt")
        return demonstrate(pyramid, threads)

    extents = read_sizes(sizes, pyramid) if sizes else None
    sources.open_archive.cache_clear()
    listed, faults = list_inputs(inputs)
    check_outputs([output, names], [sizes, *lists, *{source.path for source in listed}])
    named = options["layout"] is not None
    checked = check_inputs(listed, faults, pyramid, named, extents, str(sizes))
    if names:
        check_one_line_each([each.source.name for each in checked])
    rows, width = sum(each.shape[0] for each in checked), checked[0].shape[1] * pyramid.bins
    one_map = [checked[0].source] == list(map(Source, inputs)) and len(checked) == 1
    one_map &= not pyramid.layout.batched and not checked[0].pyramid.layout.batched
    shape = (width,) if one_map else (rows, width)
    dtype = pyramid.reduction.result_dtype(checked[0].header.dtype)

    with contextlib.ExitStack() as stack:
        if names:
            stack.enter_context(about(names))
            file = stack.enter_context(replacing(names))
            file.writelines(
                os.fsencode(each.source.name + "\n") * each.shape[0] for each in checked
            )
            file.flush()  # so that a full disk shows before the output is replaced
        stack.enter_context(about(output or os.devnull))
        file = stack.enter_context(replacing(output or os.devnull))
        description = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, description)
        for piece in pool_inputs(checked, extents, width * dtype.itemsize, threads):
            file.write(piece.reshape(-1).view(np.uint8).data)
    # Last, so that a closed pipe cannot cost the output.
    lines = [*summarise(checked, extents is None), f"{output or 'output'}: {dtype} {shape}"]
    is_taken = any(is_standard_output(path) for path in (output, names) if path)
    print(*lines, sep="\n", file=sys.stderr if is_taken else sys.stdout)


def read_sizes(path: str, pyramid: Pyramid) -> Array:
    with about(path):
        extents = sources.read_array(Source(path), sources.read_header(Source(path)))
        if extents.ndim < 2 and extents.size % pyramid.layout.ndim:
            raise ValueError(
                f"it has shape {extents.shape}; it needs (samples, {pyramid.layout.ndim})"
            )
        return extents.reshape(-1, pyramid.layout.ndim) if extents.ndim < 2 else extents


def check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    named = [path for path in outputs if path]
    if len({is_standard_output(path) or os.path.realpath(path) for path in named}) < len(named):
        raise ValueError(f"{named[0]}: it is named for both the output and --names")
    for output in filter(os.path.exists, named):
        status = os.stat(output)
        present = [path for path in inputs if path and os.path.exists(path)]
        if any(is_same_file(status, os.stat(path)) for path in present):
            raise ValueError(f"{output}: it is also an input; choose another output")


def check_one_line_each(names: list[str]) -> None:
    for name in names:
        if name.splitlines() != [name]:
            raise ValueError(f"{name!r}: --names cannot list a name with a line break; rename it")


@contextlib.contextmanager
def noting(faults: list[str], name: str) -> Iterator[None]:
    try:
        with about(name):
            yield
    except FileError as error:
        faults.append(str(error))


def list_inputs(paths: list[str]) -> tuple[list[Source], list[str]]:
    listed: list[Source] = []
    faults: list[str] = []
    for path in paths:
        with noting(faults, path):
            listed += sources.list_sources(path)
    return listed, faults


def check_inputs(
    listed: list[Source],
    faults: list[str],
    pyramid: Pyramid,
    layout_named: bool,
    extents: Array | None,
    sizes: str,
) -> list[Input]:
    """Raise `faults`, and any more that the headers show."""
    checked: list[Input] = []
    known: dict[Header, tuple[Pyramid, tuple[int, ...]]] = {}
    for source in show_progress(listed, "checking"):
        with noting(faults, source.name):
            header = sources.read_header(source)
            if header not in known:
                layout = pyramid.layout.of_item(len(header.shape))
                own = pyramid_for(pyramid.options._replace(layout=layout.name))
                if extents is None:
                    prepared.prepare_for(
                        own, header, layout_named=layout_named, view=prepared.as_it_is
                    )
                known[header] = own, layout.shape_of(header.shape)
            new = Input(source, header, *known[header])
            if checked:
                check_like_first(new, checked[0])
            checked.append(new)
    if not faults and extents is not None:
        faults = check_sizes(checked, layout_named, extents, sizes)
    if len(faults) > MAX_NAMED_FAULTS:
        faults[MAX_NAMED_FAULTS:] = [f"and {len(faults) - MAX_NAMED_FAULTS} more bad inputs"]
    if faults:
        raise BadInputs(*faults)
    return checked


def check_like_first(new: Input, first: Input) -> None:
    layout, name = new.pyramid.layout.name, first.source.name
    prepared.check_same_channels(new.shape[1], "it", first.shape[1], name, layout)
    prepared.check_same_dtype(new.header.dtype, "it", first.header.dtype, name)


def check_sizes(checked: list[Input], layout_named: bool, extents: Array, sizes: str) -> list[str]:
    if len(extents) != (samples := sum(each.shape[0] for each in checked)):
        return [f"{sizes}: it has {len(extents)} rows, for {samples} samples"]
    faults: list[str] = []
    row = 0
    for each in checked:
        own = extents[row : row + each.shape[0]]
        with noting(faults, f"{each.source.name}, with {sizes} from row {row} on"):
            prepared.prepare_for(
                each.pyramid, each.header, own, layout_named=layout_named, view=prepared.as_it_is
            )
        row += len(own)
    return faults


def pool_inputs(
    checked: list[Input], extents: Array | None, row_bytes: int, threads: int | None
) -> Iterator[Array]:
    row = 0
    at_once = max(OUTPUT_BYTES_AT_ONCE // max(row_bytes, 1), 1)
    for source, header, pyramid, shape in show_progress(checked, "pooling"):
        with about(source.name):
            whole, axis = sources.read_array(source, header), pyramid.layout.axes[0]
            cuts = range(at_once, shape[0], at_once)
            for x in np.split(whole, cuts, axis) if cuts else [whole]:
                samples = pyramid.layout.shape_of(x.shape)[0]
                own = None if extents is None else extents[row : row + samples]
                yield call_spp(x, pyramid, own, threads)
                row += samples


def call_spp(x: Any, pyramid: Pyramid, sizes: Array | None, threads: int | None) -> Array:
    grids, layout, reduce, scheme, order = pyramid.options
    return sppool.spp(
        x,
        grids,
        reduce=reduce,
        scheme=scheme,
        layout=layout,
        order=order,
        sizes=sizes,
        threads=threads,
    )


def summarise(checked: list[Input], whole_maps: bool) -> list[str]:
    first, sizes = checked[0], {each.shape[2:] for each in checked}
    least, most = (by(tuple(map(pick, zip(*sizes, strict=True)))) for pick in (min, max))
    lines = [
        f"{len(checked):,} input{'s' * (len(checked) > 1)}: {first.shape[1]} channels of "
        f"{first.header.dtype.name}, {least if least == most else f'from {least} to {most}'}"
    ]
    return (
        lines + describe_windows(min(sizes), first.pyramid)
        if whole_maps and least == most
        else lines
    )


def demonstrate(pyramid: Pyramid, threads: int | None) -> None:
    layout, maps, report = pyramid.layout, [], []
    for number, size in enumerate(SAMPLE_SIZES, start=1):
        shape = 1, SAMPLE_CHANNELS if "C" in layout.name else 1, *size[-layout.ndim :]
        cells = np.sin(np.arange(math.prod(shape), dtype=np.float32))
        maps.append(layout.restore(cells.reshape(shape)))
        report += [
            f"sample {number}: float32 {maps[-1].shape}",
            *describe_windows(shape[2:], pyramid),
        ]
    y = call_spp(maps, pyramid, None, threads)
    print(*report, f"output: {y.dtype} {y.shape}", sep="\n")
