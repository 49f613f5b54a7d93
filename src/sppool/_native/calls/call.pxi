# A prepared call: checked options, and the bins of every size that its arrays have. It holds no
# array of maps, so it serves any others of the same shapes and dtype, forwards and backwards.

from cpython.ref cimport Py_INCREF

from sppool._native.arrays.loops cimport (ARGMAX, MIXED, PRECISE, QUICK, TOTALS, WIDE_ARGMAX,
                                          Extent, find_loops)
from sppool._native.arrays.maps cimport SECOND_CACHE, Result, describe, describe_result, length_of
from sppool._native.threads cimport Queue, new_queue

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    cnp.ndarray new_array "PyArray_Empty" (int, cnp.npy_intp*, cnp.dtype, int fortran)

cdef double MAX_ARGMAX_CELLS = 2e9  # for 32-bit indices
# Fetching so many cells of a gradient in order takes as long as waiting for one.
cdef double CELLS_PER_WINNER = 64


cdef class Call:
    def __init__(self, pyramid, list axes, cnp.ndarray crops, tuple shape, cnp.dtype dtype,
                 bint is_list=False):
        self.pyramid, self.pooling, self.axes, self.crops = pyramid, pyramid.pooling, axes, crops
        self.shape, self.dtype, self.is_list = shape, dtype, is_list

    def with_pyramid(self, pyramid, dtype):
        """The same bins, for another reduction."""
        return Call(pyramid, self.axes, self.crops, self.shape, dtype)

    def pool(self, list arrays, cnp.ndarray result, threads):
        """Fill and return the contiguous `result`, or a new array if that is None."""
        if result is None:
            result = self.new_result()
        if self.run(POOLING, arrays, result, None, threads, True) and has_overflowed(result):
            precise = result.copy()
            self.run(POOLING, arrays, precise, None, threads, False)
            mend_overflows(result, precise)
        return result

    def add_up(self, list arrays, cnp.ndarray totals, threads):
        """Fill `totals[0]` with the sums of the bins, as float64 or longer, and undivided.

        If there is a `totals[1]`, it gets how many NaN cells of each bin were skipped.
        """
        self.run(ADDING_UP, arrays, totals, None, threads, False)

    def route(self, list arrays, cnp.ndarray grad, list gradients, threads):
        """Add the gradient of each maximum or minimum to the cell that won it.

        The `gradients` are dense, and each cell has the same index in its array and its gradient.
        """
        self.run(ROUTING, arrays, grad, gradients, threads, False)

    def spread(self, cnp.ndarray grad, list gradients, threads):
        """Add the gradient of each sum to all its cells, or that of each mean in equal parts."""
        # A cell adds up only the few bins that hold it, so quick sums serve.
        self.run(SPREADING, gradients, grad, None, threads, True)

    cdef cnp.ndarray new_result(self):
        cdef cnp.npy_intp[2] dimensions
        cdef Py_ssize_t axis
        for axis in range(len(self.shape)):
            dimensions[axis] = self.shape[axis]
        Py_INCREF(self.dtype)  # numpy takes this reference
        return new_array(len(self.shape), dimensions, self.dtype, False)

    cdef const Loops* loops_for(self, Purpose purpose, cnp.ndarray x, Variant sums) except NULL:
        cdef const char* reduction = self.pooling.reduction
        cdef bint skips_nan = self.pooling.skips_nan and purpose != SPREADING
        if purpose == ROUTING:
            return find_loops(reduction, skips_nan, x,
                              ARGMAX if cnp.PyArray_SIZE(x) <= MAX_ARGMAX_CELLS else WIDE_ARGMAX)
        cdef const Loops* loops = find_loops(reduction, skips_nan, x,
                                             TOTALS if purpose == ADDING_UP else sums)
        return loops if loops else find_loops(reduction, skips_nan, x, PRECISE)

    cdef bint run(self, Purpose purpose, list arrays, cnp.ndarray array_of_bins, list gradients,
                  threads, bint quick) except -1:
        """Queue a job for each array or, with crops, each sample. Say if a quick sum overflowed."""
        cdef Queue queue = new_queue(threads)
        cdef const Extent* crop = NULL
        cdef const Loops* loops
        cdef Py_ssize_t index, sample, samples, per_job, first_sample = 0
        cdef bint was_quick = False
        cdef cnp.ndarray x
        cdef Result result
        cdef Plan plan
        cdef Map m
        cdef double all_bytes = 0
        for x in arrays:
            all_bytes += cnp.PyArray_NBYTES(x)
        for index in range(len(arrays)):
            x = arrays[index]
            loops = self.loops_for(purpose, x, QUICK if quick else PRECISE)
            samples = length_of(self.pooling, x, 0)
            if cnp.PyArray_SIZE(x) == 0:
                continue
            per_job = samples if self.crops is None else 1
            for sample in range(samples // per_job):
                if self.crops is not None:
                    crop = (<const Extent*>cnp.PyArray_DATA(self.crops)
                            + first_sample * self.pooling.ndim)
                m = describe(self.pooling, x, loops, sample if crop else -1, crop)
                plan = find_plan(self.pooling, &m, self.axes, purpose)
                if plan is None:  # quick sums would not be accurate
                    m = describe(self.pooling, x, self.loops_for(purpose, x, MIXED),
                                 sample if crop else -1, crop)
                    plan = find_plan(self.pooling, &m, self.axes, purpose)
                m.is_cached = all_bytes <= SECOND_CACHE and gradients is None
                was_quick |= m.loops.quick
                result = describe_result(self.pooling, &m, array_of_bins, first_sample)
                if purpose == ADDING_UP and cnp.PyArray_DIM(array_of_bins, 0) == 2:
                    result.nan_counts_offset = cnp.PyArray_STRIDE(array_of_bins, 0)
                if gradients is not None:
                    result.input_gradient = cnp.PyArray_BYTES(gradients[index])
                    if m.sizes[0] * m.sizes[1] * m.sizes[2] <= CELLS_PER_WINNER * self.pooling.bins:
                        m.gradient = result.input_gradient
                queue.add(plan.job_for(self.pooling, &m, &result))
                first_sample += per_job
        queue.run()
        return queue.overflowed and was_quick


def round_gradient(cnp.ndarray gradient, cnp.ndarray rounded):
    """Round float32 to float16 or bfloat16. Both arrays are dense, and laid out alike."""
    cdef const Loops* loops = find_loops(b"max", False, rounded, PRECISE)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(gradient)
    with nogil:
        loops.round(cnp.PyArray_BYTES(rounded), cnp.PyArray_BYTES(gradient), count)
