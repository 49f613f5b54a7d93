# The gradient of a sum or a mean: the program runs backwards, and each piece adds to its cells.

cdef enum:
    CELLS_AT_ONCE = 256


@cython.final
cdef class LaneSpreadPlan(LanePlan):
    cdef BlockJob new_job(self, const Map* m, const Result* result):
        cdef LaneSpreadJob job = LaneSpreadJob.__new__(LaneSpreadJob)
        cdef Py_ssize_t vectors = vectors_per_block(self, m)
        job.plan, job.map = self, m[0]
        job.block_planes, job.parts = vectors * m.loops.lanes, count_parts(self)
        job.working_bytes = vectors * self.program.pitch
        return job


cdef Plan plan_lane_spread(Pooling pooling, const Map* m, Edges edges, const Cuts* cuts):
    cdef LaneSpreadPlan plan = LaneSpreadPlan.__new__(LaneSpreadPlan)
    complete_plan(plan, PIXELS, pooling, m, edges, cuts)  # whose program starts from the pieces
    return plan


@cython.final
@cython.no_gc
cdef class LaneSpreadJob(BlockJob):
    """`map` is the input's gradient, and `result` the result's. A part is a piece."""

    cdef LanePlan plan

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* partials,
                        char* slots) noexcept nogil:
        cdef Py_ssize_t vector, band, per_band = pieces_along(&self.plan.cuts, 2)
        for vector in range(ceil_div(block.planes, self.map.loops.lanes)):
            self.apportion(block[0], vector, slots + vector * self.plan.program.pitch)
        for band in range(first // per_band, ceil_div(last, per_band)):
            self.spread_band(block, slots + self.map.loops.slot_bytes, band,
                             max(first - band * per_band, 0), min(last - band * per_band, per_band))

    cdef void apportion(self, Block block, Py_ssize_t vector, char* slots) noexcept nogil:
        """Leave in each piece's slot the gradient of any one of its cells."""
        cdef const Loops* loops = self.map.loops
        cdef Bins bins
        cdef Place place
        cdef size_t i
        block.first_plane += vector * loops.lanes
        block.planes = min(block.planes - vector * loops.lanes, loops.lanes)
        memset(slots, 0, self.plan.program.pitch)
        for i in range(self.pooling.levels.size()):
            place = place_of(&self.map, &self.result, &self.pooling.levels[i], &block)
            bins = self.plan.program.bins_of(&self.pooling.levels[i])
            loops.apportion(slots, &place, &bins)
        loops.uncombine(slots, self.plan.program.steps.data(), self.plan.program.steps.size())

    cdef void spread_band(self, const Block* block, const char* slots, Py_ssize_t band,
                          Py_ssize_t piece, Py_ssize_t last_piece) noexcept nogil:
        """Loops.add writes a row of cells as Loops.store would a row of bins."""
        cdef const Map* m = &self.map
        cdef const Cuts* cuts = &self.plan.cuts
        cdef uint32_t[CELLS_AT_ONCE] slot_of_cell
        cdef Bins cells = Bins(&slot_of_cell[0], divisors=NULL, count=0)
        cdef Place place = Place(NULL, lanes=block.planes, lane_stride=m.plane_stride,
                                 bin_stride=m.strides[2], prefetch_offset=0)
        cdef Py_ssize_t z, y, i, x = cuts.along[2][piece], stop = cuts.along[2][last_piece]
        cdef Extent layers, rows
        locate_band(cuts, band, &layers, &rows)
        while x < stop:
            cells.count = min(CELLS_AT_ONCE, stop - x)
            for i in range(cells.count):
                if x + i == piece_at(cuts, 2, piece).stop:
                    piece += 1
                slot_of_cell[i] = (band * pieces_along(cuts, 2) + piece) * m.loops.slot_bytes
            for z in range(layers.start, layers.stop):
                for y in range(rows.start, rows.stop):
                    place.first = (<char*>block.data + z * m.strides[0] + y * m.strides[1]
                                   + x * m.strides[2])
                    m.loops.add(&place, slots, self.plan.program.pitch, &cells)
            x += cells.count
