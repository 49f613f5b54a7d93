# The job: all passes over each section of a block, and then those over its pieces.

from sppool._native.arrays.bins cimport count_group
from sppool._native.arrays.maps cimport Block, place_of


@cython.final
@cython.no_gc
cdef class AxisJob(BlockJob):
    """A part is a section."""

    cdef AxisPlan plan
    cdef Source source

    cdef Visit start_visit(self, const Source* source, const char* data, const Block* block,
                           char* scratch) noexcept nogil:
        """It still lacks its pass and place."""
        cdef Visit visit
        visit.source, visit.data, visit.planes = source, data, block.planes
        visit.result, visit.scratch = &self.result, scratch
        return visit

    cdef inline Place place_for(self, const Pass* pass_, const Block* block) noexcept nogil:
        return place_of(&self.map, &self.result, &self.pooling.levels[pass_.level], block)

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* pieces,
                        char* scratch) noexcept nogil:
        cdef Py_ssize_t section, itemsize = partial_bytes(self.map.loops)
        cdef Place among_pieces = Place(pieces, lanes=block.planes,
                                        lane_stride=count_bins(&self.plan.pieces) * itemsize,
                                        bin_stride=itemsize, prefetch_offset=0)
        cdef const Pass* pass_
        cdef Visit visit = self.start_visit(&self.source, block.data, block, scratch)
        cdef size_t i
        for section in range(first, last):
            for i in range(self.plan.on_map.size()):
                visit.pass_ = pass_ = &self.plan.on_map[i]
                if pass_.level == PIECES:
                    visit.place = among_pieces
                else:
                    visit.place = self.place_for(pass_, block)
                run_pass(&visit, section, self.plan.sections)

    cdef void finish(self, const Block* block, char* pieces, char* scratch) noexcept nogil:
        cdef const Overlapping* level
        cdef const char* bins
        cdef size_t i
        for i in range(self.plan.on_pieces.size()):
            self.pool_partials(&self.plan.on_pieces[i], pieces, self.plan.pieces.counts, block,
                               scratch)
        for i in range(self.plan.overlapping.size()):
            level = &self.plan.overlapping[i]
            bins = self.merge_groups(&level.in_pieces, pieces, block.planes,
                                     scratch + self.plan.pass_bytes)
            self.pool_partials(&level.delivery, bins, level.in_pieces.counts, block, scratch)

    cdef void pool_partials(self, const Pass* pass_, const char* data, const Py_ssize_t* sizes,
                            const Block* block, char* scratch) noexcept nogil:
        cdef Source source = partials_as_source(&self.source, sizes, data)
        cdef Visit visit = self.start_visit(&source, data, block, scratch)
        visit.pass_, visit.place = pass_, self.place_for(pass_, block)
        cdef Py_ssize_t[3] one_section = [1, 1, 1]
        run_pass(&visit, 0, one_section)

    cdef const char* merge_groups(self, const Grid* grid, const char* source, Py_ssize_t planes,
                                  char* scratch) noexcept nogil:
        """Turn pieces into bins, an axis at a time. Return partial results, (planes, *bins)."""
        cdef Py_ssize_t itemsize = partial_bytes(self.map.loops)
        cdef Py_ssize_t axis, index, first, count, pieces, bins
        # Around the axis in hand, the array has `before` entries, and each of those `after`.
        cdef Py_ssize_t before = planes, after = count_bins(&self.plan.pieces)
        cdef char* merged
        for axis in range(3):
            merged = scratch + axis % 2 * self.plan.group_bytes
            pieces, bins = self.plan.pieces.counts[axis], grid.counts[axis]
            after //= pieces
            first = 0
            while first < bins:
                count = count_group(grid.extents[axis] + first, bins - first)
                for index in range(before):
                    self.map.loops.merge_group(merged + (index * bins + first) * after * itemsize,
                                               source + index * pieces * after * itemsize, after,
                                               grid.extents[axis] + first, count)
                first += count
            source, before = merged, before * bins
        return source


cdef BlockJob new_axis_job(AxisPlan plan, const Map* m, const Result* result):
    cdef AxisJob job = AxisJob.__new__(AxisJob)
    job.plan, job.source = plan, map_as_source(m, plan)
    job.map, job.block_planes = job.source.map, plan.block_planes
    job.parts = plan.sections[0] * plan.sections[1] * plan.sections[2]
    # Bins of two sections may add their gradients to one cell.
    job.parts_collide = result.input_gradient != NULL
    if count_bins(&plan.pieces):
        job.partials_bytes = partials_bytes(&job.source, plan.pieces.counts)
    job.working_bytes = plan.pass_bytes + 2 * plan.group_bytes
    return job
