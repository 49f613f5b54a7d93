# The gradient of a sum or a mean: each row of bins gives its shares to its rows of cells.
#
# Where bins overlap heavily they form groups, as in Loops.merge_group. A bin then adds only to the
# cells that it has and its neighbour lacks, but adds the running total of all bins that hold them.

from libc.string cimport memset

cdef enum:
    SHARES_AT_ONCE = 1 << 12
    PLANES_AT_ONCE = 16  # if they are adjacent

ctypedef fused real:
    float
    double
    long double


# Some columns of one layer of a level, for one block.
cdef struct Sheet:
    const Map* map    # the input's gradient
    const char* data  # the block's first cell there
    Py_ssize_t planes
    Grid grid
    bint groups_rows, groups_columns
    Place place       # of the first bin, in the result's gradient


# A group is visited forwards, for the heads of its bins, and then backwards, for their tails.
cdef struct GroupStep:
    Py_ssize_t bin
    Extent cells
    bint starts_total


cdef inline GroupStep group_step(const Extent* bins, Py_ssize_t count,
                                 Py_ssize_t step) noexcept nogil:
    """A group of `count` bins takes 2 * count - 1 steps."""
    if step < count - 1:
        return GroupStep(step, Extent(bins[step].start, bins[step + 1].start), step == 0)
    if step == count - 1:
        return GroupStep(step, Extent(bins[step].start, bins[0].stop), step == 0)
    cdef Py_ssize_t index = 2 * count - 1 - step
    return GroupStep(index, Extent(bins[index - 1].stop, bins[index].stop), step == count)


cdef inline void add_to_cells(const Sheet* sheet, real* row, Extent cells,
                              const real* shares) noexcept nogil:
    cdef Py_ssize_t x, plane, pixel = sheet.map.strides[2] // sizeof(real)
    cdef real share = shares[0]
    if sheet.map.memory == PLANAR:
        for x in range(cells.start, cells.stop):
            row[x] += share
    else:
        for x in range(cells.start, cells.stop):
            for plane in range(sheet.planes):
                row[x * pixel + plane] += shares[plane]


cdef void add_to_row(const Sheet* sheet, real* row, const real* shares) noexcept nogil:
    """Add to each cell the shares of all bins that hold it. `shares` is (columns, planes)."""
    cdef const Extent* columns = sheet.grid.extents[2]
    cdef Py_ssize_t i, plane, count, first = 0, planes = sheet.planes
    cdef real[PLANES_AT_ONCE] total
    cdef GroupStep step
    if not sheet.groups_columns:
        for i in range(sheet.grid.counts[2]):
            add_to_cells(sheet, row, columns[i], shares + i * planes)
        return
    while first < sheet.grid.counts[2]:
        count = count_group(columns + first, sheet.grid.counts[2] - first)
        for i in range(2 * count - 1):
            step = group_step(columns + first, count, i)
            if step.starts_total:
                memset(total, 0, sizeof(total))
            for plane in range(planes):
                total[plane] += shares[(first + step.bin) * planes + plane]
            add_to_cells(sheet, row, step.cells, &total[0])
        first += count


cdef void add_shares(const Sheet* sheet, Py_ssize_t row, real* shares) noexcept nogil:
    """Add what each bin of a row gives to one of its cells."""
    cdef const Grid* grid = &sheet.grid
    cdef const Place* place = &sheet.place
    cdef const char* bins = place.first + row * grid.bin_strides[1] * place.bin_stride
    cdef double across = counted_width(grid, 0, 0) * counted_width(grid, 1, row)
    cdef Py_ssize_t i, plane
    cdef real gradient, size
    for i in range(grid.counts[2]):
        size = <real>(across * counted_width(grid, 2, i)) if sheet.map.loops.divides else 1
        for plane in range(sheet.planes):
            memcpy(&gradient, bins + plane * place.lane_stride, sizeof(real))
            shares[i * sheet.planes + plane] += gradient / size
        bins += grid.bin_strides[2] * place.bin_stride


cdef void spread_sheet(const Sheet* sheet, real* shares) noexcept nogil:
    cdef const Map* m = sheet.map
    cdef const Grid* grid = &sheet.grid
    cdef Py_ssize_t i, z, y, first = 0, count = 1
    cdef GroupStep step
    while first < grid.counts[1]:
        if sheet.groups_rows:
            count = count_group(grid.extents[1] + first, grid.counts[1] - first)
        for i in range(2 * count - 1):
            step = group_step(grid.extents[1] + first, count, i)
            if step.starts_total:
                memset(shares, 0, grid.counts[2] * sheet.planes * sizeof(real))
            add_shares(sheet, first + step.bin, shares)
            for z in range(grid.extents[0].start, grid.extents[0].stop):
                for y in range(step.cells.start, step.cells.stop):
                    add_to_row(sheet, <real*>(sheet.data + z * m.strides[0] + y * m.strides[1]),
                               shares)
        first += count


@cython.final
cdef class AxisSpreadPlan(Plan):
    cdef Edges edges
    cdef vector[char] groups_rows, groups_columns  # for each level

    cdef BlockJob new_job(self, const Map* m, const Result* result):
        cdef AxisSpreadJob job = AxisSpreadJob.__new__(AxisSpreadJob)
        cdef size_t level
        job.plan, job.map, job.parts = self, m[0], 1
        job.block_planes = 1 if m.memory == PLANAR else min(m.planes, PLANES_AT_ONCE)
        job.columns_at_once = SHARES_AT_ONCE // job.block_planes
        for level in range(self.edges.levels.size()):
            if self.groups_columns[level]:  # cutting a group would repeat its work
                job.columns_at_once = max(job.columns_at_once, self.edges.levels[level].counts[2])
        job.working_bytes = job.columns_at_once * job.block_planes * m.itemsize
        return job


cdef Plan plan_axis_spread(Edges edges):
    cdef AxisSpreadPlan plan = AxisSpreadPlan.__new__(AxisSpreadPlan)
    plan.edges, plan.nbytes = edges, 1024 + edges.nbytes
    for grid in edges.levels:
        plan.groups_rows.push_back(overlaps_heavily(&grid, 1))
        plan.groups_columns.push_back(overlaps_heavily(&grid, 2))
    return plan


@cython.final
@cython.no_gc
cdef class AxisSpreadJob(BlockJob):
    """`map` is the input's gradient, and `result` the result's. A block is one part."""

    cdef AxisSpreadPlan plan
    cdef Py_ssize_t columns_at_once

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* pieces,
                        char* scratch) noexcept nogil:
        cdef size_t level
        for level in range(self.plan.edges.levels.size()):
            self.spread_level(block, level, scratch)

    cdef void spread_level(self, const Block* block, size_t level, char* scratch) noexcept nogil:
        cdef const Grid* grid = &self.plan.edges.levels[level]
        cdef Place place = place_of(&self.map, &self.result, &self.pooling.levels[level], block)
        cdef Sheet sheet = Sheet(&self.map, block.data, block.planes, grid[0],
                                 self.plan.groups_rows[level], self.plan.groups_columns[level],
                                 place)
        cdef Py_ssize_t layer, column
        for layer in range(grid.counts[0]):
            sheet.grid.extents[0] = grid.extents[0] + layer
            column = 0
            while column < grid.counts[2]:
                sheet.grid.extents[2] = grid.extents[2] + column
                sheet.grid.counts[2] = min(self.columns_at_once, grid.counts[2] - column)
                sheet.place.first = place.first + place.bin_stride * (
                    layer * grid.bin_strides[0] + column * grid.bin_strides[2])
                if self.map.itemsize == sizeof(float):
                    spread_sheet(&sheet, <float*>scratch)
                elif self.map.itemsize == sizeof(double):
                    spread_sheet(&sheet, <double*>scratch)
                else:
                    spread_sheet(&sheet, <long double*>scratch)
                column += self.columns_at_once
