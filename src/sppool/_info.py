"""What this installation is."""

from sppool import _native

VERSION = "0.3.0"


def info() -> dict[str, str | bool | int]:
    """Return the version, instruction set, whether OpenMP is built in, and default threads."""
    return {
        "version": VERSION,
        "isa": _native.isa_name(),
        "openmp": _native.OPENMP,
        "threads": _native.thread_limit(None),
    }
