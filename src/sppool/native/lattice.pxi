# Writing a short program, by building coarse bins from whatever finer ones fit.

from libcpp.algorithm cimport sort, unique


# A product of extents along three axes, each box of which is already merged into a slot.
cdef struct Lattice:
    const Extent* extents[3]
    Py_ssize_t counts[3]
    Py_ssize_t first_slot  # in Lattices.slots, row-major


cdef inline Py_ssize_t count_boxes(const Lattice* lattice) noexcept nogil:
    return lattice.counts[0] * lattice.counts[1] * lattice.counts[2]


cdef int add_cuts(vector[Py_ssize_t]& cuts, const Extent* extents, Py_ssize_t count) except -1:
    """Keeps them sorted and distinct."""
    cdef Py_ssize_t i
    cuts.reserve(cuts.size() + 2 * count)
    for i in range(count):
        cuts.push_back(extents[i].start)
        cuts.push_back(extents[i].stop)
    sort(cuts.begin(), cuts.end())
    cuts.erase(unique(cuts.begin(), cuts.end()), cuts.end())
    return 0


# Consecutive extents of a lattice that make up a larger one.
cdef struct Cover:
    Py_ssize_t first, count


cdef Cover find_cover(const Extent* pieces, Py_ssize_t count, Extent whole,
                      bint disjoint) noexcept nogil:
    """A count of -1 means none was found. Only sorted pieces are sure to be searched in full."""
    cdef Py_ssize_t middle, first = 0, last = count
    while first < last:
        middle = (first + last) // 2
        if pieces[middle].start < whole.start:
            first = middle + 1
        else:
            last = middle
    cdef int64_t reached = whole.start
    while reached < whole.stop:
        if (last == count or not whole.start <= pieces[last].start <= reached
                or not reached <= pieces[last].stop <= whole.stop
                or pieces[last].start == pieces[last].stop
                or (disjoint and pieces[last].start != reached)):
            return Cover(0, -1)
        reached = pieces[last].stop
        last += 1
    return Cover(first, last - first)


@cython.final
cdef class Lattices:
    """Writes a program, building each new lattice from the known one that needs fewest terms."""

    cdef Program program
    cdef vector[Lattice] known
    cdef vector[uint32_t] slots, terms
    cdef vector[Cover] covers
    cdef vector[vector[Extent]] owned

    cdef int set_axis(self, Lattice* lattice, int axis, vector[Py_ssize_t]& cuts) except -1:
        cdef size_t i
        self.owned.resize(self.owned.size() + 1)
        self.owned.back().reserve(cuts.size())
        for i in range(1, cuts.size()):
            self.owned.back().push_back(Extent(cuts[i - 1], cuts[i], 0))
        lattice.extents[axis], lattice.counts[axis] = self.owned.back().data(), cuts.size() - 1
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
                                       wanted.extents[axis][i], self.program.mean)
                if cover.count < 0:
                    return -1
                self.covers.push_back(cover)
                along_axis += cover.count
            total *= along_axis
        return total

    cdef double find_source(self, const Lattice* wanted, Lattice* best) except? -1:
        """Return the number of terms."""
        cdef double terms, fewest = -1
        for source in self.known:
            terms = self.count_terms(wanted, &source)
            if terms >= 0 and (fewest < 0 or terms < fewest):
                fewest, best[0] = terms, source
        return fewest

    cdef int build(self, Lattice* wanted) except -1:
        cdef Lattice source, partly
        cdef int axis
        # Bins that overlap heavily are far cheaper to merge one axis at a time.
        if self.find_source(wanted, &source) > 3 * count_boxes(&source) + 4 * count_boxes(wanted):
            partly = source
            for axis in range(2, 0, -1):
                partly.extents[axis] = wanted.extents[axis]
                partly.counts[axis] = wanted.counts[axis]
                self.derive(&partly, &source)
                source = partly
        return self.derive(wanted, &source)

    cdef int build_levels(self, vector[Lattice]& finest_first) except -1:
        cdef Lattice pieces, source
        cdef vector[Py_ssize_t] cuts
        cdef size_t i, later
        cdef int axis
        for i in range(finest_first.size()):
            # The levels that are left may share a few large pieces, instead of many small ones.
            if 0 < i < finest_first.size() - 1:
                for axis in range(3):
                    cuts.clear()
                    for later in range(i, finest_first.size()):
                        add_cuts(cuts, finest_first[later].extents[axis],
                                 finest_first[later].counts[axis])
                    self.set_axis(&pieces, axis, cuts)
                if 2 * count_boxes(&pieces) < self.find_source(&finest_first[i], &source):
                    self.build(&pieces)
            self.build(&finest_first[i])
        return 0

    cdef int derive(self, Lattice* wanted, const Lattice* source) except -1:
        self.count_terms(wanted, source)
        cdef const Cover* layers = self.covers.data()
        cdef const Cover* rows = layers + wanted.counts[0]
        cdef const Cover* columns = rows + wanted.counts[1]
        cdef Py_ssize_t z, y, x
        wanted.first_slot = self.slots.size()
        for z in range(wanted.counts[0]):
            for y in range(wanted.counts[1]):
                for x in range(wanted.counts[2]):
                    self.slots.push_back(self.merge_box(source, layers[z], rows[y], columns[x]))
        self.known.push_back(wanted[0])
        return 0

    cdef uint32_t merge_box(self, const Lattice* source, Cover layers, Cover rows,
                            Cover columns) except? 0:
        cdef Py_ssize_t z, y, x, row
        self.terms.clear()
        for z in range(layers.first, layers.first + layers.count):
            for y in range(rows.first, rows.first + rows.count):
                row = source.first_slot + (z * source.counts[1] + y) * source.counts[2]
                for x in range(columns.first, columns.first + columns.count):
                    self.terms.push_back(self.slots[row + x])
        return self.program.merge(self.terms)
