"""The arrays that `sppool pool` reads. Nothing here ever unpickles."""

import contextlib
import functools
import glob
import io
import lzma
import math
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from sppool._arguments.checks import Array
from sppool._arguments.layout import Layout
from sppool._cli.files import about
from sppool._dtypes import Dtype, is_real

LEAST_MAPPED_BYTES = 1 << 18  # less than this is quicker to read
PIECE_BYTES = 8 << 20  # of input or of output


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


@functools.lru_cache(4096)  # parsing takes longer than pooling a small map
def _parse(raw: bytes) -> Header:
    file, formats = io.BytesIO(raw), np.lib.format
    try:
        first_version = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if first_version else formats.read_array_header_2_0
        header = Header(*read(file), len(raw))
    except Exception as error:  # numpy's parser raises several kinds for a damaged header
        raise ValueError(f"not a whole .npy file of plain numbers ({error})") from error
    if not is_real(header.dtype) or min(header.shape, default=0) < 0:
        raise ValueError(f"it holds {header.dtype} {header.shape}, not an array of real numbers")
    return header


def _read_header(file: IO[bytes]) -> Header:
    start = file.read(8)  # the magic string and the version
    length = file.read(2 if start[6:7] == b"\x01" else 4)
    return _parse(start + length + file.read(min(int.from_bytes(length, "little"), 1 << 16)))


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


def _read(file: IO[bytes], header: Header, shape: tuple[int, ...]) -> Array:
    """The next array of this shape. A large one is mapped, so that it may exceed memory."""
    nbytes = math.prod(shape) * header.dtype.itemsize
    is_packed = isinstance(file, zipfile.ZipExtFile)
    if nbytes <= (PIECE_BYTES if is_packed else LEAST_MAPPED_BYTES):
        cells = np.frombuffer(file.read(nbytes), header.dtype)
    elif is_packed:
        with tempfile.TemporaryFile() as unpacked:
            for done in range(0, nbytes, PIECE_BYTES):
                unpacked.write(file.read(min(PIECE_BYTES, nbytes - done)))
            unpacked.seek(0)
            return _read(unpacked, header, shape)
    else:
        start = file.tell()
        cells = np.asarray(np.memmap(file, header.dtype, "r", start, math.prod(shape)))
        file.seek(start + nbytes)
    return cells.reshape(shape, order="F" if header.fortran else "C")


def read_whole(source: Source) -> Array:
    header = read_header(source)
    with _open(source) as file:
        file.seek(header.offset)
        return _read(file, header, header.shape)


def read_pieces(source: Source, header: Header, layout: Layout, row_bytes: int) -> Iterator[Array]:
    """Yield a few samples at a time."""
    axis, samples = layout.axes[0], layout.shape_of(header.shape)[0]
    step = max(PIECE_BYTES // max(header.nbytes // max(samples, 1), row_bytes, 1), 1)
    with _plain_errors(), _open(source) as file:
        if _read_header(file) != header:
            raise ValueError("it changed during the run")
        if axis == 0 and not header.fortran:
            for first in range(0, samples, step):
                yield _read(file, header, (min(step, samples - first), *header.shape[1:]))
            return
        whole = _read(file, header, header.shape)
    yield from np.split(whole, range(step, samples, step), axis) if layout.batched else [whole]
