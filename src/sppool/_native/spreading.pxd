# The jobs that spread the gradient of means. `m` is the dense gradient of the input.

from sppool._native.bins cimport Edges, Pooling
from sppool._native.maps cimport Map, Output
from sppool._native.mosaic_plan cimport MosaicPlan
from sppool._native.schedule cimport Job

cdef Job spread_by_mosaic(Pooling pooling, MosaicPlan plan, const Map* m, const Output* output)
cdef Job spread_by_rows(Pooling pooling, Edges edges, const Map* m, const Output* output)
