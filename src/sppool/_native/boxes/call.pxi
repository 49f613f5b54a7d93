# The entry for boxes: project them, gather those that lie close together, and queue their jobs.

cimport numpy as cnp
from libc.math cimport INFINITY, log2
from libcpp.algorithm cimport stable_sort, upper_bound

from sppool._native.arrays.bins cimport Edges, new_edges
from sppool._native.arrays.loops cimport PRECISE, QUICK, Variant, ceil_div
from sppool._native.arrays.maps cimport (Result, describe, describe_result, length_of,
                                         staging_bytes)
from sppool._native.calls cimport POOLING, ROUTING, SPREADING, Call, Purpose, make_plan
from sppool._native.engine cimport Plan
from sppool._native.threads cimport Queue, allocate, new_queue

cnp.import_array()

cdef enum:
    MAX_REGION_BYTES = 8 << 20
    MAX_TABLE_BYTES = 4 << 20  # of all tables together
    MAX_DOUBLINGS = 4
    MAX_TAPS = 1 << 19         # about, in one region, which bounds the memory for its lists
    LARGE_BOX_COLUMNS = 2048   # of each region of a box that needs several
    CELLS_PER_OWN_REGION = 100  # about what it costs to give one box its own
# Rough nanoseconds for a block. The more tables there are, the likelier a tap misses the cache.
cdef double NS_PER_CELL = 0.7, NS_PER_TABLE_CELL = 0.8, NS_PER_BIN = 2.5
cdef double NS_PER_TAP = 0.3, NS_PER_TAP_AND_MEGABYTE = 0.3
# And for a box that is pooled like a map, by the other engines.
cdef double NS_TO_PLAN_A_MAP = 2500, NS_TO_PLAN_A_BIN = 40, NS_PER_BYTE = 0.015


# Some boxes of one sample, taken together.
cdef struct Cluster:
    Box* boxes
    Py_ssize_t count
    Extent hull[2]
    double area        # of all, on the map
    double lengths[2]  # of all their sides, on the map
    double longest[2]  # side, whether or not it is all on the map


cdef Cluster cluster_of(Box* boxes, Py_ssize_t count) noexcept:
    cdef Cluster cluster
    cdef Py_ssize_t i, axis
    cdef Extent cells
    memset(&cluster, 0, sizeof(cluster))
    cluster.boxes, cluster.count = boxes, count
    for axis in range(2):
        cluster.hull[axis] = boxes.sides[axis].on_map
        for i in range(count):
            cells = boxes[i].sides[axis].on_map
            cluster.hull[axis] = Extent(min(cluster.hull[axis].start, cells.start),
                                        max(cluster.hull[axis].stop, cells.stop))
            cluster.lengths[axis] += width_of(cells)
            cluster.longest[axis] = max(cluster.longest[axis], boxes[i].sides[axis].length)
    for i in range(count):
        cluster.area += (<double>width_of(boxes[i].sides[0].on_map)
                         * width_of(boxes[i].sides[1].on_map))
    return cluster


cdef inline double cells_in(const Extent* region) noexcept:
    return <double>width_of(region[0]) * width_of(region[1])


cdef bint comes_first(const Box& a, const Box& b) noexcept:
    return a.sample < b.sample


cdef bint lies_higher(const Box& a, const Box& b) noexcept:
    return a.sides[0].on_map.start < b.sides[0].on_map.start


cdef bint lies_further_left(const Box& a, const Box& b) noexcept:
    return a.sides[1].on_map.start < b.sides[1].on_map.start


@cython.final
cdef class Queuer:
    """Queues the jobs for the boxes of one sample after another."""

    cdef Pooling pooling
    cdef Rules rules
    cdef Purpose purpose
    cdef Queue queue
    cdef cnp.ndarray array_of_bins
    cdef char* input_gradient
    cdef Map precise, quick  # the sample, described for each kind of sums
    cdef bint has_job        # for this sample, in the queue
    cdef bint was_quick

    cdef double count_taps(self, const Cluster* cluster, int doublings) noexcept:
        """About how many a box of average size has."""
        cdef double cells, taps, total = 0
        cdef Py_ssize_t rank, axis, bins
        for rank in range(<Py_ssize_t>self.pooling.levels.size()):
            if self.precise.loops.idempotent and parent_of(self.pooling, rank):
                continue
            taps = 1
            for axis in range(2):
                bins = self.pooling.levels[self.pooling.finest_first[rank]].counts[1 + axis]
                cells = cluster.lengths[axis] / cluster.count / bins + 1
                if self.rules.sampling_ratio:
                    cells = min(cells, 2 * self.rules.sampling_ratio)
                taps *= bins * (cells / (1 << doublings) + min(doublings, log2(cells)) / 2)
            total += taps
        return total

    cdef double count_listed(self, const Cluster* cluster) noexcept:
        """About how many taps the lists of a region would have, at most."""
        cdef double listed = 0
        for level in self.pooling.levels:
            listed += cluster.lengths[0] + cluster.lengths[1]
            listed += 2 * cluster.count * (level.counts[1] + level.counts[2])
        return listed

    cdef double work_of(self, const Cluster* cluster, int doublings) noexcept:
        """For one block."""
        cdef double cells = cells_in(cluster.hull), tables = (doublings + 1) * (doublings + 1)
        cdef double megabytes = (tables - 1) * cells * self.quick.loops.slot_bytes / 1e6
        cdef double per_tap = NS_PER_TAP + NS_PER_TAP_AND_MEGABYTE * megabytes
        return cells * (NS_PER_CELL + NS_PER_TABLE_CELL * (tables - 1)) + cluster.count * (
            per_tap * self.count_taps(cluster, doublings) + NS_PER_BIN * self.pooling.bins)

    cdef int choose_doublings(self, const Cluster* cluster) noexcept:
        cdef int best = 0, doublings
        cdef double work, least = INFINITY
        cdef const Map* m
        if self.purpose != POOLING or is_aligned(self.rules.projection):
            return 0
        for doublings in range(MAX_DOUBLINGS + 1):
            m = self.choose_sums(cluster, doublings)
            if doublings and ((doublings + 1) * (doublings + 1) * cells_in(cluster.hull)
                              * m.loops.slot_bytes > MAX_TABLE_BYTES):
                break
            work = self.work_of(cluster, doublings) * ceil_div(m.planes, m.loops.lanes)
            if work < least:
                best, least = doublings, work
        return best

    cdef const Map* choose_sums(self, const Cluster* cluster, int doublings) noexcept:
        """Quick ones, if they are accurate for the largest bin. Weighted ones always are."""
        cdef double cells, depth = 0, area = 1
        cdef Py_ssize_t axis, fewest
        if self.purpose != POOLING or is_aligned(self.rules.projection):
            return &self.quick
        for axis in range(2):
            fewest = self.pooling.levels.front().counts[1 + axis]
            for level in self.pooling.levels:
                fewest = min(fewest, level.counts[1 + axis])
            cells = min(ceil(cluster.longest[axis] / fewest) + 1, cluster.longest[axis])
            depth += doublings + floor(cells / (1 << doublings)) if doublings else cells - 1
            area *= cells
        if depth <= self.quick.loops.most_depth and area <= self.quick.loops.most_cells:
            return &self.quick
        return &self.precise

    cdef int add_cluster(self, Box* boxes, Py_ssize_t count, bint may_be_maps) except -1:
        cdef Cluster cluster = cluster_of(boxes, count)
        cdef double cells = cells_in(cluster.hull)
        cdef bint fits = cells * self.precise.loops.slot_bytes <= MAX_REGION_BYTES
        # A region round boxes that lie far apart would mostly hold cells that none needs.
        cdef bint is_spread_out = not fits or cells > cluster.area + count * CELLS_PER_OWN_REGION
        if count > 1 and (is_spread_out or self.count_listed(&cluster) > MAX_TAPS):
            if is_spread_out and width_of(cluster.hull[0]) >= width_of(cluster.hull[1]):
                stable_sort(boxes, boxes + count, lies_higher)
            elif is_spread_out:
                stable_sort(boxes, boxes + count, lies_further_left)
            self.add_cluster(boxes, count // 2, may_be_maps)
            return self.add_cluster(boxes + count // 2, count - count // 2, may_be_maps)

        cdef int doublings = self.choose_doublings(&cluster)
        cdef double blocks = ceil_div(self.quick.planes, self.quick.loops.lanes)
        cdef double work = self.work_of(&cluster, doublings)
        cdef double per_bin = NS_TO_PLAN_A_BIN + blocks * NS_PER_BIN
        cdef double as_maps = (
            count * (NS_TO_PLAN_A_MAP + per_bin * self.pooling.bins)
            + cluster.area * self.quick.planes * self.quick.itemsize * NS_PER_BYTE)
        cdef Py_ssize_t i
        if may_be_maps and (as_maps < blocks * work or not fits):
            for i in range(count):
                if not self.add_as_map(&boxes[i]):
                    self.add_cluster(&boxes[i], 1, False)
        elif not fits:
            self.add_large_box(&cluster)
        else:
            if cells * self.quick.loops.slot_bytes > MAX_TABLE_BYTES // 8:  # to stay in the cache
                stable_sort(boxes, boxes + count, lies_higher)
            self.add_job(self.new_job(&cluster, cluster.hull, doublings, work))
        return 0

    cdef bint add_as_map(self, const Box* box) except -1:
        """With few channels or a large box, lanes along its rows win. False if a bin is empty."""
        cdef Edges edges = new_edges(self.pooling)
        cdef Extent* extents
        cdef Py_ssize_t axis, i
        for grid in edges.levels:
            for axis in range(2):
                extents = <Extent*>grid.extents[1 + axis]
                lay_bins(extents, &box.sides[axis], grid.counts[1 + axis], self.rules.partitions)
                for i in range(grid.counts[1 + axis]):
                    if width_of(extents[i]) == 0:
                        return False
        cdef Plan plan = make_plan(self.pooling, &self.precise, edges, POOLING)
        cdef Result result = describe_result(self.pooling, &self.precise, self.array_of_bins,
                                             box.number)
        self.queue.add(plan.job_for(self.pooling, &self.precise, &result))
        return True

    cdef int add_large_box(self, const Cluster* cluster) except -1:
        cdef const Map* m = self.choose_sums(cluster, 0)
        cdef Py_ssize_t columns = min(width_of(cluster.hull[1]), LARGE_BOX_COLUMNS)
        cdef Py_ssize_t slot_bytes = m.loops.slot_bytes
        cdef Py_ssize_t rows = MAX_REGION_BYTES // slot_bytes // LARGE_BOX_COLUMNS
        if width_of(cluster.hull[0]) < rows:
            columns *= rows // width_of(cluster.hull[0])
        rows = MAX_REGION_BYTES // slot_bytes // columns
        cdef Buffer bins = allocate(
            ceil_div(m.planes, m.loops.lanes) * self.pooling.bins * slot_bytes)
        cdef Extent down = cluster.hull[0], across = cluster.hull[1]
        cdef Extent[2] cells
        cdef RegionJob job
        cdef Py_ssize_t top, left
        for top in range(down.start, down.stop, rows):
            for left in range(across.start, across.stop, columns):
                cells[0] = Extent(top, min(top + rows, down.stop))
                cells[1] = Extent(left, min(left + columns, across.stop))
                job = self.new_job(cluster, cells, 0, cells_in(cells) * (NS_PER_CELL + NS_PER_TAP))
                if self.purpose != SPREADING:
                    (<PoolingJob>job).kept_bins = bins
                    (<PoolingJob>job).is_first = top == down.start and left == across.start
                    if cells[0].stop < down.stop or cells[1].stop < across.stop:
                        (<PoolingJob>job).is_last = (<PoolingJob>job).divides = False
                self.add_job(job)
                self.queue.run()
        return 0

    cdef RegionJob new_job(self, const Cluster* cluster, const Extent* cells, int doublings,
                           double work):
        cdef const Map* m = self.choose_sums(cluster, doublings)
        cdef bint aligned = is_aligned(self.rules.projection)
        cdef RegionJob job
        cdef PoolingJob pooling
        if self.purpose == SPREADING:
            job = SpreadingJob.__new__(SpreadingJob)
            (<SpreadingJob>job).result_end = (cnp.PyArray_BYTES(self.array_of_bins)
                                              + cnp.PyArray_NBYTES(self.array_of_bins))
        else:
            job = pooling = PoolingJob.__new__(PoolingJob)
            pooling.is_first = pooling.is_last = True
            pooling.divides = self.rules.divides and not aligned
            # With a nan reduction of floats, an empty bin is one without numbers.
            pooling.zeroes_empty_bins = self.purpose == POOLING and not (
                self.pooling.skips_nan and m.loops.holds_nan)
        job.pooling, job.map = self.pooling, with_rows_across(m)
        job.result = describe_result(self.pooling, m, self.array_of_bins, 0)
        job.result.input_gradient = self.input_gradient
        job.region = list_taps(self.pooling, self.rules, m.loops,
                               aligned or self.purpose == SPREADING, cluster.boxes, cluster.count,
                               cells, doublings)

        cdef Py_ssize_t i, slot_bytes = m.loops.slot_bytes, width = width_of(cells[1])
        cdef Py_ssize_t listed = self.pooling.levels[self.pooling.finest_first.front()].bins
        job.slot_list.resize(max(listed, width) if self.purpose == SPREADING else listed)
        for i in range(<Py_ssize_t>job.slot_list.size()):
            job.slot_list[i] = i * slot_bytes
        job.bins_at = (doublings + 1) * (doublings + 1) * job.region.table_bytes
        job.staging_at = job.bins_at + (self.pooling.bins + SPARE_SLOTS) * slot_bytes
        job.scratch_bytes = job.working_bytes = (
            job.staging_at + staging_bytes(&job.map, width * m.loops.lanes))
        job.block_planes, job.tasks = m.loops.lanes, ceil_div(m.planes, m.loops.lanes)
        job.work_per_task, job.nbytes = work + 1, job.region.count_bytes()
        # Each part loads the region again, so it should have twice as much else to do.
        cdef double loading = NS_PER_TABLE_CELL * (job.bins_at // slot_bytes + 1)
        job.parts = <Py_ssize_t>min(max(work / (3 * loading), 1), cluster.count)
        job.parts_collide = self.purpose != POOLING
        self.was_quick |= m.loops.quick
        return job

    cdef int add_job(self, RegionJob job) except -1:
        if self.purpose != POOLING and self.has_job:  # both may add to the gradient of one cell
            self.queue.run()
        self.has_job = True
        return self.queue.add(job)


cdef Map with_rows_across(const Map* m) noexcept:
    """Undo a Map's sorting of its axes, since a region's rows always run across."""
    cdef Map named = m[0]
    cdef int i
    for i in range(3):
        named.axes[i], named.sizes[m.axes[i]] = i, m.sizes[i]
        named.strides[m.axes[i]] = m.strides[i]
    if m.memory == PLANAR and m.axes[2] != 2 and named.sizes[2] > 1:
        named.staged, named.cell_stride = True, named.strides[2]
    return named


@cython.final
cdef class Boxes:
    """Projected boxes. If one is bad, `fault` says why, and `faulty` which."""

    cdef vector[Box] boxes  # in the order of their samples
    cdef Projection projection
    cdef int64_t sampling_ratio
    cdef bint in_float64
    cdef readonly int fault
    cdef readonly Py_ssize_t faulty

    def __init__(self, cnp.ndarray table, list maps, Projection projection, int64_t sampling_ratio,
                 bint in_float64):
        """`table` is contiguous float64. Each row has a sample's index, unless there is only one,
        and then the corners. For each array, `maps` has its samples, its scale or 0, and its sizes.
        """
        cdef vector[Py_ssize_t] sample_stops
        cdef vector[double] scales
        cdef vector[int64_t] sizes
        cdef Py_ssize_t ndim = cnp.PyArray_DIM(table, 1) // 2, columns = cnp.PyArray_DIM(table, 1)
        cdef Py_ssize_t number, axis, array, samples = 0
        cdef const double* row
        cdef double index
        cdef Box box
        self.projection, self.sampling_ratio = projection, sampling_ratio
        self.in_float64 = in_float64
        for count, scale, shape in maps:
            samples += count
            sample_stops.push_back(samples)
            scales.push_back(scale)
            sizes.push_back(shape[0] if ndim == 2 else 1)
            sizes.push_back(shape[len(shape) - 1])
        box.sides[0] = Side(0, 1, 1, Extent(0, 1))  # which a span keeps
        self.boxes.reserve(cnp.PyArray_DIM(table, 0))
        for number in range(cnp.PyArray_DIM(table, 0)):
            row, self.faulty = <const double*>cnp.PyArray_DATA(table) + number * columns, number
            index = row[0] if columns % 2 else 0
            if not 0 <= index < samples or index != floor(index):
                self.fault = BAD_INDEX
                return
            box.number, box.sample = number, <Py_ssize_t>index
            array = upper_bound(sample_stops.begin(), sample_stops.end(),
                                box.sample) - sample_stops.begin()
            row += columns % 2
            for axis in range(ndim):  # corners go across first
                box.sides[1 - axis].size = sizes[2 * array + 1 - axis]
                self.fault = project_side(&box.sides[1 - axis], projection, row[axis],
                                          row[ndim + axis], scales[array], in_float64)
                if self.fault:
                    return
            self.boxes.push_back(box)
        if samples > 1:
            stable_sort(self.boxes.begin(), self.boxes.end(), comes_first)

    def find_cells(self):
        """For each box in the order of samples: its sample, top, bottom, left and right."""
        return [(box.sample, box.sides[0].on_map.start, box.sides[0].on_map.stop,
                 box.sides[1].on_map.start, box.sides[1].on_map.stop) for box in self.boxes]

    def select(self, list positions):
        """The boxes at these ascending positions of `find_cells`."""
        cdef Boxes some = Boxes.__new__(Boxes)
        some.projection, some.sampling_ratio = self.projection, self.sampling_ratio
        some.in_float64 = self.in_float64
        for position in positions:
            some.boxes.push_back(self.boxes[position])
        return some


@cython.final
cdef class BoxCall(Call):
    """A call whose bins are those of boxes. Its arrays may be a part of the maps that starts at
    `origin`: a sample, a row and a column."""

    cdef public Boxes boxes
    cdef public tuple origin

    def with_pyramid(self, pyramid, dtype):
        cdef BoxCall other = BoxCall(pyramid, [], None, self.shape, dtype)
        other.boxes = self.boxes
        return other

    cdef bint run(self, Purpose purpose, list arrays, cnp.ndarray array_of_bins, list gradients,
                  threads, bint quick) except -1:
        cdef Queuer queuer = Queuer.__new__(Queuer)
        cdef vector[Box] boxes = self.boxes.boxes  # a copy, as clusters are sorted in place
        cdef Py_ssize_t first_sample, samples, top, left, index
        cdef Py_ssize_t first = 0, last, count = boxes.size()
        cdef bint may_be_maps = purpose == POOLING and not is_aligned(self.boxes.projection)
        cdef cnp.ndarray x
        first_sample, top, left = self.origin or (0, 0, 0)
        reduction = self.pyramid.reduction
        queuer.pooling, queuer.purpose, queuer.queue = self.pooling, purpose, new_queue(threads)
        queuer.array_of_bins = array_of_bins
        queuer.rules = Rules(self.boxes.projection, self.boxes.sampling_ratio,
                             self.boxes.in_float64, reduction.is_total, reduction.divides)
        if cnp.PyArray_SIZE(array_of_bins) == 0:
            return False
        for index in range(len(arrays)):
            x = arrays[index]
            if purpose == ROUTING:
                queuer.input_gradient = cnp.PyArray_BYTES(gradients[index])
            samples = length_of(self.pooling, x, 0)
            while first < count and boxes[first].sample < first_sample + samples:
                last = first + 1
                while last < count and boxes[last].sample == boxes[first].sample:
                    last += 1
                queuer.precise = self.describe_sample(purpose, x, PRECISE,
                                                      boxes[first].sample - first_sample, top, left)
                queuer.quick = self.describe_sample(purpose, x, QUICK if quick else PRECISE,
                                                    boxes[first].sample - first_sample, top, left)
                queuer.has_job = False
                queuer.add_cluster(&boxes[first], last - first, may_be_maps)
                first = last
            first_sample += samples
        queuer.queue.run()
        return queuer.queue.overflowed and queuer.was_quick

    cdef Map describe_sample(self, Purpose purpose, cnp.ndarray x, Variant sums, Py_ssize_t sample,
                             Py_ssize_t top, Py_ssize_t left) except *:
        """So that the cells of boxes, which count from the whole map's corner, address it."""
        cdef Map m = describe(self.pooling, x, self.loops_for(purpose, x, sums), sample, NULL)
        cdef int axis
        for axis in range(3):
            if m.axes[axis]:
                m.data -= (top if m.axes[axis] == 1 else left) * m.strides[axis]
        return m
