# What is wanted, as levels of bins; and programs, the steps that turn slots into those bins.

# The cells of a bin along one axis, and how many of them a mean counts.
cdef struct Extent:
    int64_t start, stop, weight


# Some bins of one level, and their place in a row of output, in elements.
cdef struct Level:
    Py_ssize_t counts[3]
    Py_ssize_t first_extents[3]
    Py_ssize_t bins, first_bin
    Py_ssize_t offset, offset_per_channel, channel_stride


@cython.final
cdef class Part:
    """Levels that are pooled in one pass. `extents(axis, size)` lists their bins on an axis."""

    cdef vector[Level] levels
    cdef vector[Py_ssize_t] finest_first
    cdef Py_ssize_t bins
    cdef Py_ssize_t per_axis[3]
    cdef int ndim
    cdef bint mean, channels_fastest
    cdef object extents

    def __init__(self, levels, extents, bint mean, bint channels_fastest):
        cdef Level level
        self.extents, self.mean, self.channels_fastest = extents, mean, channels_fastest
        for counts, level.offset, level.offset_per_channel, level.channel_stride in levels:
            self.ndim = len(counts)
            level.counts = (1,) * (3 - self.ndim) + counts
            level.bins = level.counts[0] * level.counts[1] * level.counts[2]
            level.first_bin, level.first_extents = self.bins, self.per_axis
            self.levels.push_back(level)
            self.bins += level.bins
            for axis in range(3):
                self.per_axis[axis] += level.counts[axis]
        by_bins = sorted([(-self.levels[i].bins, i) for i in range(self.levels.size())])
        self.finest_first = [i for _, i in by_bins]


@cython.final
cdef class Program:
    """Steps, and the bins that they leave. Slot 0 holds zero."""

    cdef vector[Step] steps
    cdef vector[uint32_t] bins
    cdef vector[Divisor] divisors
    cdef Py_ssize_t slot_bytes, used_bytes
    cdef bint mean

    cdef uint32_t merge(self, const vector[uint32_t]& terms) except? 0:
        """Add steps that merge the slots `terms`; return the slot of the result."""
        cdef Py_ssize_t count = terms.size()
        if count < 2:
            return terms[0] if count else 0
        cdef Step step
        cdef Py_ssize_t source, taken = 1
        cdef uint32_t harmless = 0 if self.mean else terms[0]
        step.to, step.sources[0] = self.used_bytes, terms[0]
        self.used_bytes += self.slot_bytes
        while taken < count:
            for source in range(1, 4):
                step.sources[source] = terms[taken] if taken < count else harmless
                taken += 1
            self.steps.push_back(step)
            step.sources[0] = step.to
        return step.to

    cdef Py_ssize_t add_bins(self, Py_ssize_t count) except -1:
        """Return the index of the first."""
        self.bins.resize(self.bins.size() + count)
        self.divisors.resize(self.bins.size() if self.mean else 0)
        return self.bins.size() - count

    cdef inline void set_bin(self, Py_ssize_t index, uint32_t slot, double cells) noexcept:
        self.bins[index] = slot
        if self.mean:
            self.divisors[index] = Divisor(cells, 1 / cells)

    cdef inline Bins bins_of(self, const Level* level, Py_ssize_t skipped) noexcept nogil:
        cdef Py_ssize_t first = skipped + level.first_bin
        return Bins(&self.bins[first], self.divisors.data() + first * self.mean, level.bins)

    cdef Py_ssize_t weight(self) noexcept:
        """Roughly the memory held, in bytes."""
        return 1024 + self.steps.capacity() * sizeof(Step) + self.bins.capacity() * 64
