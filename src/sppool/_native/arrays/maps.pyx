"""Describing arrays, and merging their rows."""

from libc.string cimport memset

from sppool._native.arrays.bins cimport width_of
from sppool._native.arrays.loops cimport INTO_STRIP, ceil_div, partial_bytes

cnp.import_array()

cdef enum:
    MAX_INTERLEAVED = 32             # cells from one pixel to the next
    BYTES_PER_PLANAR_FOLD = 6 << 10  # less than LEAST_PREFETCH, so that prefetches run on
    ROWS_SIDE_BY_SIDE = 12           # long ones, which the CPU itself can follow at once
    LONG_ROW_BYTES = 2 << 10
cdef double FEWER_VECTORS = 0.8  # that repay lanes across the batch


cdef inline size_t slowness(Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    # Single and broadcast axes are slowest, since nothing is gained by walking along them.
    if size == 1:
        return <size_t>-1
    return <size_t>-2 if stride == 0 else max(stride, -stride)


cdef void sort_axes(Map* m) noexcept nogil:
    cdef int i, swap
    for swap in range(3):
        i = swap % 2
        if slowness(m.sizes[i], m.strides[i]) < slowness(m.sizes[i + 1], m.strides[i + 1]):
            m.axes[i], m.axes[i + 1] = m.axes[i + 1], m.axes[i]
            m.sizes[i], m.sizes[i + 1] = m.sizes[i + 1], m.sizes[i]
            m.strides[i], m.strides[i + 1] = m.strides[i + 1], m.strides[i]


cdef void reverse_planes(Map* m) noexcept nogil:
    m.data += (m.planes - 1) * m.plane_stride
    m.plane_stride, m.planes_reversed = -m.plane_stride, not m.planes_reversed


cdef void swap_lanes(Map* m) noexcept nogil:
    if m.planes_reversed:
        reverse_planes(m)
    m.lanes_are_samples = not m.lanes_are_samples
    m.planes, m.outer = m.outer, m.planes
    m.plane_stride, m.outer_stride = m.outer_stride, m.plane_stride
    if m.plane_stride < 0:
        reverse_planes(m)


cdef void choose_lanes(Map* m) noexcept nogil:
    cdef size_t row = slowness(m.sizes[2], m.strides[2])
    cdef size_t channel = slowness(m.planes, m.plane_stride)
    cdef size_t sample = slowness(m.outer, m.outer_stride)
    cdef bint planar = row <= min(channel, sample), across_samples = sample < channel
    if planar:  # with few channels, lanes across the batch are fuller
        across_samples = m.outer > 1 and (
            <double>ceil_div(m.outer, m.loops.lanes) * m.planes
            < FEWER_VECTORS * ceil_div(m.planes, m.loops.lanes) * m.outer)
    m.lanes_are_samples = m.planes_reversed = False
    if across_samples:
        swap_lanes(m)
    elif m.plane_stride < 0:  # such as BGR viewed as RGB
        reverse_planes(m)

    m.cell_stride = m.strides[2] if planar else m.plane_stride
    m.staged = m.swapped or m.cell_stride != m.itemsize
    if planar:
        m.memory = PLANAR
    elif (m.cell_stride == m.itemsize and m.strides[2] % m.itemsize == 0 and not m.loops.paired
          and m.planes * m.itemsize <= m.strides[2] < MAX_INTERLEAVED * m.itemsize):
        m.memory = INTERLEAVED
    else:
        m.memory = CHANNELS_LAST


cdef inline int axis_of(Pooling pooling, cnp.ndarray x, int axis) noexcept:
    return pooling.axes[cnp.PyArray_NDIM(x) == pooling.batched_rank][axis]


cdef Py_ssize_t length_of(Pooling pooling, cnp.ndarray x, int axis) noexcept:
    """Axes are numbered N, C and then the spatial three."""
    axis = axis_of(pooling, x, axis)
    return 1 if axis < 0 else cnp.PyArray_DIM(x, axis)


cdef Map describe(Pooling pooling, cnp.ndarray x, const Loops* loops, Py_ssize_t sample,
                  const Extent* crop) noexcept:
    cdef Map m
    cdef Py_ssize_t[5] shape, strides
    cdef int axis, padding = 3 - pooling.ndim
    m.loops, m.refolds = loops, False
    m.gradient = NULL
    m.itemsize, m.swapped = cnp.PyArray_ITEMSIZE(x), cnp.PyArray_ISBYTESWAPPED(x)
    m.origin = cnp.PyArray_BYTES(x)
    m.end = m.origin + m.itemsize
    for axis in range(5):
        shape[axis], strides[axis] = length_of(pooling, x, axis), m.itemsize
        if shape[axis] > 1:
            strides[axis] = cnp.PyArray_STRIDE(x, axis_of(pooling, x, axis))
            m.end += (shape[axis] - 1) * max(strides[axis], 0)
    m.is_small = m.is_cached = cnp.PyArray_NBYTES(x) <= SECOND_CACHE
    m.is_large = cnp.PyArray_NBYTES(x) > LAST_CACHE
    m.data = m.origin + max(sample, 0) * strides[0]
    m.outer, m.outer_stride = shape[0] if sample < 0 else 1, strides[0]
    m.planes, m.plane_stride = shape[1], strides[1]
    for axis in range(3):
        m.axes[axis], m.sizes[axis], m.strides[axis] = axis, shape[2 + axis], strides[2 + axis]
    sort_axes(&m)
    choose_lanes(&m)
    # Last, so that a crop of a dense array is never staged: an argmax counts from addresses.
    for axis in range(3):
        if crop and m.axes[axis] >= padding:
            m.sizes[axis] = width_of(crop[m.axes[axis] - padding])
            m.data += crop[m.axes[axis] - padding].start * m.strides[axis]
    return m


cdef Result describe_result(Pooling pooling, const Map* m, cnp.ndarray array,
                            Py_ssize_t first_sample) noexcept:
    cdef Result result
    result.channels = m.outer if m.lanes_are_samples else m.planes
    result.itemsize = cnp.PyArray_ITEMSIZE(array)
    result.channels_fastest = pooling.channels_fastest
    result.sample_stride = result.channels * pooling.bins * result.itemsize
    result.first = cnp.PyArray_BYTES(array) + first_sample * result.sample_stride
    result.input_gradient = NULL
    result.nan_counts_offset = 0
    return result


cdef Rows stage(const Map* m, const Rows* rows, char* buffer) noexcept nogil:
    m.loops.copy(buffer, rows, m.cell_stride, m.swapped)
    cdef Rows plain = rows_of(m, buffer, rows.width, rows.layers * rows.count,
                              rows.width * m.itemsize)
    cdef char* spare = buffer + plain.count * plain.stride
    memset(spare, 0, WIDEST_VECTOR)  # or what it held might overflow in unused lanes
    plain.end = spare + WIDEST_VECTOR
    return plain


cdef inline void fold_once(const Map* m, char* to, Py_ssize_t pitch, const Rows* rows, bint fresh,
                           char* staging) noexcept nogil:
    cdef Rows plain
    if m.refolds:
        m.loops.refold(to, pitch, rows, fresh)
    elif m.staged:
        plain = stage(m, rows, staging)
        m.loops.fold(to, pitch, &plain, fresh)
    else:
        m.loops.fold(to, pitch, rows, fresh)


cdef inline Py_ssize_t rows_per_fold(const Map* m, const Rows* rows) noexcept nogil:
    """Few enough that they stay in the cache, and that no sum overflows."""
    cdef Py_ssize_t row_bytes = rows.width * m.itemsize, count = rows.count * rows.layers
    cdef Py_ssize_t most_bytes = BYTES_PER_PLANAR_FOLD if m.memory == PLANAR else BYTES_PER_FOLD
    if count <= m.loops.most_rows and count * row_bytes <= most_bytes:
        return count
    if m.staged:
        return min(max(most_bytes // row_bytes, 1), m.loops.most_rows)
    # Narrow cells are widened after each fold, so theirs are longer. But main memory is quickest
    # when few rows are read at once.
    cdef Py_ssize_t widening = partial_bytes(m.loops) // m.itemsize
    cdef Py_ssize_t least = max(widening, 2) if m.is_large else 2 * widening
    if rows.side_by_side:
        least = ROWS_SIDE_BY_SIDE
    cdef Py_ssize_t most = max(most_bytes // row_bytes, least)
    return min(count if count < 2 * most else most, m.loops.most_rows)


cdef void fold_rows(const Map* m, char* to, Py_ssize_t pitch, const Rows* rows, bint fresh,
                    char* staging) noexcept nogil:
    # Each fold prefetches for the next.
    cdef Rows few
    cdef Py_ssize_t most = rows_per_fold(m, rows), most_layers = rows.layers, row, layer = 0
    if most < rows.count * rows.layers:
        most_layers = max(most // rows.count, 1)
    elif rows.prefetch_offset:
        # Copying `rows`, which has just been written, would stall a short fold.
        fold_once(m, to, pitch, rows, fresh, staging)
        return
    few = rows[0]
    while layer < rows.layers:
        few.layers = min(most_layers, rows.layers - layer)
        row = 0
        while row < rows.count:
            few.first = rows.first + layer * rows.layer_stride + row * rows.stride
            few.count = min(most, rows.count - row)
            row += most
            if row >= rows.count and layer + most_layers < rows.layers:
                few.prefetch_offset = most_layers * rows.layer_stride - (row - most) * rows.stride
            elif row >= rows.count and rows.prefetch_offset:
                few.prefetch_offset = rows.first - few.first + rows.prefetch_offset
            else:
                few.prefetch_offset = max(few.count * rows.stride, LEAST_PREFETCH)
            fold_once(m, to, pitch, &few, fresh, staging)
            fresh = False
        layer += most_layers


cdef void fold_span(const Map* m, const char* plane, Extent layers, Extent rows, const Span* span,
                    Py_ssize_t pixel_cells, char* strip, char* staging) noexcept nogil:
    cdef Py_ssize_t z, width = span.width, depth = width_of(layers), height = width_of(rows)
    # The last pixel ends at its last channel.
    cdef Py_ssize_t unused = pixel_cells - m.planes if pixel_cells > 1 else 0
    cdef const char* first = (plane + layers.start * m.strides[0] + rows.start * m.strides[1]
                              + span.start * m.strides[2])
    cdef Rows cells
    if span.wrap:
        for z in range(depth):
            cells = rows_of(m, first + z * m.strides[0], span.wrap * pixel_cells - unused,
                            span.width // span.wrap, span.wrap * m.strides[2])
            cells.layers, cells.layer_stride = height, m.strides[1]
            fold_rows(m, strip, INTO_STRIP, &cells, z == 0, staging)
        width %= span.wrap
        first += (span.width - width) * m.strides[2]
        strip += span.wrap * pixel_cells * partial_bytes(m.loops)
    if width:
        cells = rows_of(m, first, width * pixel_cells - unused, height,
                        m.strides[1] if m.sizes[1] > 1 else width * m.strides[2])
        cells.layers, cells.layer_stride = depth, m.strides[0]
        # Longer folds pay only for cells that are widened after each.
        cells.side_by_side = (m.loops.folded_lanes > m.loops.lanes and height >= ROWS_SIDE_BY_SIDE
                              and cells.width * m.itemsize >= LONG_ROW_BYTES and not m.is_large)
        if depth > 1:
            cells.prefetch_offset = height * m.strides[1]
        fold_rows(m, strip, INTO_STRIP, &cells, True, staging)
