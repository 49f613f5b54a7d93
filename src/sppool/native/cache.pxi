# One bounded cache, for the bins of an axis and for plans.

cdef enum:
    MAX_CACHED_BYTES = 8 << 20

cdef dict cache = {}
cdef Py_ssize_t cached_bytes = 0


cdef int remember(key, value, Py_ssize_t weight) except -1:
    global cached_bytes
    if cached_bytes > MAX_CACHED_BYTES:
        cache.clear()
        cached_bytes = 0
    cache[key] = value
    cached_bytes += weight
    return 0


@cython.final
cdef class Axis:
    cdef vector[Extent] extents


cdef int append_extents(vector[Extent]& extents, Part part, int axis, Py_ssize_t size) except -1:
    cdef Extent extent
    key = (part, axis, size)
    cdef Axis known = cache.get(key)
    if known is None:
        known = Axis.__new__(Axis)
        for extent.start, extent.stop, extent.weight in part.extents(axis, size):
            known.extents.push_back(extent)
        remember(key, known, 512 + known.extents.capacity() * sizeof(Extent))
    extents.insert(extents.end(), known.extents.begin(), known.extents.end())
    return 0


def check_size(Part part, int axis, Py_ssize_t size):
    """Raise whatever laying the bins would."""
    cdef vector[Extent] extents
    append_extents(extents, part, axis, size)


cdef Plan find_plan(Part part, const Map* m):
    # All that a plan depends on besides the sizes, packed so that the key is quick to make.
    cdef Py_ssize_t traits = m.loops.slot_bytes * 32 + m.loops.lanes
    traits = ((traits * 3 + m.axes[0]) * 3 + m.axes[1]) * 3 + m.kind
    key = (part, m.sizes[0], m.sizes[1], m.sizes[2], traits * 4 + 2 * m.staged + is_dense(m))
    cdef Plan plan = cache.get(key)
    if plan is not None:
        return plan

    cdef vector[Extent] extents
    cdef Py_ssize_t[3] sizes
    cdef int axis
    for axis in range(3):
        sizes[m.axes[axis]] = m.sizes[axis]
    for axis in range(part.ndim):
        append_extents(extents, part, axis, sizes[3 - part.ndim + axis])
    plan = make_plan(part, m, extents.data())
    remember(key, plan, plan.program.weight())
    return plan
