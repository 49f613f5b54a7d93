"""Writing files whole or not at all, and errors that name a file."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO


class FileError(ValueError):
    """Its message begins with the name of a file."""


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise FileError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def is_standard_output(path: str) -> bool:
    with contextlib.suppress(OSError):
        return path != os.devnull and os.path.samestat(os.stat(path), os.fstat(1))
    return False


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` only once it is complete."""
    if is_standard_output(path):  # which the shell may have opened for appending
        with open(1, "wb", closefd=False) as file:
            yield file
        return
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
