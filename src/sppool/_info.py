"""What this installation is."""

from sppool import _core

VERSION = "0.1.0"


def info() -> dict[str, str | bool | int]:
    """Return the version, instruction set, whether OpenMP is built in, and default threads."""
    return {
        "version": VERSION,
        "isa": _core.isa_name(),
        "openmp": _core.OPENMP,
        "threads": _core.thread_limit(None),
    }
