# Pooling one axis at a time.

from sppool._native.arrays.bins cimport Pooling
from sppool._native.arrays.maps cimport Map, Output
from sppool._native.by_axis.plan cimport RowPlan
from sppool._native.threads.schedule cimport Job

cdef Job row_job(Pooling pooling, RowPlan plan, const Map* m, const Output* output)
