# The input as the loops read it, and the result as they write it.

cimport numpy as cnp

from sppool._native.arrays.bins cimport Level, Pooling
from sppool._native.arrays.loops cimport Bins, Extent, Loops, Rows, Place


cdef enum Memory:  # what adjacent cells are
    PLANAR         # part of a row
    INTERLEAVED    # a few channels, so that a vector spans several pixels
    CHANNELS_LAST  # enough channels to fill vectors

cdef enum:
    WIDEST_VECTOR = 64       # bytes
    LEAST_PREFETCH = 8 << 10  # bytes that hide the wait for memory
    SECOND_CACHE = 768 << 10  # all that a call can count on, as other programs may fill the last
    LAST_CACHE = 32 << 20
    BYTES_PER_FOLD = 16 << 10


cdef struct Map:
    const Loops* loops
    Memory memory
    const char* data
    const char* origin  # of the whole array
    const char* end
    const char* gradient  # of the whole array, if an argmax should prefetch it; otherwise NULL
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
    # Whether the array fits SECOND_CACHE, and whether it exceeds LAST_CACHE. These may change the
    # order of a sum, so other arrays of the call do not count.
    bint is_small, is_large
    bint is_cached  # all arrays of the call fit SECOND_CACHE, so prefetching would only cost
    bint refolds  # its cells are partial results


# A sample after another, each with the bins of all its channels. Going backwards, this is the
# gradient of the result, and is only read.
cdef struct Result:
    char* first
    Py_ssize_t sample_stride, itemsize, channels
    bint channels_fastest
    char* input_gradient  # its first cell, if an argmax is to add to it; otherwise NULL
    Py_ssize_t nan_counts_offset  # from each total to the count of its NaN cells, if that is wanted


# Planes that are pooled together.
cdef struct Block:
    const char* data
    Py_ssize_t outer, first_plane, planes


# Bins or pieces along a row that share a strip. A very wide one is alone, and is wrapped like a
# line of text: its lines of `wrap` cells are merged like rows, and the last, shorter line follows
# them in the strip. For other spans `wrap` is 0.
cdef struct Span:
    Py_ssize_t first, count, start, width, wrap, strip_width


cdef Py_ssize_t length_of(Pooling pooling, cnp.ndarray x, int axis) noexcept
# All of `x` or, given a `sample`, that one. `crop` is NULL, or has an extent for each spatial axis.
cdef Map describe(Pooling pooling, cnp.ndarray x, const Loops* loops, Py_ssize_t sample,
                  const Extent* crop) noexcept
cdef void swap_lanes(Map* m) noexcept nogil
cdef Result describe_result(Pooling pooling, const Map* m, cnp.ndarray array,
                            Py_ssize_t first_sample) noexcept

# Copies rows of odd cells to `buffer`, which has a vector to spare, as plain ones.
cdef Rows stage(const Map* m, const Rows* rows, char* buffer) noexcept nogil
# Loops.fold for any number of any rows. Its `prefetch_offset`, unless 0, says where the next call
# starts.
cdef void fold_rows(const Map* m, char* to, Py_ssize_t pitch, const Rows* rows, bint fresh,
                    char* staging) noexcept nogil
# Merges these layers and rows of a span into a strip. A pixel is `pixel_cells` cells.
cdef void fold_span(const Map* m, const char* plane, Extent layers, Extent rows, const Span* span,
                    Py_ssize_t pixel_cells, char* strip, char* staging) noexcept nogil


cdef inline Py_ssize_t staging_bytes(const Map* m, Py_ssize_t cells) noexcept nogil:
    """Scratch for staging up to `cells` at once, or for folding rows that long."""
    return max(cells * m.itemsize, BYTES_PER_FOLD) + WIDEST_VECTOR if m.staged else 0


cdef inline Py_ssize_t strip_pitch(const Map* m, Py_ssize_t cells) noexcept nogil:
    """An odd number of slots keeps strips from colliding in the cache."""
    return ((cells + m.loops.lanes - 1) // m.loops.lanes | 1) * m.loops.slot_bytes


cdef inline bint is_dense(const Map* m) noexcept nogil:
    """Whether each plane is one run of cells."""
    return ((m.sizes[1] == 1 or m.strides[1] == m.sizes[2] * m.itemsize)
            and (m.sizes[0] == 1 or m.strides[0] == m.sizes[1] * m.sizes[2] * m.itemsize))


cdef inline Rows rows_of(const Map* m, const char* first, Py_ssize_t width, Py_ssize_t count,
                         Py_ssize_t stride) noexcept nogil:
    cdef Rows rows
    rows.first, rows.width, rows.count, rows.stride = first, width, count, stride
    rows.layers, rows.layer_stride, rows.prefetch_offset = 1, 0, 0
    rows.gradient, rows.side_by_side = m.gradient, False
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


cdef inline Place place_of(const Map* m, const Result* result, const Level* level,
                           const Block* block) noexcept nogil:
    """Where a level of a block lies in the result, with a lane for each plane."""
    cdef Py_ssize_t outer_stride = result.sample_stride, offset
    cdef Place place
    place.lanes = block.planes
    place.lane_stride = level.channel_stride * result.itemsize
    place.bin_stride = (result.channels if result.channels_fastest else 1) * result.itemsize
    if m.lanes_are_samples:
        outer_stride, place.lane_stride = place.lane_stride, outer_stride
    offset = (level.offset + level.offset_per_channel * result.channels) * result.itemsize
    if m.planes_reversed:
        offset += (m.planes - 1) * place.lane_stride
        place.lane_stride = -place.lane_stride
    offset += block.outer * outer_stride + block.first_plane * place.lane_stride
    place.first = result.first + offset
    place.prefetch_offset = block.planes * place.lane_stride
    return place


cdef inline void deliver(const Map* m, const Result* result, const Place* place, const char* slots,
                         Py_ssize_t pitch, const Bins* bins) noexcept nogil:
    """Store finished bins or, for an argmax, route their gradients to the cells that won."""
    cdef Place counts
    if result.input_gradient:
        m.loops.route(result.input_gradient, place, slots, pitch, bins)
    elif m.loops.store_float32 and result.itemsize == sizeof(float):
        m.loops.store_float32(place, slots, pitch, bins)
    else:
        m.loops.store(place, slots, pitch, bins)
    if result.nan_counts_offset:  # the second half of each slot holds them
        counts = place[0]
        counts.first += result.nan_counts_offset
        m.loops.store(&counts, slots + m.loops.slot_bytes // 2, pitch, bins)
