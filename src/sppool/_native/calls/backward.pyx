"""The entry for gradients."""

cimport numpy as cnp

from sppool._native.arrays.bins cimport Pooling
from sppool._native.arrays.loops cimport ARGMAX, PRECISE, QUICK, WIDE_ARGMAX, Loops, find_loops
from sppool._native.arrays.maps cimport Map, Output, describe_output
from sppool._native.calls.plans cimport ROUTING, SPREADING, Maps, Plan, pooling_job, visit
from sppool._native.threads.schedule cimport Job, Queue, new_queue
from sppool._native.lanes.spreading cimport spread_by_mosaic, spread_by_rows

cnp.import_array()

cdef double MAX_ARGMAX_CELLS = 2e9


def route(Pooling pooling, list arrays, list axes, cnp.ndarray crops, cnp.ndarray rows,
          list gradients, threads):
    """Add `rows`, the gradient of each maximum, to the cell that won it.

    The gradients are dense, and each cell has the same index in its array and its gradient.
    """
    cdef Queue queue = new_queue(threads)
    cdef Maps maps = visit(pooling, arrays, axes, crops)
    cdef const Loops* loops
    cdef cnp.ndarray x
    cdef Output output
    cdef Plan plan
    cdef Map m
    while maps.advance():
        x = arrays[maps.index]
        loops = find_loops(pooling.reduction, x, ARGMAX)
        if cnp.PyArray_SIZE(x) > MAX_ARGMAX_CELLS:
            loops = find_loops(pooling.reduction, x, WIDE_ARGMAX)
        plan = maps.find_plan(x, loops, ROUTING, &m)
        if plan is not None:
            output = describe_output(pooling, &m, rows, maps.row)
            output.gradient = cnp.PyArray_BYTES(gradients[maps.index])
            queue.add(pooling_job(pooling, plan, &m, &output))
    queue.run()


def spread(Pooling pooling, list gradients, list axes, cnp.ndarray crops, cnp.ndarray rows,
           threads):
    """Add an equal part of `rows`, the gradient of each mean, to each of its cells."""
    cdef Queue queue = new_queue(threads)
    cdef Maps maps = visit(pooling, gradients, axes, crops)
    cdef const Loops* loops
    cdef cnp.ndarray gradient
    cdef Output output
    cdef Plan plan
    cdef Job job
    cdef Map m
    while maps.advance():
        gradient = gradients[maps.index]
        # A cell adds up only the few bins that hold it, so quick sums serve.
        loops = find_loops(b"mean", gradient, QUICK) or find_loops(b"mean", gradient, PRECISE)
        plan = maps.find_plan(gradient, loops, SPREADING, &m)
        if plan is not None:
            output = describe_output(pooling, &m, rows, maps.row)
            if plan.mosaic is not None:
                job = spread_by_mosaic(pooling, plan.mosaic, &m, &output)
            else:
                job = spread_by_rows(pooling, plan.edges, &m, &output)
            job.nbytes = plan.nbytes
            queue.add(job)
    queue.run()


def round_gradient(cnp.ndarray gradient, cnp.ndarray rounded):
    """Round float32 to float16 or bfloat16. Both arrays are dense, and laid out alike."""
    cdef const Loops* loops = find_loops(b"max", rounded, PRECISE)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(gradient)
    with nogil:
        loops.round(cnp.PyArray_BYTES(rounded), cnp.PyArray_BYTES(gradient), count)
