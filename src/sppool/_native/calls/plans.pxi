# Choosing a walk, having its engine plan it, and finding that plan again.

from libc.math cimport INFINITY

from sppool._native.arrays.bins cimport add_cuts, largest_bin, lay_edges
from sppool._native.arrays.maps cimport PLANAR, is_dense
from sppool._native.by_axis cimport plan_axis_spread, plan_by_axis
from sppool._native.lanes cimport (COUNTED_OUTER, can_walk, can_walk_directly, plan_direct,
                                   plan_lane_spread, plan_lanes)

cdef enum:
    # These bound the slots of the lanes engine, and so its scratch memory.
    MAX_LANE_BINS = 1 << 13
    MAX_LANE_PIECES = 1 << 14
    MAX_LANE_MERGES = 1 << 17
    ALL_WALKS = -1

cdef int allowed_walks = ALL_WALKS
cdef object chosen_walks = None


def force_walks(int allowed, log):
    """See hook.py."""
    global allowed_walks, chosen_walks
    allowed_walks, chosen_walks = allowed, log


cdef Walk choose_walk(Pooling pooling, const Map* m, Edges edges, const Cuts* cuts) except *:
    cdef double merges = count_merges(edges, cuts)
    cdef bint fits_program = (pooling.bins <= MAX_LANE_BINS and merges <= MAX_LANE_MERGES
                              and count_pieces(cuts) <= MAX_LANE_PIECES)
    # A program grows with the bins. The first call at a size must not take far longer than others.
    cdef double planning = NANOSECONDS_TO_PLAN_A_SLOT * (merges + pooling.bins)
    cdef double cost, least = INFINITY
    cdef Walk walk, best = BY_AXIS
    cdef Effort effort
    cdef bint has_program, serves
    for number in range(BY_AXIS + 1):
        walk = <Walk>number
        has_program = walk != DIRECT and walk != BY_AXIS
        if has_program:
            serves = fits_program and can_walk(walk, m, cuts)
        else:
            serves = walk == BY_AXIS or can_walk_directly(pooling, m, edges)
        if serves and allowed_walks & 1 << walk:
            effort = effort_of(walk, pooling, m, edges, cuts)
            cost = nanoseconds(&effort) * min(m.outer, COUNTED_OUTER)
            if has_program:
                cost = max(cost, planning - FREE_PLANNING)
            if cost < least:
                best, least = walk, cost
    return best


cdef Plan make_plan(Pooling pooling, const Map* m, Edges edges, Purpose purpose):
    """None if the loops have quick sums, and those would not be accurate here."""
    cdef bint has_limits = m.loops.quick and purpose == POOLING
    cdef Cuts cuts
    edges.orient(m.axes)
    for grid in edges.levels:
        if has_limits and largest_bin(&grid) > m.loops.most_cells:
            return None
        add_cuts(&cuts, &grid)

    cdef Walk walk = choose_walk(pooling, m, edges, &cuts)
    cdef Plan plan
    if walk == BY_AXIS:
        plan = plan_axis_spread(edges) if purpose == SPREADING else plan_by_axis(pooling, m, edges)
    elif walk == DIRECT:
        plan = plan_direct(pooling, edges)
    elif purpose == SPREADING:  # here the walk only picks the engine and estimates the work
        plan = plan_lane_spread(pooling, m, edges, &cuts)
    else:
        plan = plan_lanes(walk, pooling, m, edges, &cuts)
    if has_limits and plan.depth > m.loops.most_depth:
        return None
    cdef Effort effort = effort_of(walk, pooling, m, edges, &cuts)
    plan.work_per_plane = nanoseconds(&effort) / m.planes
    if purpose == ROUTING or purpose == SPREADING:  # a gradient also writes every cell
        plan.work_per_plane *= 2
    if chosen_walks is not None:
        chosen_walks.append((walk, effort))
    return plan


# All that a plan depends on.
cdef struct PlanKey:
    const void* axes[3]
    const Loops* loops
    Py_ssize_t planes, outer, pixel_stride
    char slowest_axes[2]
    char memory, purpose, swapped, adjacent, dense, across_samples, planes_reversed, is_large


cdef Plan find_plan(Pooling pooling, const Map* m, list axes, Purpose purpose):
    """Like make_plan. `axes` has a dict from sizes to Axis for each spatial axis."""
    cdef PlanKey key
    cdef Py_ssize_t[3] sizes
    cdef int axis
    memset(&key, 0, sizeof(key))
    for axis in range(3):
        sizes[m.axes[axis]] = m.sizes[axis]
    for axis in range(pooling.ndim):
        laid = (<dict>axes[axis])[sizes[3 - pooling.ndim + axis]]
        key.axes[axis] = <void*>laid
    key.loops, key.planes, key.outer = m.loops, m.planes, min(m.outer, COUNTED_OUTER)
    key.pixel_stride = 0 if m.memory == PLANAR else m.strides[2]
    key.slowest_axes, key.memory, key.purpose = [m.axes[0], m.axes[1]], m.memory, purpose
    key.swapped, key.adjacent = m.swapped, m.cell_stride == m.itemsize
    key.dense, key.across_samples = is_dense(m), m.lanes_are_samples
    key.planes_reversed, key.is_large = m.planes_reversed, m.is_large
    cdef bytes packed = PyBytes_FromStringAndSize(<char*>&key, sizeof(key))
    cdef tuple entry = recall(packed)
    cdef Plan plan
    if entry is None:
        # The entry keeps the axes alive, since their addresses are in its key.
        used = tuple([<object>key.axes[axis] for axis in range(pooling.ndim)])
        plan = make_plan(pooling, m, lay_edges(pooling, used), purpose)
        entry = plan, used
        remember(packed, entry, sum([each.nbytes for each in used])
                 + (256 if plan is None else plan.nbytes))
    return entry[0]
