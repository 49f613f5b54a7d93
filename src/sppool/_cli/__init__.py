"""The `sppool` command."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import sppool
from sppool._cli.pool import pool
from sppool._cli.solve import solve
from sppool._pyramid import ORDERS, REDUCTIONS
from sppool._schemes import SCHEMES


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"sppool: {message}\n")


def parse_levels(text: str) -> list[int | tuple[int, ...]]:
    bare = re.sub(r"^\s*[(\[](.*)[)\]]\s*$", r"\1", text)
    words = re.sub(r"\s*[xX×]\s*", "x", bare).replace(",", " ").split()
    try:
        grids = [tuple(map(int, word.split("x"))) for word in words]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 4,2,1 or 2x3,1") from None
    return [grid if len(grid) > 1 else grid[0] for grid in grids]


def rejoin_levels(words: Sequence[str]) -> list[str]:
    """The shell splits an unquoted `4, 2, 1` into three words."""
    joined: list[str] = []
    for word in words:
        in_levels = joined[-2:-1] == ["--levels"] or "".join(joined[-1:]).startswith("--levels=")
        if in_levels and re.fullmatch(r"[\d,][\dxX×,]*", word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def file_name(text: str) -> str:
    if not os.path.basename(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a file")
    return text


def info() -> None:
    for name, value in sppool.info().items():
        print(f"{name}: {value}")


def make_parser() -> Parser:
    parser = Parser(prog="sppool", description=sppool.__doc__)
    parser.add_argument("--version", action="version", version=sppool.__version__)
    commands = parser.add_subparsers(required=True, metavar="{pool,solve,info}")

    command = commands.add_parser("pool", help="pool .npy files into one array")
    command.set_defaults(run=pool)
    add = command.add_argument
    add("files", nargs="*", metavar="FILE.npy", help="default: built-in maps of three sizes")
    add("-o", "--output", type=file_name, metavar="OUT.npy", help="replaced only when complete")
    add("--levels", type=parse_levels, default=[4, 2, 1], help="as in 4,2,1 (default) or 2x3,1")
    add("--reduce", choices=REDUCTIONS, default="max", help="default: max")
    add("--scheme", choices=SCHEMES, default="solver", help="where bins lie; default: solver")
    add("--layout", default="NCHW", help="the axes of each file; default: NCHW, or CHW")
    add("--order", choices=ORDERS, default="level", help="the slowest index; default: level")
    add("--sizes", type=file_name, metavar="SIZES.npy", help="the real extents in padded batches")
    add("--threads", type=int, help="an upper bound")

    command = commands.add_parser("solve", help="compare the schemes on one axis")
    command.set_defaults(run=solve)
    command.add_argument("size", type=int, metavar="SIZE")
    command.add_argument("bins", type=int, metavar="BINS")
    command.add_argument(
        "--plot", type=file_name, metavar="FILE", help="also draw the feasible windows"
    )

    commands.add_parser("info", help="describe this installation").set_defaults(run=info)
    return parser


def main() -> None:
    parser = make_parser()
    known, rest = parser.parse_known_args(rejoin_levels(sys.argv[1:]))
    options = vars(known)
    for word in rest:  # files that follow an option
        if word.startswith("-") or "files" not in options:
            parser.error(f"unrecognized argument: {word}")
        options["files"].append(word)
    try:
        options.pop("run")(**options)
    except (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError) as error:
        sys.exit(f"sppool: {' '.join(str(error).splitlines()) or type(error).__name__}")
    except KeyboardInterrupt:
        sys.exit(130)
