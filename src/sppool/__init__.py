"""Spatial pyramid pooling for numpy: maps of any size in, vectors of one length out."""

from sppool._backward import spp_backward
from sppool._feasibility import feasible, violations
from sppool._geometry import edges, solve
from sppool._info import VERSION, info
from sppool._regions import spp_regions
from sppool._schemes import Window
from sppool._spp import spp
from sppool._vectors import output_size, split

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
    "violations",
]
