# The input as the loops read it, and the output as they write it.

cimport numpy as cnp

from sppool._native.arrays.bins cimport Extent, Level, Pooling
from sppool._native.arrays.loops cimport Bins, Loops, Rows, Target


cdef enum Memory:  # what adjacent cells are
    PLANAR         # part of a row
    INTERLEAVED    # a few channels, so that a vector spans several pixels
    CHANNELS_LAST  # enough channels to fill vectors

cdef enum:
    WIDEST_VECTOR = 64       # bytes
    LEAST_AHEAD = 8 << 10    # bytes of prefetch that hide the wait for memory
    BYTES_PER_FOLD = 16 << 10


cdef struct Map:
    const Loops* loops
    Memory memory
    const char* data
    const char* origin  # of the whole array
    const char* end
    Py_ssize_t itemsize
    # Of samples and channels, one runs across the lanes, and the other is outer.
    bint lanes_are_samples, planes_reversed
    Py_ssize_t planes, plane_stride, outer, outer_stride
    # The spatial axes, padded to three and sorted slowest first; `axes` says which is which.
    int axes[3]
    Py_ssize_t sizes[3]
    Py_ssize_t strides[3]
    # Cells that a vector cannot load are first copied, a few rows at a time.
    bint staged, swapped
    Py_ssize_t cell_stride
    bint refolds  # its cells are partial results


# The rows of output for a Map or, going backwards, their gradient.
cdef struct Output:
    char* first
    Py_ssize_t row_stride, itemsize, channels
    bint channels_fastest
    char* gradient  # of the whole input, for an argmax to add to


# Planes that are pooled together.
cdef struct Block:
    const char* data
    Py_ssize_t outer, first_plane, planes


# Bins or pieces along a row that share a strip. A wide one is alone: it is cut into lengths of
# `wrap` cells that are merged like rows, and what is left over follows them in the strip.
cdef struct Span:
    Py_ssize_t first, count, start, width, wrap, strip_width


cdef Py_ssize_t length_of(Pooling pooling, cnp.ndarray x, int axis) noexcept
# All of `x` or, given a `sample`, that one. `crop` is NULL, or has an extent for each spatial axis.
cdef Map describe(Pooling pooling, cnp.ndarray x, const Loops* loops, Py_ssize_t sample,
                  const Extent* crop) noexcept
cdef void swap_lanes(Map* m) noexcept nogil
cdef Output describe_output(Pooling pooling, const Map* m, cnp.ndarray rows,
                            Py_ssize_t first_row) noexcept
cdef bint has_overflowed(cnp.ndarray rows) noexcept
cdef void mend_overflows(cnp.ndarray rows, cnp.ndarray precise) noexcept

# Copies rows of odd cells to `buffer`, which has a vector to spare, as plain ones.
cdef Rows stage(const Map* m, const Rows* rows, char* buffer) noexcept nogil
# Loops.fold for any number of any rows. `rows.ahead`, unless 0, says where the next call starts.
cdef void fold_rows(const Map* m, char* to, Py_ssize_t pitch, const Rows* rows, bint fresh,
                    char* staging) noexcept nogil
# Merges these layers and rows of a span into a strip. A pixel is `pixel_cells` cells.
cdef void fold_span(const Map* m, const char* plane, Extent layers, Extent rows, const Span* span,
                    Py_ssize_t pixel_cells, char* strip, bint fresh, char* staging) noexcept nogil


cdef inline Py_ssize_t staging_bytes(const Map* m, Py_ssize_t cells) noexcept nogil:
    """Scratch for staging up to `cells` at once, or for folding rows that long."""
    return m.staged * (max(cells * m.itemsize, BYTES_PER_FOLD) + WIDEST_VECTOR)


cdef inline bint is_dense(const Map* m) noexcept nogil:
    """Whether each plane is one run of cells."""
    return ((m.sizes[1] == 1 or m.strides[1] == m.sizes[2] * m.itemsize)
            and (m.sizes[0] == 1 or m.strides[0] == m.sizes[1] * m.sizes[2] * m.itemsize))


cdef inline Rows rows_of(const Map* m, const char* first, Py_ssize_t run, Py_ssize_t count,
                         Py_ssize_t stride) noexcept nogil:
    cdef Rows rows
    rows.first, rows.run, rows.count, rows.stride = first, run, count, stride
    rows.layers, rows.layer_stride, rows.ahead = 1, 0, 0
    rows.origin, rows.end, rows.ranking = m.origin, m.end, m.loops.ranking
    return rows


cdef inline Py_ssize_t count_blocks(const Map* m, Py_ssize_t planes) noexcept nogil:
    return m.outer * ((m.planes + planes - 1) // planes)


cdef inline Block block_at(const Map* m, Py_ssize_t planes, Py_ssize_t index) noexcept nogil:
    """A block has up to `planes` planes."""
    cdef Py_ssize_t per_outer = (m.planes + planes - 1) // planes
    cdef Block block
    block.outer, block.first_plane = index // per_outer, index % per_outer * planes
    block.planes = min(planes, m.planes - block.first_plane)
    block.data = m.data + block.outer * m.outer_stride + block.first_plane * m.plane_stride
    return block


cdef inline Target target_of(const Map* m, const Output* output, const Level* level,
                             const Block* block) noexcept nogil:
    """Where a level of a block lies in the output, with a lane for each plane."""
    cdef Py_ssize_t outer_stride = output.row_stride, offset
    cdef Target target
    target.lanes, target.gradient = block.planes, output.gradient
    target.lane_stride = level.channel_stride * output.itemsize
    target.bin_stride = (output.channels if output.channels_fastest else 1) * output.itemsize
    if m.lanes_are_samples:
        outer_stride, target.lane_stride = target.lane_stride, outer_stride
    offset = (level.offset + level.offset_per_channel * output.channels) * output.itemsize
    if m.planes_reversed:
        offset += (m.planes - 1) * target.lane_stride
        target.lane_stride = -target.lane_stride
    offset += block.outer * outer_stride + block.first_plane * target.lane_stride
    target.first, target.ahead = output.first + offset, block.planes * target.lane_stride
    return target


cdef inline void store(const Map* m, const Output* output, const Target* target, const char* slots,
                       Py_ssize_t pitch, const Bins* bins) noexcept nogil:
    if m.loops.store_float32 and output.itemsize == sizeof(float):
        m.loops.store_float32(target, slots, pitch, bins)
    else:
        m.loops.store(target, slots, pitch, bins)
