# An array as the loops walk it: which axis fills the lanes, and which is adjacent in memory.

cdef enum Kind:
    PLANAR         # adjacent cells lie along a row
    INTERLEAVED    # they are a few channels, so a vector spans several pixels
    CHANNELS_LAST  # they are enough channels to fill vectors

cdef enum:
    MAX_INTERLEAVED = 32  # cells from one pixel to the next
    WIDEST_VECTOR = 64    # bytes


cdef struct Map:
    const Loops* loops
    Kind kind
    const char* data
    const char* end
    Py_ssize_t itemsize
    # Samples and channels: one of them runs across the lanes, and the other is outer.
    bint lanes_are_samples, lanes_reversed
    Py_ssize_t lanes, lane_stride, outer, outer_stride
    # The spatial axes, padded to three and sorted slowest first; `axes` says which is which.
    int axes[3]
    Py_ssize_t sizes[3]
    Py_ssize_t strides[3]
    # Cells that a vector cannot load are first copied, a few rows at a time.
    bint staged, swapped
    Py_ssize_t cell_stride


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


cdef void choose_lanes(Map* m) noexcept nogil:
    cdef Py_ssize_t width = m.loops.lanes
    cdef size_t row = slowness(m.sizes[2], m.strides[2])
    cdef size_t channel = slowness(m.lanes, m.lane_stride)
    cdef size_t sample = slowness(m.outer, m.outer_stride)
    cdef bint planar = row <= min(channel, sample)
    if planar:
        # With few channels, lanes across the batch are fuller.
        m.lanes_are_samples = (5.0 * ceil_div(m.outer, width) * m.lanes
                               < 4.0 * ceil_div(m.lanes, width) * m.outer)
    else:
        m.lanes_are_samples = sample < channel
    if m.lanes_are_samples:
        m.lanes, m.outer = m.outer, m.lanes
        m.lane_stride, m.outer_stride = m.outer_stride, m.lane_stride

    m.lanes_reversed = m.lane_stride < 0  # such as BGR viewed as RGB
    if m.lanes_reversed:
        m.data += (m.lanes - 1) * m.lane_stride
        m.lane_stride = -m.lane_stride

    m.cell_stride = m.strides[2] if planar else m.lane_stride
    m.staged = m.swapped or m.cell_stride != m.itemsize
    if planar:
        m.kind = PLANAR
    elif (m.cell_stride == m.itemsize and m.strides[2] % m.itemsize == 0 and not m.loops.paired
          and m.lanes * m.itemsize <= m.strides[2] < MAX_INTERLEAVED * m.itemsize):
        m.kind = INTERLEAVED
    else:
        m.kind = CHANNELS_LAST


cdef Map describe(cnp.ndarray x, const Loops* loops, Py_ssize_t sample,
                  const int64_t* sizes) noexcept:
    """Describe all of (N, C, *spatial) `x` or, given `sizes`, that corner of one sample."""
    cdef Map m
    cdef int axis, ndim = cnp.PyArray_NDIM(x), padding = 5 - ndim
    cdef const cnp.npy_intp* shape = cnp.PyArray_DIMS(x)
    cdef const cnp.npy_intp* strides = cnp.PyArray_STRIDES(x)
    m.loops = loops
    m.itemsize = cnp.PyArray_ITEMSIZE(x)
    m.swapped = cnp.PyArray_ISBYTESWAPPED(x)
    m.data = cnp.PyArray_BYTES(x) + sample * strides[0]
    m.end = cnp.PyArray_BYTES(x) + m.itemsize
    for axis in range(ndim):
        m.end += max(shape[axis] - 1, 0) * max(strides[axis], 0)
    m.outer, m.outer_stride = 1 if sizes else shape[0], strides[0]
    m.lanes, m.lane_stride = shape[1], strides[1]
    for axis in range(3):
        m.axes[axis], m.sizes[axis], m.strides[axis] = axis, 1, m.itemsize
        if axis >= padding:
            m.sizes[axis] = shape[2 + axis - padding]
            if m.sizes[axis] > 1:
                m.strides[axis] = strides[2 + axis - padding]
    sort_axes(&m)
    choose_lanes(&m)
    # Last, so that a corner of a dense array is never staged: an argmax counts from addresses.
    for axis in range(3):
        if sizes and m.axes[axis] >= padding:
            m.sizes[axis] = sizes[m.axes[axis] - padding]
    return m


cdef inline bint is_dense(const Map* m) noexcept nogil:
    """Whether each plane is one run of cells."""
    return ((m.sizes[1] == 1 or m.strides[1] == m.sizes[2] * m.itemsize)
            and (m.sizes[0] == 1 or m.strides[0] == m.sizes[1] * m.sizes[2] * m.itemsize))


cdef inline Rows rows_of(const Map* m, const char* first, Py_ssize_t run,
                         Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
    cdef Rows rows
    rows.first, rows.run, rows.count, rows.stride = first, run, count, stride
    rows.layers, rows.layer_stride, rows.ahead = 1, 0, 0
    rows.origin, rows.end = m.data, m.end
    return rows


cdef Rows stage(const Map* m, const Rows* rows, char* buffer) noexcept nogil:
    """Copy rows of odd cells to `buffer`, which has a vector to spare, as plain ones."""
    m.loops.copy(buffer, rows, m.cell_stride, m.swapped)
    cdef Rows plain = rows_of(m, buffer, rows.run, rows.layers * rows.count, rows.run * m.itemsize)
    plain.end = buffer + plain.count * plain.stride + WIDEST_VECTOR
    return plain
