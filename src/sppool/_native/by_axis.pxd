# The engine that pools one axis at a time, for fine grids and few planes. Here a lane is a bin.
#
# The rows of a bin are folded into a strip, and the strip is merged into a row of bins. That is a
# pass, and each fine level makes one over the map. Coarse levels share a single pass, which pools
# the pieces between all their edges, and each then makes its own over those few pieces.

from sppool._native.arrays.bins cimport Edges, Pooling
from sppool._native.arrays.maps cimport Map
from sppool._native.engine cimport Plan

cdef enum:
    CELLS_PER_PIECE = 32  # at the least, or the pieces save nothing
    MAX_PIECES = 1 << 15

# How many cells a strip has for each pixel: 1, unless channels are read side by side.
cdef Py_ssize_t choose_pixel_cells(const Map* m) noexcept
# Whether bins of one row and this width are quicker to merge one by one than to fold.
cdef bint suits_sequences(const Map* m, double width) noexcept
# `edges` are in the map's order of axes.
cdef Plan plan_by_axis(Pooling pooling, const Map* m, Edges edges)
# For the gradient of a mean, which `m` then describes.
cdef Plan plan_axis_spread(Edges edges)
