"""The job that pools one axis at a time: fold rows into strips, pool along those, and store."""

cimport cython
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from sppool._native.arrays.bins cimport Extent, Group, head_of, tail_of, width_of
from sppool._native.arrays.loops cimport (Bins, Divisor, Loops, Ranges, Strips, Target, ceil_div,
                                   partial_bytes)
from sppool._native.arrays.maps cimport (WIDEST_VECTOR, Block, Span, block_at, count_blocks, fold_span,
                                  store, target_of)
from sppool._native.by_axis.plan cimport OVERRUN_SLOTS, RangeList, Turn, along_rows
from sppool._native.threads.schedule cimport Buffer, allocate

cdef enum Duty:
    READ_MAP = 1
    READ_PIECES = 2


# All that stays the same while a block takes a turn.
cdef struct Visit:
    const Map* source
    const Output* output
    const Turn* turn
    const char* data
    Py_ssize_t planes, pixel_cells
    Target target  # with a lane for each plane
    char* scratch


cdef inline Py_ssize_t strips_per_row(const Visit* visit) noexcept nogil:
    return visit.planes if visit.pixel_cells == 1 else 1


cdef char* strip_in_place(const Visit* visit, Extent layers, Group bundle,
                          const Span* span) noexcept nogil:
    """A single row of plain cells, such as a waveform, needs no folding. NULL for any other."""
    cdef const Map* m = visit.source
    cdef Extent rows = visit.turn.rows[bundle.first]
    if (not m.loops.plain or m.staged or span.wrap or strips_per_row(visit) * bundle.count > 1
            or width_of(layers) > 1 or width_of(rows) > 1):
        return NULL
    cdef const char* first = (visit.data + layers.start * m.strides[0] + rows.start * m.strides[1]
                              + span.start * m.strides[2])
    cdef Py_ssize_t overrun = (OVERRUN_SLOTS + visit.pixel_cells) * m.loops.slot_bytes
    return <char*>first if span.width * m.strides[2] + overrun <= m.end - first else NULL


cdef void fold_bundle(const Visit* visit, Extent layers, Group bundle,
                      const Span* span) noexcept nogil:
    """Leave a strip in scratch for each row of the bundle and, within that, each plane."""
    cdef const Map* m = visit.source
    cdef const Extent* rows = visit.turn.rows.data()
    cdef Py_ssize_t plane, i, pitch = visit.turn.folded_pitch, pixel = visit.pixel_cells
    cdef Py_ssize_t row_pitch = strips_per_row(visit) * pitch
    cdef Py_ssize_t slots = ceil_div(span.strip_width * pixel, m.loops.lanes)
    cdef char* tail = visit.scratch + bundle.count * row_pitch
    cdef char* staging = visit.scratch + visit.turn.staging_at
    cdef const char* data
    cdef char* strip
    for plane in range(strips_per_row(visit)):
        data = visit.data + plane * m.plane_stride
        if not visit.turn.rows_overlap:
            for i in range(bundle.count):
                fold_span(m, data, layers, rows[bundle.first + i], span, pixel,
                          visit.scratch + i * row_pitch + plane * pitch, True, staging)
            continue
        for i in range(bundle.count - 1, -1, -1):
            strip = visit.scratch + i * row_pitch + plane * pitch
            fold_span(m, data, layers, head_of(rows, bundle, bundle.first + i), span, pixel, strip,
                      True, staging)
            if i + 1 < bundle.count:
                m.loops.merge_pairs(strip, strip, strip + row_pitch, slots)
        for i in range(1, bundle.count):
            strip = visit.scratch + i * row_pitch + plane * pitch
            fold_span(m, data, layers, tail_of(rows, bundle, bundle.first + i), span, pixel, tail,
                      i == 1, staging)
            m.loops.merge_pairs(strip, strip, tail, slots)


cdef inline Ranges ranges_of(const RangeList* listed, Py_ssize_t first, Py_ssize_t count,
                             const Loops* loops) noexcept nogil:
    return Ranges(&listed.starts[first], &listed.widths[first],
                  &listed.reaches[first // loops.lanes], count)


cdef Strips pool_along(const Visit* visit, char* folded, Py_ssize_t rows,
                       Py_ssize_t span_index) noexcept nogil:
    """Return a strip of bins for each of these rows and, within that, each plane."""
    cdef const Loops* loops = visit.source.loops
    cdef const Turn* turn = visit.turn
    cdef const Span* span = &turn.spans[span_index]
    cdef Py_ssize_t i, first = turn.first_ranges[span_index], count = rows * visit.planes
    cdef Strips channels, strips = Strips(folded, count, turn.folded_pitch)
    if visit.pixel_cells > 1:
        strips = Strips(visit.scratch + turn.separated_at, count, turn.separated_pitch)
        for i in range(rows):
            channels = Strips(strips.first + i * visit.planes * strips.pitch, visit.planes,
                              strips.pitch)
            loops.separate(&channels, folded + i * turn.folded_pitch, span.strip_width,
                           visit.pixel_cells)

    cdef Strips results = Strips(visit.scratch + turn.results_at, count, turn.result_pitch)
    cdef Strips tails = Strips(visit.scratch + turn.tails_at, count, turn.result_pitch)
    cdef Ranges ranges = ranges_of(&turn.heads, first, span.count, loops)
    loops.merge_ranges(&results, &strips, &ranges)
    if turn.columns_overlap:
        ranges = ranges_of(&turn.tails, first, span.count, loops)
        loops.merge_ranges(&tails, &strips, &ranges)
        for i in range(count):
            loops.merge_groups(results.first + i * results.pitch, tails.first + i * tails.pitch,
                               &turn.before[first], &turn.after[first], span.count)
    return results


cdef void finish_results(const Visit* visit, Strips results, Py_ssize_t z, Py_ssize_t first_row,
                         Py_ssize_t span_index) noexcept nogil:
    cdef const Turn* turn = visit.turn
    cdef const double* widths = NULL
    cdef Py_ssize_t row
    cdef double depth = turn.widths[0][z], height
    cdef Divisor divisor
    if visit.source.loops.divides:
        widths = &turn.widths[2][turn.first_ranges[span_index]]
    for row in range(results.count // visit.planes):
        height = turn.widths[1][first_row + row]
        divisor.cells = depth * height
        divisor.size = (turn.kernels[0] or depth) * (turn.kernels[1] or height)
        for _ in range(visit.planes):
            visit.source.loops.finish_strip(results.first, turn.spans[span_index].count, widths,
                                            turn.kernels[2], &divisor)
            results.first += results.pitch


cdef void write_results(const Visit* visit, Strips results, Py_ssize_t first_bin,
                        Py_ssize_t count) noexcept nogil:
    """Here the lanes are `count` bins along a row, and Loops.store's bins are rows or planes."""
    cdef const Loops* loops = visit.source.loops
    cdef const Py_ssize_t* bin_strides = &visit.turn.bin_strides[0]
    cdef Target target = visit.target
    cdef char* first = target.first + first_bin * target.bin_stride
    # How many there are, how far apart their strips lie, and how far apart they go.
    cdef Py_ssize_t[3] inner = [results.count // visit.planes, visit.planes * results.pitch,
                                bin_strides[1] * target.bin_stride]
    cdef Py_ssize_t[3] outer = [visit.planes, results.pitch, target.lane_stride]
    cdef Py_ssize_t i, j
    if visit.turn.level < 0:
        for i in range(outer[0]):
            for j in range(inner[0]):
                memcpy(first + i * outer[2] + j * inner[2],
                       results.first + i * outer[1] + j * inner[1], count * target.bin_stride)
        return
    if visit.planes > 1 and visit.output.channels_fastest:
        for i in range(3):
            inner[i], outer[i] = outer[i], inner[i]
    cdef uint32_t* slots = <uint32_t*>(visit.scratch + visit.turn.slots_at)
    cdef Bins bins = Bins(slots, NULL, inner[0])
    for j in range(inner[0]):
        slots[j] = j * inner[1]
    target.lanes, target.lane_stride = count, bin_strides[2] * target.bin_stride
    target.ahead = (results.count // visit.planes) * bin_strides[1] * target.bin_stride
    target.bin_stride = inner[2]
    for i in range(outer[0]):
        target.first = first + i * outer[2]
        store(visit.source, visit.output, &target, results.first + i * outer[1], loops.slot_bytes,
              &bins)


cdef void emit(const Visit* visit, Strips results, Py_ssize_t z, Py_ssize_t row,
               Py_ssize_t span_index) noexcept nogil:
    cdef const Turn* turn = visit.turn
    cdef const Span* span = &turn.spans[span_index]
    if turn.level >= 0 and (visit.source.loops.divides or visit.source.loops.paired):
        finish_results(visit, results, z, row, span_index)
    write_results(visit, results, turn.first_bin + z * turn.bin_strides[0]
                  + row * turn.bin_strides[1] + span.first * turn.bin_strides[2], span.count)


cdef void pool_bundle(const Visit* visit, Extent layers, Py_ssize_t z, Group bundle,
                      Py_ssize_t span_index, char* kept, const char* earlier) noexcept nogil:
    """Emit the bins as layer `z` or else leave them in `kept`, merged with any `earlier` ones."""
    cdef const Loops* loops = visit.source.loops
    cdef const Turn* turn = visit.turn
    cdef Py_ssize_t offset, done = 0, row_pitch = strips_per_row(visit) * turn.folded_pitch
    cdef Strips results
    cdef char* folded = strip_in_place(visit, layers, bundle, &turn.spans[span_index])
    if folded == NULL:
        folded = visit.scratch
        fold_bundle(visit, layers, bundle, &turn.spans[span_index])
    while done < bundle.count:
        results = pool_along(visit, folded + done * row_pitch,
                             min(turn.rows_at_once, bundle.count - done), span_index)
        offset = done * visit.planes * results.pitch
        if kept == NULL:
            emit(visit, results, z, bundle.first + done, span_index)
        elif earlier == NULL:
            memcpy(kept + offset, results.first, results.count * results.pitch)
        else:
            loops.merge_pairs(kept + offset, results.first, earlier + offset,
                              results.count * results.pitch // loops.slot_bytes)
        done += turn.rows_at_once


cdef void pool_layers(const Visit* visit, Group group, Group bundle,
                      Py_ssize_t span_index) noexcept nogil:
    """As fold_bundle builds overlapping rows from heads and tails, but from their pooled bins."""
    cdef const Loops* loops = visit.source.loops
    cdef const Turn* turn = visit.turn
    cdef const Extent* layers = turn.layers.data()
    if group.count == 1:
        pool_bundle(visit, layers[group.first], group.first, bundle, span_index, NULL, NULL)
        return
    cdef Py_ssize_t i, done, rows, row_bytes = visit.planes * turn.result_pitch
    cdef char* heads = visit.scratch + turn.layers_at
    cdef char* tail = heads + group.count * turn.layer_pitch
    cdef char* own
    for i in range(group.count - 1, -1, -1):
        own = heads + i * turn.layer_pitch
        pool_bundle(visit, head_of(layers, group, group.first + i), 0, bundle, span_index, own,
                    own + turn.layer_pitch if i + 1 < group.count else NULL)
    for i in range(group.count):
        own = heads + i * turn.layer_pitch
        if i:
            pool_bundle(visit, tail_of(layers, group, group.first + i), 0, bundle, span_index, tail,
                        tail if i > 1 else NULL)
            loops.merge_pairs(own, own, tail, bundle.count * row_bytes // loops.slot_bytes)
        done = 0
        while done < bundle.count:
            rows = min(turn.rows_at_once, bundle.count - done)
            emit(visit, Strips(own + done * row_bytes, rows * visit.planes, turn.result_pitch),
                 group.first + i, bundle.first + done, span_index)
            done += rows


cdef void take_turn(const Visit* visit, Py_ssize_t region,
                    const Py_ssize_t* regions) noexcept nogil:
    """Pool the turn's part of a region. Each region has an even share of it along each axis."""
    cdef const Turn* turn = visit.turn
    cdef Py_ssize_t[3] counts = [turn.layer_groups.size(), turn.bundles.size(), turn.spans.size()]
    cdef Py_ssize_t[3] first, last
    cdef Py_ssize_t axis, z, y, x
    for axis in range(2, -1, -1):
        first[axis], last[axis] = 0, counts[axis]
        if regions and regions[axis] > 1:
            first[axis] = region % regions[axis] * counts[axis] // regions[axis]
            last[axis] = (region % regions[axis] + 1) * counts[axis] // regions[axis]
            region //= regions[axis]
    for z in range(first[0], last[0]):
        for y in range(first[1], last[1]):
            for x in range(first[2], last[2]):
                pool_layers(visit, turn.layer_groups[z], turn.bundles[y], x)


@cython.final
@cython.no_gc
cdef class RowJob(Job):
    """A task is a block or, once the job is split, a region of one; a follower reads the pieces."""

    cdef Pooling pooling
    cdef RowPlan plan
    cdef Map map
    cdef Output output
    cdef Py_ssize_t regions, pieces_bytes  # of a block
    cdef int duties
    cdef Buffer all_pieces  # those of all blocks, once the job is split

    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
        cdef Py_ssize_t index, per_block = self.regions if self.duties == READ_MAP else 1
        cdef Py_ssize_t first_region = 0, last_region = self.regions
        cdef char* pieces = scratch + self.plan.scratch_bytes
        cdef Block block
        for index in range(first // per_block, ceil_div(last, per_block)):
            block = block_at(&self.map, self.plan.block_planes, index)
            if self.all_pieces is not None:
                pieces = self.all_pieces.data + index * self.pieces_bytes
                first_region = max(first - index * self.regions, 0)
                last_region = min(last - index * self.regions, self.regions)
            if self.duties & READ_MAP:
                self.read_map(&block, first_region, last_region, pieces, scratch)
            if self.duties & READ_PIECES and self.pieces_bytes:
                self.read_pieces(&block, pieces, scratch)

    cdef Map map_of_pieces(self, const char* pieces) noexcept nogil:
        cdef Map m = self.map
        cdef int axis
        m.data, m.origin, m.end = pieces, pieces, pieces + self.pieces_bytes
        m.refolds, m.staged = True, False
        m.itemsize = m.plane_stride = partial_bytes(m.loops)
        for axis in range(2, -1, -1):
            m.sizes[axis], m.strides[axis] = self.plan.pieces[axis], m.plane_stride
            m.plane_stride *= m.sizes[axis]
        return m

    cdef void read_map(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* pieces,
                       char* scratch) noexcept nogil:
        cdef Map of_pieces = self.map_of_pieces(pieces)
        cdef Target to_pieces = Target(pieces, block.planes, of_pieces.plane_stride,
                                       of_pieces.itemsize, 0, NULL)
        cdef Visit visit = Visit(&self.map, &self.output, NULL, block.data, block.planes,
                                 self.plan.pixel_cells, to_pieces, scratch)
        cdef Py_ssize_t region
        cdef size_t i
        for region in range(first, last):
            for i in range(self.plan.on_map.size()):
                visit.turn = &self.plan.on_map[i]
                visit.target = to_pieces
                if visit.turn.level >= 0:
                    visit.target = self.target_for(visit.turn, block)
                take_turn(&visit, region, self.plan.regions)

    cdef void read_pieces(self, const Block* block, char* pieces, char* scratch) noexcept nogil:
        cdef Map of_pieces = self.map_of_pieces(pieces)
        cdef const Turn* turn
        cdef Visit visit
        cdef size_t i
        for i in range(self.plan.on_pieces.size()):
            turn = &self.plan.on_pieces[i]
            visit = Visit(&of_pieces, &self.output, turn, pieces, block.planes, 1,
                          self.target_for(turn, block), scratch)
            take_turn(&visit, 0, NULL)

    cdef inline Target target_for(self, const Turn* turn, const Block* block) noexcept nogil:
        return target_of(&self.map, &self.output, &self.pooling.levels[turn.level], block)

    cdef int split(self, double most_work) except -1:
        # Bins of two regions may add their gradients to one cell.
        if self.regions < 2 or self.output.gradient:
            return 0
        cdef RowJob follower
        # There are few blocks, since each is so much work.
        self.all_pieces = allocate(self.tasks * self.pieces_bytes)
        if self.pieces_bytes:
            self.follower = follower = new_job(self.pooling, self.plan, &self.map, &self.output)
            follower.duties, follower.all_pieces = READ_PIECES, self.all_pieces
            follower.work_per_task = self.plan.block_planes * sum(
                [self.plan.on_pieces[i].work for i in range(self.plan.on_pieces.size())])
        self.duties = READ_MAP
        self.tasks *= self.regions
        self.work_per_task /= self.regions
        return 0


cdef RowJob new_job(Pooling pooling, RowPlan plan, const Map* m, const Output* output):
    cdef RowJob job = RowJob.__new__(RowJob)
    cdef Py_ssize_t pieces = plan.block_planes * plan.pieces[0] * plan.pieces[1] * plan.pieces[2]
    job.pooling, job.plan, job.map, job.output = pooling, plan, m[0], output[0]
    job.regions = plan.regions[0] * plan.regions[1] * plan.regions[2]
    if pieces:
        job.pieces_bytes = (pieces * partial_bytes(m.loops) // WIDEST_VECTOR + 3) * WIDEST_VECTOR
    job.duties, job.tasks = READ_MAP | READ_PIECES, count_blocks(m, plan.block_planes)
    job.scratch_bytes = plan.scratch_bytes + job.pieces_bytes
    job.work_per_task = 1 + plan.block_planes * plan.work
    return job


cdef Job row_job(Pooling pooling, RowPlan plan, const Map* m, const Output* output):
    cdef Map rows = along_rows(m, plan.pixel_cells)
    return new_job(pooling, plan, &rows, output)
