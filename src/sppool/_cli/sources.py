"""The arrays that `sppool pool` reads. Nothing here ever unpickles."""

import contextlib
import functools
import glob
import lzma
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Literal, NamedTuple

import numpy as np

from sppool._arguments.checks import Array
from sppool._cli.files import about
from sppool._dtypes import Dtype, is_real

LEAST_MAPPED_BYTES = 1 << 20  # less than this is quicker to read


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran: bool
    dtype: Dtype
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Source(NamedTuple):
    path: str
    member: zipfile.ZipInfo | None = None

    @property
    def name(self) -> str:
        if self.member is None:
            return self.path
        return f"{self.path}:{self.member.filename.removesuffix('.npy')}"


@functools.lru_cache(1)  # its members are read one after another
def open_archive(path: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise ValueError(f"not a whole .npz file ({error})") from error


def list_sources(path: str) -> list[Source]:
    if os.path.isdir(path):
        # Hidden files are not data: macOS leaves a ._x.npy beside each x.npy on some disks.
        names = [name for name in sorted(os.listdir(path)) if name[0] != "."]
        paths = [os.path.join(path, n) for n in names if n.lower().endswith((".npy", ".npz"))]
    elif os.path.lexists(path):
        paths = [path]
    else:  # the shells of Windows leave patterns to the program
        paths = sorted(glob.glob(path)) or [path]
    sources = [source for each in paths for source in _list_members(each)]
    if not sources:
        raise ValueError("it holds no .npy or .npz file")
    return sources


def _list_members(path: str) -> list[Source]:
    if not path.lower().endswith(".npz"):
        return [Source(path)]
    with about(path), _plain_errors():
        return [Source(path, member) for member in open_archive(path).infolist()]


def _open(source: Source) -> IO[bytes]:
    if source.member is None:
        return open(source.path, "rb")
    return open_archive(source.path).open(source.member)


def _read_header(file: IO[bytes]) -> Header:
    formats = np.lib.format
    try:
        first_version = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if first_version else formats.read_array_header_2_0
        header = Header(*read(file), file.tell())
    except Exception as error:  # numpy's parser raises several kinds for a damaged header
        raise ValueError(
            f"not a whole .npy file of plain numbers, as np.save writes it ({error})"
        ) from error
    if not is_real(header.dtype) or min(header.shape, default=0) < 0:
        raise ValueError(f"it holds {header.dtype} {header.shape}, not an array of real numbers")
    return header


def read_header(source: Source) -> Header:
    with _plain_errors(), _open(source) as file:
        if not file.seekable():
            raise ValueError("it is a pipe, and every input is read twice; save it to a file")
        header = _read_header(file)
        size = source.member.file_size if source.member else os.fstat(file.fileno()).st_size
    if (lacking := header.offset + header.nbytes - size) > 0:
        raise ValueError(f"not a whole .npy file of plain numbers (it lacks {lacking} bytes)")
    if lacking:
        raise ValueError(f"{-lacking} bytes follow its array; a .npy file must hold just one")
    return header


def read_array(source: Source, header: Header) -> Array:
    """A large one is mapped, so that it may exceed memory."""
    order: Literal["F", "C"] = "F" if header.fortran else "C"
    with _plain_errors(), contextlib.ExitStack() as stack:
        file = stack.enter_context(_open(source))
        if header.nbytes <= LEAST_MAPPED_BYTES:
            return np.ndarray(header.shape, header.dtype, file.read(), header.offset, order=order)
        if source.member:
            packed, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(packed, file)
            file.flush()
        return np.asarray(np.memmap(file, header.dtype, "r", header.offset, header.shape, order))
