"""Reading and writing files, with errors that name them."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from sppool._checks import Array


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def load(path: str) -> Array:
    """Memory-map a file. This never unpickles."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception as error:  # numpy's parser raises several kinds for a damaged header
        raise ValueError(f"not a whole .npy file of plain numbers ({error})") from error


def save(path: str, array: Array) -> None:
    # np.save can miss a full disk, as it writes through a buffer of its own.
    with replacing(path) as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` only once it is complete."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must stay one
        with open(path, "wb") as file:
            yield file
        return
    path = os.path.realpath(path)
    partial = os.path.join(os.path.dirname(path), f".sppool-{os.urandom(8).hex()}")
    try:
        with open(partial, "xb") as file:
            if os.path.exists(path):
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)
