"""Writing a short program, by building coarse bins from whatever finer ones fit."""

cimport cython
from libc.stdint cimport int64_t

from sppool._native.arrays.bins cimport Extent, Lattice, add_cuts, count_bins, width_of

cdef enum:
    # A lattice is built one axis at a time if it needs more terms than this.
    TERMS_PER_SOURCE = 3
    TERMS_PER_RESULT = 4
    SPARE_SLOTS = 3  # that a transpose may write past the mosaic


# A lattice whose every bin is already merged into a slot.
cdef struct Built:
    Lattice lattice
    Py_ssize_t first_slot  # in Writer.slots, row-major


# A struct, since Cython never frees an array of vectors that is a class's own attribute.
cdef struct Waiting:
    vector[Step] steps[5]  # by their number of sources


# Consecutive extents of a lattice that make up a larger one.
cdef struct Cover:
    Py_ssize_t first, count


cdef Cover find_cover(const Extent* parts, Py_ssize_t count, Extent whole,
                      bint may_overlap) noexcept nogil:
    """A count of -1 means none was found. Only sorted parts are sure to be searched in full."""
    cdef Py_ssize_t middle, first = 0, last = count
    while first < last:
        middle = (first + last) // 2
        if parts[middle].start < whole.start:
            first = middle + 1
        else:
            last = middle
    cdef int64_t reached = whole.start
    while reached < whole.stop:
        if (last == count or not whole.start <= parts[last].start <= reached
                or not reached <= parts[last].stop <= whole.stop
                or parts[last].start == parts[last].stop
                or (not may_overlap and parts[last].start != reached)):
            return Cover(0, -1)
        reached = parts[last].stop
        last += 1
    return Cover(first, last - first)


@cython.final
cdef class Program:
    pass


@cython.final
cdef class Writer:
    """Builds each new lattice from the known one that needs the fewest terms."""

    cdef Program program
    cdef const Loops* loops
    cdef vector[Built] known
    cdef vector[uint32_t] slots, terms
    cdef vector[int] depths  # of each slot
    cdef vector[Cover] covers
    cdef Waiting waiting
    cdef vector[vector[Extent]] owned

    cdef int set_axis(self, Lattice* lattice, int axis, vector[Py_ssize_t]& cuts) except -1:
        cdef size_t i
        self.owned.resize(self.owned.size() + 1)
        self.owned.back().reserve(cuts.size())
        for i in range(1, cuts.size()):
            self.owned.back().push_back(Extent(cuts[i - 1], cuts[i]))
        lattice.extents[axis], lattice.counts[axis] = self.owned.back().data(), cuts.size() - 1
        return 0

    cdef int start_from_mosaic(self, const int* axes, Cuts* cuts) except -1:
        cdef Built mosaic
        cdef Lattice pieces
        cdef vector[Py_ssize_t] every_cell
        cdef Py_ssize_t[3] strides
        cdef Py_ssize_t axis, named, cell, z, y, x, stride = self.loops.slot_bytes
        for axis in range(2, -1, -1):
            named = axes[axis]
            self.set_axis(&pieces, named, cuts.along[axis])
            mosaic.lattice.extents[named] = pieces.extents[named]
            mosaic.lattice.counts[named] = pieces.counts[named]
            if axis == 2 and cuts.keeps_columns:
                every_cell.clear()
                for cell in range(cuts.along[axis].front(), cuts.along[axis].back() + 1):
                    every_cell.push_back(cell)
                self.set_axis(&mosaic.lattice, named, every_cell)
            strides[named] = stride
            stride *= mosaic.lattice.counts[named]

        self.program.pitch = self.loops.slot_bytes + stride
        self.depths.resize(1 + count_bins(&mosaic.lattice))
        mosaic.first_slot = 0
        for z in range(mosaic.lattice.counts[0]):
            for y in range(mosaic.lattice.counts[1]):
                for x in range(mosaic.lattice.counts[2]):
                    self.slots.push_back(
                        self.loops.slot_bytes + z * strides[0] + y * strides[1] + x * strides[2])
        if cuts.keeps_columns:
            self.derive(&pieces, mosaic)
        else:
            self.known.push_back(mosaic)
        return 0

    cdef double count_terms(self, const Lattice* wanted, const Lattice* source) except? -1:
        """Fill `covers`, axis after axis. -1 if the source does not fit."""
        cdef Cover cover
        cdef Py_ssize_t axis, i, along_axis
        cdef double total = 1
        self.covers.clear()
        for axis in range(3):
            along_axis = 0
            for i in range(wanted.counts[axis]):
                if wanted.extents[axis] == source.extents[axis]:
                    cover = Cover(i, 1)
                else:
                    cover = find_cover(source.extents[axis], source.counts[axis],
                                       wanted.extents[axis][i], self.loops.idempotent)
                if cover.count < 0:
                    return -1
                self.covers.push_back(cover)
                along_axis += cover.count
            total *= along_axis
        return total

    cdef double find_source(self, const Lattice* wanted, Built* best) except? -1:
        """Return the number of terms."""
        cdef double terms, fewest = -1
        for source in self.known:
            terms = self.count_terms(wanted, &source.lattice)
            if terms >= 0 and (fewest < 0 or terms < fewest):
                fewest, best[0] = terms, source
        return fewest

    cdef int build(self, const Lattice* wanted) except -1:
        cdef Built source
        cdef Lattice partly
        cdef int axis
        cdef double terms = self.find_source(wanted, &source)
        # Bins that overlap heavily are far cheaper to merge one axis at a time.
        if terms > (TERMS_PER_SOURCE * count_bins(&source.lattice)
                    + TERMS_PER_RESULT * count_bins(wanted)):
            partly = source.lattice
            for axis in range(2, 0, -1):
                partly.extents[axis] = wanted.extents[axis]
                partly.counts[axis] = wanted.counts[axis]
                self.derive(&partly, source)
                source = self.known.back()
        return self.derive(wanted, source)

    cdef int build_shared_pieces(self, Pooling pooling, Edges edges, size_t first) except -1:
        """The levels that are left may share a few large pieces, instead of many small ones."""
        cdef Lattice pieces
        cdef Built source
        cdef const Lattice* level
        cdef vector[Py_ssize_t] cuts
        cdef size_t later
        cdef int axis
        for axis in range(3):
            cuts.clear()
            for later in range(first, edges.levels.size()):
                level = &edges.levels[pooling.finest_first[later]]
                add_cuts(cuts, level.extents[axis], level.counts[axis])
            self.set_axis(&pieces, axis, cuts)
        level = &edges.levels[pooling.finest_first[first]]
        if 2 * count_bins(&pieces) < self.find_source(level, &source):
            self.build(&pieces)
        return 0

    cdef int derive(self, const Lattice* wanted, Built source) except -1:
        self.count_terms(wanted, &source.lattice)
        cdef const Cover* layers = self.covers.data()
        cdef const Cover* rows = layers + wanted.counts[0]
        cdef const Cover* columns = rows + wanted.counts[1]
        cdef Py_ssize_t z, y, x, sources
        cdef vector[Step]* steps
        self.known.push_back(Built(wanted[0], self.slots.size()))
        for z in range(wanted.counts[0]):
            for y in range(wanted.counts[1]):
                for x in range(wanted.counts[2]):
                    self.list_terms(&source, layers[z], rows[y], columns[x])
                    self.slots.push_back(self.merge_terms())
        # Like steps run together. Only the last step of a bin has under four sources.
        for sources in range(4, 1, -1):
            steps = &self.waiting.steps[sources]
            if not steps.empty():
                self.program.runs.push_back(StepRun(steps.size(), sources))
                self.program.steps.insert(self.program.steps.end(), steps.begin(), steps.end())
                steps.clear()
        return 0

    cdef int list_terms(self, const Built* source, Cover layers, Cover rows,
                        Cover columns) except -1:
        cdef const Py_ssize_t* counts = &source.lattice.counts[0]
        cdef Py_ssize_t z, y, x, row
        self.terms.clear()
        for z in range(layers.first, layers.first + layers.count):
            for y in range(rows.first, rows.first + rows.count):
                row = source.first_slot + (z * counts[1] + y) * counts[2]
                for x in range(columns.first, columns.first + columns.count):
                    self.terms.push_back(self.slots[row + x])
        return 0

    cdef uint32_t merge_terms(self) except? 0:
        """Add the steps that merge `terms`; return the slot of the result.

        Each result joins the end of the list. That makes a tree, in which sums round least.
        """
        cdef Step step
        cdef Py_ssize_t source, sources, taken = 0
        cdef uint32_t slot_bytes = self.loops.slot_bytes
        cdef int depth
        while self.terms.size() - taken > 1:
            sources, depth = min(<Py_ssize_t>self.terms.size() - taken, 4), 0
            for source in range(4):
                step.sources[source] = self.terms[taken + source] if source < sources else 0
                depth = max(depth, self.depths[step.sources[source] // slot_bytes])
            taken += sources
            step.to = self.program.pitch
            self.program.pitch += slot_bytes
            self.waiting.steps[sources].push_back(step)
            self.terms.push_back(step.to)
            self.depths.push_back(depth + (2 if sources > 2 else 1))
            self.program.depth = max(self.program.depth, self.depths.back())
        return 0 if self.terms.empty() else self.terms.back()

    cdef int add_level(self, const Lattice* lattice, Py_ssize_t first_bin) except -1:
        self.build(lattice)
        cdef Py_ssize_t z, y, x, index = first_bin, slot = self.known.back().first_slot
        for z in range(lattice.counts[0]):
            for y in range(lattice.counts[1]):
                for x in range(lattice.counts[2]):
                    self.program.bins[index] = self.slots[slot]
                    if self.loops.divides:
                        self.program.divisors[index] = divisor_of(lattice, z, y, x)
                    slot, index = slot + 1, index + 1
        return 0


cdef inline Divisor divisor_of(const Lattice* lattice, Py_ssize_t z, Py_ssize_t y,
                               Py_ssize_t x) noexcept nogil:
    cdef Py_ssize_t[3] position = [z, y, x]
    cdef double size = 1, cells = 1
    cdef int64_t width
    cdef int axis
    for axis in range(3):
        width = max(width_of(lattice.extents[axis][position[axis]]), 1)  # an empty bin is 0 / 1
        cells *= width
        size *= lattice.kernels[axis] or width
    return Divisor(size, 1 / size, cells)


cdef Program write_program(Pooling pooling, Edges edges, const Loops* loops, const int* axes,
                           Cuts* cuts):
    cdef Writer writer = Writer.__new__(Writer)
    cdef Program program = Program.__new__(Program)
    cdef size_t rank, count = edges.levels.size()
    cdef Py_ssize_t index
    writer.program, writer.loops = program, loops
    program.bins.resize(pooling.bins)
    program.divisors.resize(pooling.bins if loops.divides else 0)
    writer.start_from_mosaic(axes, cuts)
    for rank in range(count):
        if 0 < rank < count - 1:
            writer.build_shared_pieces(pooling, edges, rank)
        index = pooling.finest_first[rank]
        writer.add_level(&edges.levels[index], pooling.levels[index].first_bin)
    program.runs.push_back(StepRun(0, 0))
    program.pitch += SPARE_SLOTS * loops.slot_bytes
    return program
