# The inner loops of include/, which loops.h describes.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

cdef extern from "loops.h" namespace "sppool" nogil:
    const Py_ssize_t MAX_FOLDED_ROWS, INTO_STRIP, MAX_TILING_WIDTH

    ctypedef struct Ranking:
        pass

    ctypedef struct Rows:
        bint side_by_side
        const char* first
        Py_ssize_t width, count, stride, layers, layer_stride
        const char* origin
        const char* end
        const char* gradient
        Py_ssize_t prefetch_offset
        Ranking ranking

    ctypedef struct Planes:
        Py_ssize_t count, stride, bytes
        const Py_ssize_t* heights
        Py_ssize_t bands

    ctypedef struct Step:
        uint32_t to
        uint32_t sources[4]

    ctypedef struct StepBatch:
        int32_t count, sources

    ctypedef struct Divisor:
        double size, inverse, cells

    ctypedef struct Bins:
        const uint32_t* slots
        const Divisor* divisors
        Py_ssize_t count

    ctypedef struct Place:
        char* first
        Py_ssize_t lanes, lane_stride, bin_stride, prefetch_offset

    ctypedef struct Extent:
        int64_t start, stop

    ctypedef struct RangeVector:
        int32_t first_cell, widest, pairs
        bint tiles

    ctypedef struct Ranges:
        const int32_t* starts
        const int32_t* widths
        const RangeVector* vectors
        Py_ssize_t count

    ctypedef struct Tiling:
        Py_ssize_t width, pixel_cells, results
        uint8_t order[32]

    ctypedef struct Strips:
        char* first
        Py_ssize_t count, pitch

    ctypedef struct Taps:
        const uint32_t* starts
        const uint32_t* offsets
        const void* weights
        const double* sizes
        int32_t bins, uniform

    ctypedef struct Loops:
        Py_ssize_t lanes, slot_bytes, folded_lanes, tiled_lanes, most_rows
        bint paired, idempotent, divides, holds_nan, plain, quick
        int most_permutes
        double most_cells, most_depth
        Ranking ranking
        void (*fold)(char*, Py_ssize_t, const Rows*, bint) noexcept nogil
        void (*refold)(char*, Py_ssize_t, const Rows*, bint) noexcept nogil
        void (*gather)(char*, Py_ssize_t, const Rows*, const Planes*) noexcept nogil
        void (*regather)(char*, Py_ssize_t, const Rows*, const Planes*) noexcept nogil
        void (*pick)(char*, const Rows*) noexcept nogil
        void (*copy)(char*, const Rows*, Py_ssize_t, bint) noexcept nogil
        void (*merge_columns)(char*, const char*, Py_ssize_t, const Py_ssize_t*,
                              Py_ssize_t) noexcept nogil
        void (*merge_pairs)(char*, const char*, const char*, Py_ssize_t) noexcept nogil
        void (*pool_tiling)(char*, const Rows*, const Tiling*, const Divisor*) noexcept nogil
        void (*pool_pixels)(char*, const Rows*, const Extent*, Py_ssize_t) noexcept nogil
        void (*merge_taps)(char*, const char*, const Taps*, const Taps*, bint) noexcept nogil
        void (*spread_taps)(char*, const char*, const Taps*, const Taps*) noexcept nogil
        void (*combine)(char*, Py_ssize_t, Py_ssize_t, const Step*,
                        const StepBatch*) noexcept nogil
        void (*merge_sequences)(char*, Py_ssize_t, const Rows*, const Extent*,
                                Py_ssize_t) noexcept nogil
        void (*merge_lanes)(char*, const char*, Py_ssize_t) noexcept nogil
        double (*sequence_depth)(int64_t) noexcept nogil
        void (*separate)(const Strips*, const char*, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*merge_ranges)(const Strips*, const Strips*, const Ranges*) noexcept nogil
        void (*merge_group)(char*, const char*, Py_ssize_t, const Extent*,
                            Py_ssize_t) noexcept nogil
        void (*finish_strip)(char*, Py_ssize_t, const double*, double,
                             const Divisor*) noexcept nogil
        void (*store)(const Place*, const char*, Py_ssize_t, const Bins*) noexcept nogil
        void (*store_float32)(const Place*, const char*, Py_ssize_t, const Bins*) noexcept nogil
        void (*route)(char*, const Place*, const char*, Py_ssize_t, const Bins*) noexcept nogil
        void (*apportion)(char*, const Place*, const Bins*) noexcept nogil
        void (*uncombine)(char*, const Step*, Py_ssize_t) noexcept nogil
        void (*add)(const Place*, const char*, Py_ssize_t, const Bins*) noexcept nogil
        void (*round)(char*, const char*, Py_ssize_t) noexcept nogil

    ctypedef enum Variant:
        PRECISE, QUICK, MIXED, TOTALS, ARGMAX, WIDE_ARGMAX


# NULL if there is no such variant of a sum. For any other that is missing, it raises.
cdef const Loops* find_loops(const char* reduction, bint skips_nan, cnp.ndarray x,
                             Variant variant) except? NULL


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t partial_bytes(const Loops* loops) noexcept nogil:
    """The size of one partial result."""
    return loops.slot_bytes // loops.lanes
