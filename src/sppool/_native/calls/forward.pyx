"""The entry for pooling maps, and the short cut for calls like an earlier one."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.ref cimport Py_INCREF

from sppool._native.arrays.bins cimport Pooling
from sppool._native.calls.cache cimport recall, remember
from sppool._native.arrays.loops cimport PRECISE, QUICK, Loops, find_loops
from sppool._native.arrays.maps cimport Map, Output, describe_output, has_overflowed, mend_overflows
from sppool._native.calls.plans cimport POOLING, Maps, Plan, pooling_job, visit
from sppool._native.threads.schedule cimport Queue, new_queue

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    cnp.ndarray new_array "PyArray_Empty" (int, cnp.npy_intp*, cnp.dtype, int fortran)

cdef enum:
    MAX_KEY_LENGTH = 48


cdef Plan find_plan(Maps maps, cnp.ndarray x, bint quick, Map* m):
    """The plan with quick sums, if there are any and they are accurate here."""
    cdef const Loops* loops = find_loops(maps.pooling.reduction, x, QUICK) if quick else NULL
    cdef Plan plan = maps.find_plan(x, loops, POOLING, m) if loops else None
    if plan is not None and plan.accurate:
        return plan
    return maps.find_plan(x, find_loops(maps.pooling.reduction, x, PRECISE), POOLING, m)


def pool(Pooling pooling, list arrays, list axes, cnp.ndarray crops, cnp.ndarray rows, threads,
         bint quick=True):
    """Pool `arrays` into the contiguous `rows`. plans.pxd describes `axes` and `crops`."""
    cdef Queue queue = new_queue(threads)
    cdef Maps maps = visit(pooling, arrays, axes, crops)
    cdef bint was_quick = False
    cdef Output output
    cdef Plan plan
    cdef Map m
    while maps.advance():
        plan = find_plan(maps, arrays[maps.index], quick, &m)
        if plan is not None:
            was_quick |= m.loops.quick
            output = describe_output(pooling, &m, rows, maps.row)
            queue.add(pooling_job(pooling, plan, &m, &output))
    queue.run()
    if queue.overflowed and was_quick and has_overflowed(rows):
        precise = rows.copy()
        pool(pooling, arrays, axes, crops, precise, threads, False)
        mend_overflows(rows, precise)


@cython.final
cdef class Repeat:
    """A call that has been validated and planned, for any array laid out like its own."""

    cdef Pooling pooling
    cdef list axes
    cdef Plan plan
    cdef Map map
    cdef readonly tuple shape
    cdef readonly cnp.dtype dtype
    cdef cnp.npy_intp dimensions[2]

    def pool(self, cnp.ndarray x, cnp.ndarray rows, threads):
        """Return `rows`, or a new array if that is None."""
        if rows is None:
            Py_INCREF(self.dtype)  # numpy takes this reference
            rows = new_array(len(self.shape), self.dimensions, self.dtype, False)
        cdef Map m = self.map
        m.origin = cnp.PyArray_BYTES(x)
        m.data, m.end = m.origin + (m.data - self.map.origin), m.origin + (m.end - self.map.origin)
        cdef Output output = describe_output(self.pooling, &m, rows, 0)
        cdef Queue queue = new_queue(threads)
        queue.add(pooling_job(self.pooling, self.plan, &m, &output))
        queue.run()
        if queue.overflowed and m.loops.quick and has_overflowed(rows):
            precise = rows.copy()
            pool(self.pooling, [x], self.axes, None, precise, threads, False)
            mend_overflows(rows, precise)
        return rows


cdef Py_ssize_t pack_levels(cnp.npy_intp* numbers, Py_ssize_t count, levels, int depth) noexcept:
    """Append plain integers, or tuples and lists of them. Return the new count, or else -1."""
    cdef int overflow = 0
    if not 0 <= count < MAX_KEY_LENGTH:
        return -1
    if type(levels) is int:
        numbers[count] = PyLong_AsLongAndOverflow(levels, &overflow)
        return count + 1 if numbers[count] > 0 else -1
    if depth == 2 or (type(levels) is not tuple and type(levels) is not list):
        return -1
    numbers[count] = -len(levels)
    count += 1
    for level in levels:
        count = pack_levels(numbers, count, level, depth + 1)
    return count


cdef tuple key_of(x, levels, reduce, scheme, layout, order):
    """None unless all are of types whose equality leaves no doubt: 2.0 equals 2, but is refused."""
    if not (cnp.PyArray_CheckExact(x) and cnp.PyArray_NDIM(x) <= 5 and type(reduce) is str
            and type(scheme) is str and type(order) is str
            and (layout is None or type(layout) is str)):
        return None
    cdef cnp.npy_intp[MAX_KEY_LENGTH] numbers
    cdef Py_ssize_t axis, ndim = cnp.PyArray_NDIM(x)
    numbers[0] = ndim
    for axis in range(ndim):
        numbers[1 + axis] = cnp.PyArray_DIM(x, axis)
        numbers[1 + ndim + axis] = cnp.PyArray_STRIDE(x, axis)
    cdef Py_ssize_t count = pack_levels(numbers, 1 + 2 * ndim, levels, 0)
    if count < 0:
        return None
    packed = PyBytes_FromStringAndSize(<char*>numbers, count * sizeof(cnp.npy_intp))
    return packed, (<cnp.ndarray>x).descr, reduce, scheme, layout, order


def find_repeat(x, levels, reduce, scheme, layout, order):
    cdef tuple key = key_of(x, levels, reduce, scheme, layout, order)
    return None if key is None else recall(key)


def expect_repeat(tuple call, Pooling pooling, list axes, cnp.ndarray rows):
    """Remember a call that went well. `call` has the arguments of find_repeat."""
    x, levels, reduce, scheme, layout, order = call
    cdef tuple key = key_of(x, levels, reduce, scheme, layout, order)
    if key is None or cnp.PyArray_SIZE(rows) == 0:
        return
    cdef Repeat repeat = Repeat.__new__(Repeat)
    cdef Maps maps = visit(pooling, [x], axes, None)
    maps.advance()
    repeat.pooling, repeat.axes, repeat.plan = pooling, axes, find_plan(maps, x, True, &repeat.map)
    repeat.shape, repeat.dtype = (<object>rows).shape, rows.descr
    for axis in range(len(repeat.shape)):
        repeat.dimensions[axis] = repeat.shape[axis]
    remember(key, repeat, 512 + repeat.plan.nbytes)
