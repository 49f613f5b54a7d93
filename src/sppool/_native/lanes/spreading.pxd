# The jobs that spread the gradient of means. `m` is the dense gradient of the input.

from sppool._native.arrays.bins cimport Edges, Pooling
from sppool._native.arrays.maps cimport Map, Output
from sppool._native.lanes.plan cimport MosaicPlan
from sppool._native.threads.schedule cimport Job

cdef Job spread_by_mosaic(Pooling pooling, MosaicPlan plan, const Map* m, const Output* output)
cdef Job spread_by_rows(Pooling pooling, Edges edges, const Map* m, const Output* output)
