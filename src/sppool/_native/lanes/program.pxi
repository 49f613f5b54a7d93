# Programs: the steps that merge the slots which a walk has filled into bins.
#
# For levels (4, 2, 1) over 8x8 cells, the pieces are the bins of level 4. Each bin of level 2 is
# then one step with four of those as sources, and level 1 is one step more.

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Grid, Level, add_cuts, count_bins, count_pieces, width_of
from sppool._native.arrays.loops cimport Bins, Divisor, Extent, Loops, Step, StepBatch

cdef enum:
    MAX_SOURCES = 4  # of a step
    SPARE_SLOTS = 3  # that a transpose may write past the last column
    # A grid is built one axis at a time if merging it at once would take more terms than this.
    TERMS_PER_SOURCE_BIN = 3
    TERMS_PER_WANTED_BIN = 4

cdef Step NO_STEP  # all zeros


@cython.final
cdef class Program:
    """Slot 0 stands for no source. The walk's slots follow it, and then the results of the steps.

    A slot is named by its offset in bytes.
    """

    cdef vector[Step] steps
    cdef vector[StepBatch] batches
    cdef vector[uint32_t] bin_slots  # where each bin of each level ends up
    cdef vector[Divisor] divisors    # for a mean, one for each of those
    cdef Py_ssize_t pitch            # the bytes of all slots
    cdef int depth                   # the most merges that any of the walk's slots goes through

    cdef inline Bins bins_of(self, const Level* level) noexcept nogil:
        cdef const Divisor* divisors = NULL
        if not self.divisors.empty():
            divisors = &self.divisors[level.first_bin]
        return Bins(&self.bin_slots[level.first_bin], divisors, level.bins)


# A grid whose every bin already has a slot. ProgramWriter.slots lists those, row-major.
cdef struct BuiltGrid:
    Grid grid
    Py_ssize_t first_slot


# A struct, since Cython never frees an array of vectors that is a class's own attribute.
cdef struct StepsBySources:
    vector[Step] steps[MAX_SOURCES + 1]


cdef Extent find_cover(const Extent* fine, Py_ssize_t count, Extent coarse,
                       bint may_overlap) noexcept nogil:
    """Return the indices of consecutive `fine` extents that make up `coarse` exactly.

    If there are none, the start is -1. Extents that are out of order may be missed, which only
    makes the program longer.
    """
    cdef Py_ssize_t middle, first = 0, last = count
    while first < last:
        middle = (first + last) // 2
        if fine[middle].start < coarse.start:
            first = middle + 1
        else:
            last = middle
    cdef int64_t covered = coarse.start
    while covered < coarse.stop:
        if last == count:
            return Extent(-1, -1)
        if fine[last].start < (coarse.start if may_overlap else covered):
            return Extent(-1, -1)
        if not fine[last].start <= covered <= fine[last].stop <= coarse.stop:
            return Extent(-1, -1)
        covered = fine[last].stop
        last += 1
    return Extent(first, last)


cdef inline Divisor divisor_of(const Grid* grid, Py_ssize_t z, Py_ssize_t y,
                               Py_ssize_t x) noexcept nogil:
    cdef Py_ssize_t[3] position = [z, y, x]
    cdef double size = 1, cells = 1
    cdef int64_t width
    cdef int axis
    for axis in range(3):
        width = width_of(grid.extents[axis][position[axis]])
        cells *= width
        size *= grid.kernels[axis] or width
    return Divisor(size, 1 / size, cells)


@cython.final
cdef class ProgramWriter:
    """Builds each grid from the built one that takes the fewest terms, or slots to merge."""

    cdef Program program
    cdef const Loops* loops
    cdef vector[BuiltGrid] built
    cdef BuiltGrid best_source
    cdef vector[uint32_t] slots, terms  # which count slots, and not bytes
    cdef vector[int] depths     # of each slot
    cdef vector[Extent] covers  # from count_terms: one for each wanted bin of each axis
    cdef StepsBySources unbatched

    cdef int start_from(self, const Grid* filled) except -1:
        """The walk leaves a slot for each bin of `filled`, row-major."""
        cdef Py_ssize_t i, count = count_bins(filled)
        cdef Py_ssize_t likely_slots = 2 * (count + self.program.bin_slots.size())
        self.slots.reserve(likely_slots)
        self.depths.reserve(likely_slots)
        self.program.steps.reserve(likely_slots // 2)
        self.slots.resize(count)
        for i in range(count):
            self.slots[i] = 1 + i
        self.built.push_back(BuiltGrid(filled[0], 0))
        self.depths.resize(1 + count)
        return 0

    cdef double count_terms(self, const Grid* wanted, const Grid* source) except? -1:
        """-1 if the bins of `source` do not make up those of `wanted`."""
        cdef Extent cover
        cdef Py_ssize_t axis, i, along_axis
        cdef double total = 1
        self.covers.clear()
        for axis in range(3):
            along_axis = 0
            for i in range(wanted.counts[axis]):
                if wanted.extents[axis] == source.extents[axis]:
                    cover = Extent(i, i + 1)
                else:
                    cover = find_cover(source.extents[axis], source.counts[axis],
                                       wanted.extents[axis][i], self.loops.idempotent)
                if cover.start < 0:
                    return -1
                self.covers.push_back(cover)
                along_axis += width_of(cover)
            total *= along_axis
        return total

    cdef double find_source(self, const Grid* wanted) except? -1:
        """Set `best_source`, and return how many terms it takes."""
        cdef double terms, fewest = -1
        cdef size_t i
        for i in range(self.built.size()):
            terms = self.count_terms(wanted, &self.built[i].grid)
            if terms >= 0 and (fewest < 0 or terms < fewest):
                fewest, self.best_source = terms, self.built[i]
        return fewest

    cdef int build(self, const Grid* wanted) except -1:
        cdef double fewest = self.find_source(wanted)
        cdef BuiltGrid source = self.best_source
        # Bins that overlap far are much cheaper to merge one axis at a time.
        cdef Grid partly = source.grid
        cdef int axis
        if fewest > (TERMS_PER_SOURCE_BIN * count_bins(&source.grid)
                     + TERMS_PER_WANTED_BIN * count_bins(wanted)):
            for axis in range(2, 0, -1):
                partly.extents[axis] = wanted.extents[axis]
                partly.counts[axis] = wanted.counts[axis]
                self.build_from(&partly, source)
                source = self.built.back()
        return self.build_from(wanted, source)

    cdef int build_shared_pieces(self, Pooling pooling, Edges edges, size_t built) except -1:
        """The levels that are left may share a few large pieces, in place of many small ones."""
        cdef Grid pieces
        cdef Cuts cuts
        cdef size_t rank
        cdef int axis
        for rank in range(built, edges.levels.size()):
            add_cuts(&cuts, &edges.levels[pooling.finest_first[rank]])
        if 2 * count_pieces(&cuts) < self.find_source(&edges.levels[pooling.finest_first[built]]):
            for axis in range(3):
                edges.set_pieces(&pieces, axis, cuts.along[axis])
            self.build(&pieces)
        return 0

    cdef int build_from(self, const Grid* wanted, BuiltGrid source) except -1:
        self.count_terms(wanted, &source.grid)
        cdef const Extent* layers = self.covers.data()
        cdef const Extent* rows = layers + wanted.counts[0]
        cdef const Extent* columns = rows + wanted.counts[1]
        cdef Py_ssize_t z, y, x
        self.built.push_back(BuiltGrid(wanted[0], self.slots.size()))
        for z in range(wanted.counts[0]):
            for y in range(wanted.counts[1]):
                for x in range(wanted.counts[2]):
                    self.list_terms(&source, layers[z], rows[y], columns[x])
                    self.slots.push_back(self.merge_terms())
        return self.add_batches()

    cdef int list_terms(self, const BuiltGrid* source, Extent layers, Extent rows,
                        Extent columns) except -1:
        cdef const Py_ssize_t* counts = &source.grid.counts[0]
        cdef Py_ssize_t z, y, x, row
        self.terms.clear()
        for z in range(layers.start, layers.stop):
            for y in range(rows.start, rows.stop):
                row = source.first_slot + (z * counts[1] + y) * counts[2]
                for x in range(columns.start, columns.stop):
                    self.terms.push_back(self.slots[row + x])
        return 0

    cdef uint32_t merge_terms(self) except? 0:
        """Add the steps that merge `terms`, and return the slot of the result.

        Each step's result joins the end of the list. That makes a tree, in which sums round least.
        """
        cdef Py_ssize_t source, sources, taken = 0
        cdef uint32_t term, slot_bytes = self.loops.slot_bytes
        cdef Step* step
        cdef int depth
        while self.terms.size() - taken > 1:
            sources, depth = min(<Py_ssize_t>self.terms.size() - taken, MAX_SOURCES), 0
            self.unbatched.steps[sources].push_back(NO_STEP)
            step = &self.unbatched.steps[sources].back()
            for source in range(sources):
                term = self.terms[taken + source]
                step.sources[source], depth = term * slot_bytes, max(depth, self.depths[term])
            taken += sources
            step.to = self.depths.size() * slot_bytes
            self.terms.push_back(self.depths.size())
            self.depths.push_back(depth + (2 if sources > 2 else 1))
            self.program.depth = max(self.program.depth, self.depths.back())
        return self.terms.back()

    cdef int add_batches(self) except -1:
        """Steps with equally many sources run together, without a branch.

        Only the last step of a bin has fewer than four, so none comes before a step that it needs.
        """
        cdef vector[Step]* steps
        cdef int sources
        for sources in range(MAX_SOURCES, 1, -1):
            steps = &self.unbatched.steps[sources]
            if not steps.empty():
                self.program.batches.push_back(StepBatch(steps.size(), sources))
                self.program.steps.insert(self.program.steps.end(), steps.begin(), steps.end())
                steps.clear()
        return 0

    cdef int add_level(self, const Grid* grid, Py_ssize_t first_bin) except -1:
        self.build(grid)
        cdef Py_ssize_t z, y, x, index, slot = self.built.back().first_slot
        for z in range(grid.counts[0]):
            for y in range(grid.counts[1]):
                for x in range(grid.counts[2]):
                    index = (first_bin + z * grid.bin_strides[0] + y * grid.bin_strides[1]
                             + x * grid.bin_strides[2])
                    self.program.bin_slots[index] = self.slots[slot] * self.loops.slot_bytes
                    if self.loops.divides:
                        self.program.divisors[index] = divisor_of(grid, z, y, x)
                    slot += 1
        return 0


cdef Program write_program(Pooling pooling, Edges edges, const Loops* loops, const Grid* filled,
                           const Grid* pieces):
    """The walk fills either the pieces, or a finer grid from which they are built first."""
    cdef ProgramWriter writer = ProgramWriter.__new__(ProgramWriter)
    cdef Program program = Program.__new__(Program)
    cdef size_t rank, index
    writer.program, writer.loops = program, loops
    program.bin_slots.resize(pooling.bins)
    if loops.divides:
        program.divisors.resize(pooling.bins)
    writer.start_from(filled)
    if filled != pieces:
        writer.build_from(pieces, writer.built.back())
        writer.built.erase(writer.built.begin())
    for rank in range(edges.levels.size()):
        if 0 < rank < edges.levels.size() - 1:
            writer.build_shared_pieces(pooling, edges, rank)
        index = pooling.finest_first[rank]
        writer.add_level(&edges.levels[index], pooling.levels[index].first_bin)
    program.batches.push_back(StepBatch(0, 0))
    program.pitch = (writer.depths.size() + SPARE_SLOTS) * loops.slot_bytes
    return program
