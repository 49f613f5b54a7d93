# A plan: which levels read the map and which the pieces, and the sections that threads share.

cimport cython
from libcpp.algorithm cimport lower_bound

from sppool._native.arrays.bins cimport (Cuts, add_cuts, count_bins, count_pieces, cut_finer,
                                         largest_bin, overlaps_heavily)
from sppool._native.arrays.maps cimport PLANAR, WIDEST_VECTOR, swap_lanes
from sppool._native.engine cimport BlockJob

cdef enum:
    MAX_SECTIONS = 1 << 16
    SHORT_SEQUENCE_VECTORS = 32  # which are quicker to merge than a bin of a group is
    MAX_SPARSE_PIXEL = 31     # cells of a pixel that is read whole although few are channels
    PLANES_SIDE_BY_SIDE = 16  # in a block, where the result has its channels last


# A level whose bins overlap so far that a pass would read each cell many times. Its bins are built
# from the pieces in groups, and then a pass with one cell to a bin only delivers them.
cdef struct Overlapping:
    Grid in_pieces
    Pass delivery


@cython.final
cdef class AxisPlan(Plan):
    cdef Edges edges
    cdef Py_ssize_t pixel_cells, block_planes
    cdef vector[Pass] on_map, on_pieces
    cdef vector[Overlapping] overlapping
    cdef Grid pieces              # without bins, if every level reads the map
    cdef Py_ssize_t sections[3]   # along each axis
    cdef Py_ssize_t pass_bytes    # scratch for any pass
    cdef Py_ssize_t group_bytes   # scratch for an overlapping level, between two of its axes

    cdef BlockJob new_job(self, const Map* m, const Result* result):
        return new_axis_job(self, m, result)

    cdef int add_pass(self, Pass* pass_, const Source* source, Py_ssize_t level,
                      const Grid* in_source, const Grid* in_map) except -1:
        pass_.level, pass_.in_source, pass_.in_map = level, in_source[0], in_map[0]
        plan_pass(pass_, source)
        self.pass_bytes = max(self.pass_bytes, pass_.scratch.nbytes)
        self.nbytes += 1024 + 24 * pass_.columns.starts.size()
        return 0

    cdef int add_pieces(self, const Source* source, Cuts* cuts) except -1:
        cdef int axis
        for axis in range(3):
            self.edges.set_pieces(&self.pieces, axis, cuts.along[axis])
        self.pieces.bin_strides = [self.pieces.counts[1] * self.pieces.counts[2],
                                   self.pieces.counts[2], 1]
        self.on_map.resize(self.on_map.size() + 1)
        return self.add_pass(&self.on_map.back(), source, PIECES, &self.pieces, &self.pieces)

    cdef Grid count_in_pieces(self, const Grid* in_map, Cuts* cuts) except *:
        cdef Grid in_pieces = in_map[0]
        cdef Extent* extents
        cdef Py_ssize_t axis, i
        for axis in range(3):
            in_pieces.extents[axis] = extents = self.edges.allocate(in_map.counts[axis])
            for i in range(in_map.counts[axis]):
                extents[i] = Extent(index_of(cuts.along[axis], in_map.extents[axis][i].start),
                                    index_of(cuts.along[axis], in_map.extents[axis][i].stop))
        return in_pieces

    cdef int add_coarse(self, const Source* source, Py_ssize_t level, const Grid* in_map,
                        Cuts* cuts) except -1:
        cdef Grid in_pieces = self.count_in_pieces(in_map, cuts)
        cdef Source pieces = partials_as_source(source, self.pieces.counts, NULL)
        self.on_pieces.resize(self.on_pieces.size() + 1)
        return self.add_pass(&self.on_pieces.back(), &pieces, level, &in_pieces, in_map)

    cdef int add_overlapping(self, const Source* source, Py_ssize_t level, const Grid* in_map,
                             Cuts* cuts) except -1:
        cdef Source bins = partials_as_source(source, in_map.counts, NULL)
        cdef Grid one_each = in_map[0]
        cdef Py_ssize_t[3] largest
        cdef Py_ssize_t axis, i
        cdef Extent* extents
        for axis in range(3):
            one_each.extents[axis] = extents = self.edges.allocate(in_map.counts[axis])
            for i in range(in_map.counts[axis]):
                extents[i] = Extent(i, i + 1)
            largest[axis] = max(in_map.counts[axis], self.pieces.counts[axis])
        self.group_bytes = max(self.group_bytes, partials_bytes(source, largest))
        self.overlapping.resize(self.overlapping.size() + 1)
        cdef Overlapping* added = &self.overlapping.back()
        added.in_pieces = self.count_in_pieces(in_map, cuts)
        return self.add_pass(&added.delivery, &bins, level, &one_each, in_map)

    cdef void choose_sections(self, double cells) noexcept:
        """Cut the slowest axis first, and none into more sections than it has patches."""
        cdef Py_ssize_t wanted = <Py_ssize_t>min(cells / SECTION_CELLS + 1, MAX_SECTIONS)
        cdef Py_ssize_t[3] patches
        cdef size_t i, axis
        for axis in range(3):
            self.sections[axis] = 1
            for i in range(self.on_map.size()):
                count_patches(&self.on_map[i], patches)
                self.sections[axis] = max(self.sections[axis], min(patches[axis], wanted))
            wanted = ceil_div(wanted, self.sections[axis])


cdef inline int64_t index_of(vector[Py_ssize_t]& cuts, Py_ssize_t cut) noexcept:
    return lower_bound(cuts.begin(), cuts.end(), cut) - cuts.begin()


cdef double deepest(vector[Pass]& passes) noexcept:
    cdef double depth = 0
    cdef size_t i
    for i in range(passes.size()):
        depth = max(depth, passes[i].depth)
    return depth


cdef Py_ssize_t choose_pixel_cells(const Map* m) noexcept:
    cdef Py_ssize_t cells = m.strides[2] // m.itemsize
    if m.memory == PLANAR or m.cell_stride != m.itemsize or m.strides[2] % m.itemsize:
        return 1
    return cells if m.planes <= cells <= max(2 * m.planes, MAX_SPARSE_PIXEL) else 1


cdef Source map_as_source(const Map* m, AxisPlan plan) noexcept:
    """Unless channels are side by side, each plane is read along its rows, at any stride."""
    cdef Source source = Source(m[0], plan.pixel_cells, plan.block_planes)
    if plan.pixel_cells == 1:
        if m.lanes_are_samples and m.outer > 1:
            swap_lanes(&source.map)
        source.map.memory, source.map.cell_stride = PLANAR, m.strides[2]
        source.map.staged = m.swapped or m.strides[2] != m.itemsize
    return source


cdef Py_ssize_t partials_bytes(const Source* source, const Py_ssize_t* sizes) noexcept nogil:
    """Of an array shaped (planes, *sizes), in whole cache lines and with room for a last load."""
    cdef Py_ssize_t count = source.block_planes * sizes[0] * sizes[1] * sizes[2]
    return (count * partial_bytes(source.map.loops) // WIDEST_VECTOR + 3) * WIDEST_VECTOR


cdef Source partials_as_source(const Source* source, const Py_ssize_t* sizes,
                               const char* data) noexcept nogil:
    """Describe such an array as a map, so that a pass can read it."""
    cdef Source partials = Source(source.map, 1, source.block_planes)
    cdef Map* m = &partials.map
    cdef int axis
    m.data = m.origin = data
    m.end = data + partials_bytes(source, sizes) if data else NULL
    m.refolds, m.staged = True, False
    m.itemsize = m.plane_stride = partial_bytes(m.loops)
    for axis in range(2, -1, -1):
        m.sizes[axis], m.strides[axis] = sizes[axis], m.plane_stride
        m.plane_stride *= sizes[axis]
    return partials


cdef bint cut_if_coarse(Cuts* cuts, const Grid* grid, double cells) except -1:
    """Cut at the edges of a level, unless the pieces would then be too many to save anything."""
    cdef double most = min(cells / CELLS_PER_PIECE, MAX_PIECES)
    if count_bins(grid) > most:
        return False
    cdef Cuts finer = cuts[0]
    add_cuts(&finer, grid)
    if count_pieces(&finer) > most:
        return False
    cuts[0] = finer
    return True


cdef bint needs_groups(const Map* m, const Grid* grid) noexcept:
    """Whether its bins overlap so far that each should not read all its own cells."""
    cdef double cells = largest_bin(grid)
    if m.sizes[1] == 1 and suits_sequences(m, cells):
        if cells <= SHORT_SEQUENCE_VECTORS * m.loops.folded_lanes:
            return False
    return overlaps_heavily(grid, 0) or overlaps_heavily(grid, 1) or overlaps_heavily(grid, 2)


cdef Plan plan_by_axis(Pooling pooling, const Map* m, Edges edges):
    cdef AxisPlan plan = AxisPlan.__new__(AxisPlan)
    plan.edges, plan.pixel_cells = edges, choose_pixel_cells(m)
    cdef Source source = map_as_source(m, plan)
    if plan.pixel_cells > 1:
        plan.block_planes = source.map.planes
    elif pooling.channels_fastest:
        plan.block_planes = min(source.map.planes, PLANES_SIDE_BY_SIDE)
    else:
        plan.block_planes = 1
    source.block_planes = plan.block_planes

    cdef double cells = <double>m.sizes[0] * m.sizes[1] * m.sizes[2]
    cdef double sections = cells * plan.block_planes / SECTION_CELLS
    cdef vector[Py_ssize_t] fine, coarse, overlapping
    cdef const Grid* grids = edges.levels.data()
    cdef Py_ssize_t rank, level
    cdef Cuts cuts
    for rank in range(<Py_ssize_t>edges.levels.size() - 1, -1, -1):
        level = pooling.finest_first[rank]
        if needs_groups(m, &grids[level]):
            overlapping.push_back(level)
        elif cut_if_coarse(&cuts, &grids[level], cells):
            coarse.push_back(level)
        else:
            fine.push_back(level)
    # One coarse level has nothing to share. It needs pieces only to have a part in every section.
    if coarse.size() == 1 and overlapping.empty() and count_bins(&grids[coarse[0]]) >= sections:
        fine.push_back(coarse[0])
        coarse.clear()

    for level in fine:
        plan.on_map.resize(plan.on_map.size() + 1)
        plan.add_pass(&plan.on_map.back(), &source, level, &grids[level], &grids[level])
    for level in overlapping:
        add_cuts(&cuts, &grids[level])
    if coarse.size() + overlapping.size():
        cut_finer(&cuts, <Py_ssize_t>min(sections, MAX_PIECES), MAX_PIECES)
        plan.add_pieces(&source, &cuts)
    for level in coarse:
        plan.add_coarse(&source, level, &grids[level], &cuts)
    for level in overlapping:
        plan.add_overlapping(&source, level, &grids[level], &cuts)

    plan.choose_sections((cells + pooling.bins) * plan.block_planes)
    plan.depth = deepest(plan.on_map) + deepest(plan.on_pieces)
    if not overlapping.empty():
        plan.depth = INFINITY
    plan.nbytes += edges.nbytes
    return plan
