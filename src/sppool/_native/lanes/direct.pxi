# The walk DIRECT, which needs no slots. If the map and the result both have their channels last,
# a finished extreme is a pixel like any other. So a coarse level is pooled from a finer one in the
# result, just as the finest is from the map.

from libc.math cimport INFINITY

from sppool._native.arrays.bins cimport HEAVY_OVERLAP, total_width

cdef enum:
    FROM_MAP = -1
    MAX_DIRECT_PIXELS = 128  # of a bin; PIXELS reads larger ones in a better order


# How a level is pooled. Its extents count the bins of its source, or the cells of the map.
cdef struct Recipe:
    Py_ssize_t level, source
    Grid grid


cdef bint can_walk_directly(Pooling pooling, const Map* m, Edges edges) noexcept:
    if not m.loops.pool_pixels or m.memory == PLANAR or m.staged or m.lanes_are_samples:
        return False
    if m.planes_reversed or m.planes < m.loops.folded_lanes or m.sizes[0] > 1:
        return False
    cdef Grid* grid
    for level in range(edges.levels.size()):
        grid = &edges.levels[level]
        if pooling.levels[level].channel_stride != 1 or grid.counts[0] > 1:
            return False
        if grid.counts[2] > 1 and grid.bin_strides[2] != 1:
            return False
    return largest_bin(&edges.levels[pooling.finest_first[0]]) <= MAX_DIRECT_PIXELS


cdef double count_covers(const Grid* wanted, const Grid* source, Extent* covers) noexcept:
    """Return how many bins of `source` the wanted ones take.

    That is infinity if they do not nest, or overlap so far that even counting would be slow.
    Unless `covers` is NULL, it gets their indices: for the rows, and then for the columns.
    """
    cdef Py_ssize_t axis, i, along_axis, most
    cdef double total = 1
    cdef Extent cover
    for axis in range(1, 3):
        along_axis, most = 0, HEAVY_OVERLAP * (source.counts[axis] + wanted.counts[axis])
        for i in range(wanted.counts[axis]):
            cover = find_cover(source.extents[axis], source.counts[axis], wanted.extents[axis][i],
                               True)
            along_axis += width_of(cover)
            if cover.start < 0 or along_axis > most:
                return INFINITY
            if covers:
                covers[(axis - 1) * wanted.counts[1] + i] = cover
        total *= along_axis
    return total


cdef Py_ssize_t choose_source(Pooling pooling, Edges edges, Py_ssize_t rank,
                              double* pixels) noexcept:
    """Return a finer level or, for the finest, FROM_MAP. Add the pixels read there to `pixels`."""
    cdef const Grid* wanted = &edges.levels[pooling.finest_first[rank]]
    cdef double count, fewest = INFINITY
    cdef Py_ssize_t finer, best = FROM_MAP
    if rank == 0:
        fewest = total_width(wanted, 1) * total_width(wanted, 2)
    for finer in range(rank):
        count = count_covers(wanted, &edges.levels[pooling.finest_first[finer]], NULL)
        if count < fewest:
            best, fewest = pooling.finest_first[finer], count
    pixels[0] += fewest
    return best


cdef double count_direct_pixels(Pooling pooling, Edges edges) noexcept:
    cdef double pixels = 0
    cdef Py_ssize_t rank
    for rank in range(<Py_ssize_t>edges.levels.size()):
        choose_source(pooling, edges, rank, &pixels)
    return pixels


@cython.final
cdef class DirectPlan(Plan):
    cdef Edges edges
    cdef vector[Recipe] recipes  # finest first

    cdef BlockJob new_job(self, const Map* m, const Result* result):
        cdef DirectJob job = DirectJob.__new__(DirectJob)
        job.plan, job.map = self, m[0]
        job.block_planes, job.parts = m.planes, count_bins(&self.recipes[0].grid)
        job.partials_bytes = WIDEST_VECTOR  # none, but only a job that has some is finished
        return job


cdef Plan plan_direct(Pooling pooling, Edges edges):
    cdef DirectPlan plan = DirectPlan.__new__(DirectPlan)
    cdef Py_ssize_t rank
    cdef double pixels = 0
    cdef Extent* covers
    cdef Recipe recipe
    for rank in range(<Py_ssize_t>edges.levels.size()):
        recipe.level = pooling.finest_first[rank]
        recipe.source = choose_source(pooling, edges, rank, &pixels)
        recipe.grid = edges.levels[recipe.level]
        if recipe.source != FROM_MAP:
            covers = edges.allocate(recipe.grid.counts[1] + recipe.grid.counts[2])
            count_covers(&recipe.grid, &edges.levels[recipe.source], covers)
            recipe.grid.extents[1], recipe.grid.extents[2] = covers, covers + recipe.grid.counts[1]
        plan.recipes.push_back(recipe)
    plan.edges, plan.nbytes = edges, 1024 + edges.nbytes
    return plan


cdef inline Py_ssize_t prefetch_offset_of(const Rows* pixels, Extent first_bin) noexcept nogil:
    """Prefetches run straight through the next row of bins, or on along a single row of pixels."""
    if pixels.layers > 1:
        return pixels.layers * pixels.layer_stride
    return first_bin.start * pixels.stride + LEAST_PREFETCH


@cython.final
@cython.no_gc
cdef class DirectJob(BlockJob):
    """A block is a sample, and a part is a bin of the finest level."""

    cdef DirectPlan plan

    cdef void pool_bins(self, const Block* block, const Recipe* recipe, Py_ssize_t first,
                        Py_ssize_t last) noexcept nogil:
        cdef const Map* m = &self.map
        cdef const Grid* grid = &recipe.grid
        cdef const Level* levels = self.pooling.levels.data()
        cdef Place place = place_of(m, &self.result, &levels[recipe.level], block)
        cdef Py_ssize_t row, column, count, pixel_bytes = m.planes * m.itemsize
        cdef Rows pixels = rows_of(m, NULL, m.planes, 0, m.strides[2])
        cdef const char* source = block.data
        pixels.layer_stride = m.strides[1]
        if recipe.source != FROM_MAP:
            source = place_of(m, &self.result, &levels[recipe.source], block).first
            pixels.stride = pixel_bytes
            pixels.layer_stride = self.plan.edges.levels[recipe.source].bin_strides[1] * pixel_bytes
        row, column = first // grid.counts[2], first % grid.counts[2]
        while first < last:
            count = min(grid.counts[2] - column, last - first)
            pixels.first = source + grid.extents[1][row].start * pixels.layer_stride
            pixels.layers = width_of(grid.extents[1][row])
            if recipe.source == FROM_MAP and not m.is_cached:
                pixels.prefetch_offset = prefetch_offset_of(&pixels, grid.extents[2][column])
            m.loops.pool_pixels(place.first + (row * grid.bin_strides[1] + column) * pixel_bytes,
                                &pixels, grid.extents[2] + column, count)
            first, row, column = first + count, row + 1, 0

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* partials,
                        char* scratch) noexcept nogil:
        self.pool_bins(block, &self.plan.recipes[0], first, last)

    cdef void finish(self, const Block* block, char* partials, char* scratch) noexcept nogil:
        cdef size_t i
        for i in range(1, self.plan.recipes.size()):
            self.pool_bins(block, &self.plan.recipes[i], 0, count_bins(&self.plan.recipes[i].grid))
