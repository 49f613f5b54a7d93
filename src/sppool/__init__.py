"""Spatial pyramid pooling for numpy: maps of any size in, vectors of one length out."""

from sppool._calls.backward import spp_backward
from sppool._calls.regions import spp_regions, spp_regions_backward
from sppool._calls.spp import spp
from sppool._calls.vectors import output_size, split
from sppool._feasibility import feasible, violations
from sppool._geometry import edges, solve
from sppool._info import VERSION, info
from sppool._schemes import Window

__version__ = VERSION
__all__ = [
    "Window",
    "edges",
    "feasible",
    "info",
    "output_size",
    "solve",
    "split",
    "spp",
    "spp_backward",
    "spp_regions",
    "spp_regions_backward",
    "violations",
]
