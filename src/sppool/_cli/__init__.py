"""The `sppool` command."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import sppool
from sppool._cli.files import about
from sppool._cli.pool import BadInputs, pool
from sppool._cli.solve import solve
from sppool._pyramid import ORDERS
from sppool._reductions import REDUCTIONS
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


def expand_lists(words: Sequence[str]) -> list[str]:
    """Replace each @FILE with its lines."""
    expanded = []
    for word in words:
        if not word.startswith("@"):
            expanded.append(word)
            continue
        with about(word):
            try:
                text = Path(word[1:]).read_text("utf-8-sig")
            except UnicodeDecodeError:
                raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
            if not text.strip():
                raise ValueError("it lists nothing")
        lines = filter(None, map(str.strip, text.split("\n")))
        expanded += map(unquoted, lines)
    return expanded


def unquoted(line: str) -> str:
    """Windows puts quotes round a path that it copies."""
    return line if os.path.lexists(line) else re.sub(r"""^(["'])(.+)\1$""", r"\2", line)


def guard_file_name(word: str) -> str:
    """argparse would read -old.npy as -o ld.npy, and overwrite that file."""
    is_file = re.match(r"-[^-\d].", word) or (re.match("-.", word) and os.path.lexists(word))
    return os.path.join(os.curdir, word) if is_file else word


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
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a .npy or .npz file, a folder of them, or @LIST.txt with an argument on each "
        "line; default: built-in maps of three sizes",
    )
    add("-o", "--output", type=file_name, metavar="OUT.npy", help="- is standard output")
    add("--names", type=file_name, metavar="FILE", help="write the source of each row of output")
    add("--levels", type=parse_levels, default=[4, 2, 1], help="as in 4,2,1 (default) or 2x3,1")
    add("--reduce", choices=REDUCTIONS, default="max", help="default: max")
    add("--scheme", choices=SCHEMES, default="auto", help="where bins lie; default: auto")
    add("--layout", help="the axes of each file; default: NCHW, or CHW")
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


def run(words: Sequence[str]) -> None:
    parser = make_parser()
    lists = [word[1:] for word in words if word.startswith("@")]
    words = list(map(guard_file_name, expand_lists(words)))
    known, rest = parser.parse_known_args(words)
    options = vars(known)
    for word in rest:  # files that follow an option
        if word.startswith("-") or "inputs" not in options:
            parser.error(f"unrecognized argument: {word}")
        options["inputs"].append(word)
    if "inputs" in options:
        options["lists"] = lists
    options.pop("run")(**options)


def main() -> None:
    # A file's name may lie outside the encoding of a pipe.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # By default these end the process at once, before it has removed its partial files.
    for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        run(sys.argv[1:])
    except BadInputs as errors:
        sys.exit("\n".join(map(one_line, errors.args)))
    except (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError) as error:
        sys.exit(one_line(str(error) or type(error).__name__))
    except KeyboardInterrupt:
        sys.exit(130)


def one_line(message: str) -> str:
    """Options are named as they are typed here."""
    message = re.sub(r'\b(layout|scheme|reduce)="(\w+)"', r"--\1 \2", message)
    message = re.sub(r' or "([NCDHWL]+)"', r" or \1", message)
    return f"sppool: {' '.join(message.splitlines())}"
