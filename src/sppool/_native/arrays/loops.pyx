"""The choice of inner loops, and of their instruction set."""

import os

from libcpp cimport bool as cpp_bool

cnp.import_array()

cdef extern from "arrays/cpu.h":
    int count_isas()
    const Loops* (*FINDERS[3])(const char*, cpp_bool, char, int, Variant) noexcept

ISAS = ("baseline", "avx2", "avx512")
cdef int isa_count = count_isas()
cdef int isa = -1  # chosen at first use, so that a wrong name does not fail the import


def cap_isa(name):
    """Use the best instruction set of this CPU, up to `name`."""
    global isa
    if name not in ISAS:
        raise ValueError(f"SPPOOL_ISA={name!r} is unknown; use one of {', '.join(ISAS)}")
    isa = min(ISAS.index(name), isa_count - 1)


cdef int chosen_isa() except -1:
    if isa < 0:
        cap_isa(os.environ.get("SPPOOL_ISA", "").lower() or ISAS[len(ISAS) - 1])
    return isa


def isa_name():
    return ISAS[chosen_isa()]


cdef const Loops* find_loops(const char* reduction, bint skips_nan, cnp.ndarray x,
                             Variant variant) except? NULL:
    cdef int index = chosen_isa()
    cdef char kind = x.descr.kind if cnp.PyArray_ISNUMBER(x) else b"V"
    cdef const Loops* loops = NULL
    while loops == NULL and index >= 0:
        loops = FINDERS[index](reduction, skips_nan, kind, cnp.PyArray_ITEMSIZE(x), variant)
        index -= 1
    if loops == NULL and variant not in (QUICK, MIXED, TOTALS):
        raise TypeError(f"there are no loops for the {reduction.decode()} of dtype {x.dtype}")
    return loops
