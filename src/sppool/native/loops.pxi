# The inner loops of include/, and the choice of their instruction set.

import os

cdef extern from "loops.h" namespace "sppool" nogil:
    const Py_ssize_t MAX_FOLDED_ROWS

    ctypedef struct Rows:
        const char* first
        Py_ssize_t run, count, stride, layers, layer_stride
        const char* origin
        const char* end
        Py_ssize_t ahead

    ctypedef struct Planes:
        Py_ssize_t count, stride, span
        const Py_ssize_t* heights
        Py_ssize_t bands

    ctypedef struct Step:
        uint32_t to
        uint32_t sources[4]

    ctypedef struct Divisor:
        double cells, inverse

    ctypedef struct Bins:
        const uint32_t* slots
        const Divisor* divisors
        Py_ssize_t count

    ctypedef struct Target:
        char* first
        Py_ssize_t lanes, lane_stride, bin_stride, ahead
        char* gradient

    ctypedef struct Loops:
        Py_ssize_t lanes, slot_bytes
        bint paired
        void (*fold)(char*, Py_ssize_t, const Rows*, bint) noexcept nogil
        void (*gather)(char*, Py_ssize_t, const Rows*, const Planes*) noexcept nogil
        void (*gather_folded)(char*, Py_ssize_t, const Rows*, const Planes*) noexcept nogil
        void (*copy)(char*, const Rows*, Py_ssize_t, bint) noexcept nogil
        void (*pick)(char*, const Rows*) noexcept nogil
        void (*merge_runs)(char*, const char*, Py_ssize_t, const Py_ssize_t*,
                           Py_ssize_t) noexcept nogil
        void (*merge_pairs)(char*, const char*, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*combine)(char*, Py_ssize_t, Py_ssize_t, const Step*, Py_ssize_t) noexcept nogil
        void (*store)(const Target*, const char*, Py_ssize_t, const Bins*) noexcept nogil
        void (*share)(char*, const Target*, const Bins*) noexcept nogil
        void (*uncombine)(char*, const Step*, Py_ssize_t) noexcept nogil
        void (*add)(const Target*, const char*, Py_ssize_t, const Bins*) noexcept nogil

    ctypedef enum Reduction:
        MAX, MEAN, ARGMAX, ARGMAX_64

cdef extern from *:
    """
    #ifdef SPPOOL_X86
    #define HAS(feature) !!__builtin_cpu_supports(feature)
    #define ISA_COUNT (1 + HAS("avx2") + \\
        (HAS("avx512f") & HAS("avx512bw") & HAS("avx512dq") & HAS("avx512vl")))
    static sppool::FindLoops* const FINDERS[] = {
        sppool::find_baseline, sppool::find_avx2, sppool::find_avx512};
    #else
    #define ISA_COUNT 1
    static sppool::FindLoops* const FINDERS[] = {sppool::find_baseline};
    #endif
    """
    const int ISA_COUNT
    const Loops* (*FINDERS[3])(Reduction, char, int) noexcept

ISAS = ("baseline", "avx2", "avx512")
cdef int isa = -1  # chosen at first use


def cap_isa(name):
    """Use the best instruction set of this CPU, up to `name`."""
    global isa
    if name not in ISAS:
        raise ValueError(f"SPPOOL_ISA={name!r} is unknown; use one of {', '.join(ISAS)}")
    isa = min(ISAS.index(name), ISA_COUNT - 1)


cdef int chosen_isa() except -1:
    if isa < 0:
        cap_isa(os.environ.get("SPPOOL_ISA", "").lower() or ISAS[len(ISAS) - 1])
    return isa


def isa_name():
    return ISAS[chosen_isa()]


cdef const Loops* find_loops(cnp.ndarray x, Reduction reduction) except NULL:
    cdef int index = chosen_isa()
    cdef const Loops* loops = FINDERS[index](reduction, x.descr.kind, cnp.PyArray_ITEMSIZE(x))
    if loops == NULL:
        raise TypeError(f"x has dtype {x.dtype}, which cannot be pooled; convert it to float32")
    return loops


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b
