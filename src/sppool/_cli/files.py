"""Writing files whole or not at all, and errors that name a file."""

import contextlib
import os
import shutil
import sys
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


def is_same_file(one: os.stat_result, other: os.stat_result) -> bool:
    """Windows gives all its devices and pipes the inode 0."""
    return one.st_ino != 0 and os.path.samestat(one, other)


def is_standard_output(path: str) -> bool:
    if path == "-":
        return True
    with contextlib.suppress(OSError):
        return path != os.devnull and is_same_file(os.stat(path), os.fstat(1))
    return False


def copy_permissions(source: str, target: str) -> None:
    if sys.platform != "win32":
        status = os.stat(source)
        for owner, group in (status.st_uid, -1), (-1, status.st_gid):
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(target, owner, group)
    shutil.copymode(source, target)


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
                copy_permissions(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)
