# Projections: from the corners that a user gives to the two sides of a box, and their bins.

from libc.math cimport ceil, floor, isfinite, round
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Ruler, lay_ruler, width_of
from sppool._native.arrays.loops cimport Extent


cpdef enum Projection:
    ROI_POOL
    PAPER
    SLICE
    ROI_ALIGN
    ROI_ALIGN_LEGACY


# _arguments/boxes.py has the words for each.
cpdef enum Fault:
    NO_FAULT
    BAD_INDEX
    NOT_FINITE
    REVERSED
    TOO_FAR
    OFF_THE_MAP
    NEGATIVE
    NOT_WHOLE


cdef double MAX_CORNER = 1 << 24  # cells; float32 has every integer up to here
cdef double SLICE_SLACK = 1e-9    # cells by which a product may miss a whole number

ctypedef fused real:
    float
    double


# A box along one axis of its map.
cdef struct Side:
    double start, length  # in cells; whole ones, unless it is aligned
    int64_t size          # of the map
    Extent on_map         # the cells that its bins may read


cdef struct Box:
    Side sides[2]       # down, and across
    Py_ssize_t number   # among all boxes, and so in the result
    Py_ssize_t sample   # among those of all arrays


# One cell that a bin of RoIAlign reads.
cdef struct Weighted:
    int64_t cell
    double weight


cdef inline bint is_aligned(Projection projection) noexcept:
    return projection == ROI_ALIGN or projection == ROI_ALIGN_LEGACY


cdef inline Extent clipped(double start, double stop, int64_t size) noexcept:
    return Extent(<int64_t>min(max(start, 0), size), <int64_t>min(max(stop, 0), size))


cdef void align_side(Side* side, real low, real high, real scale, bint is_legacy) noexcept:
    """In torchvision's own precision, which decides how many samples there are."""
    cdef real shift = 0 if is_legacy else 0.5
    cdef real start = low * scale - shift, stop = high * scale - shift
    cdef real length = stop - start
    side.start, side.length = start, max(length, 1) if is_legacy else length
    # A sample reads the cells on both its sides, and one just off the map reads the edge.
    side.on_map = clipped(min(floor(side.start), side.size - 1) - 1,
                          max(side.start + side.length, 0) + 3, side.size)


cdef Fault project_side(Side* side, Projection projection, double low, double high, double scale,
                        bint in_float64) noexcept:
    """`side` has its size. A `scale` of 0 says that the user gave none."""
    cdef bint is_scaled = scale != 0
    cdef double first, last, size = side.size
    scale = scale or 1
    if not isfinite(low) or not isfinite(high):
        return NOT_FINITE
    if low > high:
        return REVERSED
    if projection != PAPER and projection != SLICE and max(-low, high) * scale > MAX_CORNER:
        return TOO_FAR
    if is_aligned(projection):
        if in_float64:
            align_side[double](side, low, high, scale, projection == ROI_ALIGN_LEGACY)
        else:
            align_side[float](side, low, high, scale, projection == ROI_ALIGN_LEGACY)
        return OFF_THE_MAP if not is_scaled and (low > size or high < -1) else NO_FAULT

    if projection == ROI_POOL:
        # The product is in float32, as in ONNX and torchvision: it decides which way a half rounds.
        first = round(<float>(<float>low * <float>scale))
        last = round(<float>(<float>high * <float>scale))
    elif projection == PAPER:
        first = floor(min(max(low * scale, -2), size + 2)) + 1
        last = ceil(min(max(high * scale, -2), size + 2)) - 1
        if first > last:
            first = last = floor((first + last) / 2)
        first, last = min(max(first, 0), size - 1), min(max(last, 0), size - 1)
    else:
        if low < 0:
            return NEGATIVE
        if not is_scaled and (low != floor(low) or high != floor(high)):
            return NOT_WHOLE
        first = min(floor(low * scale + SLICE_SLACK), size)
        last = min(ceil(high * scale - SLICE_SLACK), size) - 1 if low < high else first - 1
    side.start, side.length = first, max(last - first + 1, 0)
    side.on_map = clipped(first, first + side.length, side.size)
    if is_scaled or (projection == SLICE and low == high <= size):
        return NO_FAULT
    # One projection clips a box and another does not, so both the corners and the cells count.
    return OFF_THE_MAP if max(first, low) >= size or min(last, high) <= -1 else NO_FAULT


cdef void lay_bins(Extent* extents, const Side* side, Py_ssize_t bins, bint partitions) noexcept:
    """Adaptive bins, or those of a partition, clipped to the map. Some may be empty."""
    cdef int64_t cells = <int64_t>side.length, start = <int64_t>side.start
    cdef Py_ssize_t i
    if not partitions:
        lay_ruler(extents, bins, Ruler(cells, cells, bins, 0), start, side.size)
        return
    for i in range(bins):
        extents[i] = clipped(start + i * cells // bins, start + (i + 1) * cells // bins, side.size)


cdef Py_ssize_t sample_bin(vector[Weighted]& cells, const Side* side, Py_ssize_t index, real bins,
                           int64_t sampling_ratio) except -1:
    """Fill in the cells of one bin of RoIAlign, and return their count. Some may weigh nothing.

    A bilinear weight is a product of one weight for each axis, so each side is sampled by itself.
    """
    cdef real step = <real>side.length / bins, place
    cdef real start = <real>side.start + <real>index * step
    cdef int64_t low, i, samples = sampling_ratio or <int64_t>ceil(step), last_cell = -1
    cdef Extent near = Extent(0, samples)
    cdef double share = 1.0 / max(samples, 1), past_low
    cdef Py_ssize_t at, count = 0
    if step > 2 * side.size + 16:  # most samples are then far off the map
        near = clipped((-4.0 - start) / step * samples - 2,
                       (side.size + 4.0 - start) / step * samples + 2, samples)
    if <Py_ssize_t>cells.size() < 2 * width_of(near):
        cells.resize(2 * width_of(near))
    for i in range(near.start, near.stop):
        place = start + (<real>i + <real>0.5) * step / <real>samples
        if -1 <= place <= side.size:
            past_low = min(max(<double>place, 0.0), <double>(side.size - 1))
            low = <int64_t>past_low
            past_low -= low
            # Samples come in order, so these two cells are new, or else the last one or two.
            cells[count].weight = cells[count + 1].weight = 0
            at = count - max(last_cell - low + 1, 0)
            cells[at] = Weighted(low, cells[at].weight + (1 - past_low) * share)
            cells[at + 1] = Weighted(low + 1, cells[at + 1].weight + past_low * share)
            count, last_cell = at + 2, low + 1
    return count
