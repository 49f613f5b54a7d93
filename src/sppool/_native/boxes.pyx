"""The engine for boxes. A lane is a channel.

Boxes that lie close together share a region of the map, which is transposed into slots once for
each block of channels. Along each axis a bin is a list of taps: places in that region, which have
weights for RoIAlign. A bin merges every row tap with every column tap.
"""

include "boxes/sides.pxi"
include "boxes/taps.pxi"
include "boxes/job.pxi"
include "boxes/call.pxi"
