# Pooling one axis at a time.

from sppool._native.bins cimport Pooling
from sppool._native.maps cimport Map, Output
from sppool._native.row_plan cimport RowPlan
from sppool._native.schedule cimport Job

cdef Job row_job(Pooling pooling, RowPlan plan, const Map* m, const Output* output)
