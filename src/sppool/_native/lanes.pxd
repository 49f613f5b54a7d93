# The engine with a lane for each plane, for coarse pyramids over many planes.
#
# Each axis is cut at the edges of all levels. A walk reads the map once, into a slot for each
# piece. A program then merges those slots into bins, coarse ones from fine ones where they fit.

from sppool._native.arrays.bins cimport Cuts, Edges, Pooling
from sppool._native.arrays.maps cimport Map
from sppool._native.engine cimport Plan, Walk

cdef enum:
    COUNTED_OUTER = 16      # more samples than this do not change a plan
    LEAST_STRIP_BAND = 512  # cells that repay a call of `fold`
    MAX_SPAN = 2048         # cells of a strip
    WRAP_PER_BAND = 64      # cells of strip for each LEAST_STRIP_BAND of a wrapped piece

# `edges` are in the map's order of axes, and `cuts` are at all of them.
cdef bint can_walk(Walk walk, const Map* m, const Cuts* cuts) except -1
cdef Plan plan_lanes(Walk walk, Pooling pooling, const Map* m, Edges edges, const Cuts* cuts)
# For the gradient of a mean, which `m` then describes.
cdef Plan plan_lane_spread(Pooling pooling, const Map* m, Edges edges, const Cuts* cuts)

cdef bint can_walk_directly(Pooling pooling, const Map* m, Edges edges) noexcept
# How many DIRECT would read; infinitely many unless every coarse level nests in a finer one.
cdef double count_direct_pixels(Pooling pooling, Edges edges) noexcept
cdef Plan plan_direct(Pooling pooling, Edges edges)
