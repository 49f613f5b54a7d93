# The jobs: for a block of channels, pool the boxes of one region, or spread their gradients.

from sppool._native.arrays.loops cimport Bins, Place, Planes, Rows
from sppool._native.arrays.maps cimport PLANAR, Block, Map, deliver, place_of, rows_of, stage
from sppool._native.engine cimport BlockJob
from sppool._native.threads cimport Buffer

cdef enum:
    SPARE_SLOTS = 3  # that a transpose may write past a row


cdef class RegionJob(BlockJob):
    """A part is some of the boxes. Scratch holds the tables, the bins of one box, and staging."""

    cdef Region region
    cdef Py_ssize_t bins_at, staging_at
    cdef vector[uint32_t] slot_list  # 0, 1, 2 and so on, as the offsets of slots

    cdef inline const char* row_start(self, const Block* block, Py_ssize_t row) noexcept nogil:
        return (block.data + (self.region.cells[0].start + row) * self.map.strides[1]
                + self.region.cells[1].start * self.map.strides[2])

    cdef inline Place place_of_box(self, Block block, Py_ssize_t box,
                                   const Level* level) noexcept nogil:
        cdef Py_ssize_t following = min(box + 1, <Py_ssize_t>self.region.boxes.size() - 1)
        block.outer = self.region.boxes[box].number
        cdef Place place = place_of(&self.map, &self.result, level, &block)
        place.prefetch_offset = ((self.region.boxes[following].number - block.outer)
                                 * self.result.sample_stride)
        return place


@cython.final
@cython.no_gc
cdef class PoolingJob(RegionJob):
    cdef bint divides, zeroes_empty_bins
    # A box too large for one region takes several in turn. Its bins then stay here, for each block.
    cdef Buffer kept_bins
    cdef bint is_first, is_last

    cdef void load_region(self, const Block* block, char* table, char* staging) noexcept nogil:
        cdef const Map* m = &self.map
        cdef Py_ssize_t row, width = width_of(self.region.cells[1])
        cdef Planes planes = Planes(block.planes, m.plane_stride, bytes=0, heights=NULL, bands=1)
        cdef Rows rows
        for row in range(width_of(self.region.cells[0]) if width else 0):
            if not self.region.row_is_read[row]:
                continue
            if m.memory == PLANAR and not m.staged:
                rows = rows_of(m, self.row_start(block, row), width, 1, 0)
                rows.prefetch_offset = 2 * m.strides[1]
            elif m.memory == PLANAR:
                rows = rows_of(m, self.row_start(block, row), width, block.planes, m.plane_stride)
                rows = stage(m, &rows, staging)
                planes.stride = rows.stride
            else:  # a row for each pixel
                rows = rows_of(m, self.row_start(block, row), block.planes, width, m.strides[2])
                if m.staged:
                    rows = stage(m, &rows, staging)
            if m.memory == PLANAR:
                m.loops.gather(table + row * width * m.loops.slot_bytes, 0, &rows, &planes)
            else:
                m.loops.pick(table + row * width * m.loops.slot_bytes, &rows)

    cdef void double_tables(self, char* tables) noexcept nogil:
        cdef Py_ssize_t i, j, distance, overrun, side = self.region.doublings + 1
        cdef Py_ssize_t slot_bytes = self.map.loops.slot_bytes
        cdef Py_ssize_t width = width_of(self.region.cells[1]), nbytes = self.region.table_bytes
        cdef char* table
        cdef const char* half
        for i in range(side):
            for j in range(1 if i == 0 else 0, side):
                table = tables + (i * side + j) * nbytes
                half = table - (nbytes if j else side * nbytes)
                distance = 1 << (j - 1) if j else width << (i - 1)
                # Windows that would run off the last row are left out. No bin uses them.
                overrun = ((1 << i) - 1) * width + (1 << j) - 1
                self.map.loops.merge_pairs(table, half, half + distance * slot_bytes,
                                           max(nbytes // slot_bytes - overrun, 0))

    cdef void zero_empty_bins(self, char* slots, const Taps* rows,
                              const Taps* columns) noexcept nogil:
        cdef Py_ssize_t y, x, slot_bytes = self.map.loops.slot_bytes
        for y in range(rows.bins):
            for x in range(columns.bins):
                if rows.sizes[y] == 0 or columns.sizes[x] == 0:
                    memset(slots + (y * columns.bins + x) * slot_bytes, 0, slot_bytes)

    cdef void pool_box(self, const Block* block, Py_ssize_t box, const char* tables,
                       char* bins) noexcept nogil:
        cdef const Map* m = &self.map
        cdef const PlacedBox* placed = &self.region.boxes[box]
        cdef Py_ssize_t rank, down, across
        cdef const Level* level
        cdef const char* source
        cdef char* slots
        cdef Taps rows, columns
        cdef Place place
        cdef Bins finished
        for rank in range(<Py_ssize_t>self.pooling.levels.size()):
            level = &self.pooling.levels[self.pooling.finest_first[rank]]
            slots, source = bins + level.first_bin * m.loops.slot_bytes, tables + placed.corner
            down, across = placed.sides[0] + rank, placed.sides[1] + rank
            if placed.nests and self.region.lists[self.region.parent_sides[0] + rank].bins:
                down = self.region.parent_sides[0] + rank
                across = self.region.parent_sides[1] + rank
                source = bins
            rows = self.region.taps_at(down, self.divides)
            columns = self.region.taps_at(across, self.divides)
            m.loops.merge_taps(slots, source, &rows, &columns, self.is_first)
            if not self.is_last:
                continue
            if self.zeroes_empty_bins and (self.region.lists[down].has_empty
                                           or self.region.lists[across].has_empty):
                rows, columns = self.region.taps_at(down, True), self.region.taps_at(across, True)
                self.zero_empty_bins(slots, &rows, &columns)
            place = self.place_of_box(block[0], box, level)
            finished = Bins(self.slot_list.data(), divisors=NULL, count=level.bins)
            deliver(m, &self.result, &place, slots, 0, &finished)

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* partials,
                        char* scratch) noexcept nogil:
        cdef Py_ssize_t box, count = self.region.boxes.size()
        cdef char* bins = scratch + self.bins_at
        if self.kept_bins is not None:
            bins = self.kept_bins.data + (block.first_plane // self.block_planes
                                          * self.pooling.bins * self.map.loops.slot_bytes)
        self.load_region(block, scratch, scratch + self.staging_at)
        self.double_tables(scratch)
        for box in range(first * count // self.parts, last * count // self.parts):
            self.pool_box(block, box, scratch, bins)


@cython.final
@cython.no_gc
cdef class SpreadingJob(RegionJob):
    """`map` is the input's gradient, and `result` the result's, which ends at `result_end`."""

    cdef const char* result_end

    cdef void load_bins(self, const Place* place, Py_ssize_t count, char* slots) noexcept nogil:
        cdef const Loops* loops = self.map.loops
        cdef Planes planes = Planes(place.lanes, place.lane_stride, bytes=0, heights=NULL, bands=1)
        cdef Rows rows = rows_of(&self.map, place.first, count, 1, 0)
        rows.end, rows.prefetch_offset = self.result_end, place.prefetch_offset
        if self.result.channels_fastest:
            rows.width, rows.count, rows.stride = place.lanes, count, place.bin_stride
            loops.pick(slots, &rows)
        else:
            loops.gather(slots, 0, &rows, &planes)

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* partials,
                        char* table) noexcept nogil:
        cdef const Map* m = &self.map
        cdef Py_ssize_t box, rank, row, levels = self.pooling.levels.size()
        cdef Py_ssize_t width = width_of(self.region.cells[1])
        cdef Py_ssize_t row_bytes = width * m.loops.slot_bytes
        cdef const Level* level
        cdef Taps rows, columns
        cdef Place place
        for row in range(width_of(self.region.cells[0])):
            if self.region.row_is_read[row]:
                memset(table + row * row_bytes, 0, row_bytes)
        for box in range(<Py_ssize_t>self.region.boxes.size()):
            for rank in range(levels):
                level = &self.pooling.levels[self.pooling.finest_first[rank]]
                place = self.place_of_box(block[0], box, level)
                self.load_bins(&place, level.bins, table + self.bins_at)
                rows = self.region.taps_at(self.region.boxes[box].sides[0] + rank, False)
                columns = self.region.taps_at(self.region.boxes[box].sides[1] + rank, False)
                m.loops.spread_taps(table + self.region.boxes[box].corner, table + self.bins_at,
                                    &rows, &columns)
        cdef Bins cells = Bins(self.slot_list.data(), divisors=NULL, count=width)
        for row in range(width_of(self.region.cells[0])):
            if self.region.row_is_read[row]:
                place = Place(<char*>self.row_start(block, row), lanes=block.planes,
                              lane_stride=m.plane_stride, bin_stride=m.strides[2],
                              prefetch_offset=m.strides[1])
                m.loops.add(&place, table + row * row_bytes, 0, &cells)
